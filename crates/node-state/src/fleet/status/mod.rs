//! What a NodeRuntime's status says.

mod explain;
mod jobs;
mod readiness;
mod reason;
pub(crate) mod runtime_status;
mod silenced;
mod steering;
pub(crate) mod survey;
pub(crate) mod tally;
mod upcoming;
mod versions;
