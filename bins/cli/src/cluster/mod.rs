//! The cluster, and Shimwright's objects in it.

mod connection;
pub(crate) mod objects;

pub(crate) use connection::{Cluster, component};
