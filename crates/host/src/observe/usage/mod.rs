//! What the live pods and containers use.

pub(crate) mod older_pods;
pub(crate) mod revisions;
pub(crate) mod workloads;
