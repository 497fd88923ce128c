//! The writes that follow from the state and the schedule.

pub(crate) mod builds;
pub(crate) mod classes;
mod evictions;
pub(crate) mod jobs;
mod node_labels;
pub(crate) mod node_patch;
pub(crate) mod node_writes;
pub(crate) mod startup_taints;
mod taints;
