//! What the operator knows of the cluster, and the watches that keep that up to date.

pub(crate) mod cache;
pub(crate) mod cluster;
pub(crate) mod holding_pods;
pub(crate) mod installation;
pub(crate) mod node;
pub(crate) mod objects;
pub(crate) mod pod_watches;
mod shared;
pub(crate) mod spec_object;
pub(crate) mod stream;
