//! What a NodeRuntime's status says.

mod explain;
mod jobs;
mod readiness;
pub(crate) mod runtime_status;
mod silenced;
mod upcoming;
