//! What follows from the input: where each runtime stands, in the cluster and on each node.

pub(crate) mod approvals;
pub(crate) mod builds;
pub(crate) mod canary;
pub(crate) mod certain_conflicts;
pub(crate) mod claims;
pub(crate) mod clearance;
mod exposure;
pub(crate) mod jobs;
pub(crate) mod node_view;
mod pins;
pub(crate) mod repair_hold;
pub(crate) mod restraint;
pub(crate) mod runtime_on_fleet;
pub(crate) mod runtime_on_node;
pub(crate) mod runtime_view;
pub(crate) mod selection;
pub(crate) mod slot;
pub(crate) mod upcoming;
