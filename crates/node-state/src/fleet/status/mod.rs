//! What a NodeRuntime's status says.

mod explain;
mod readiness;
pub(crate) mod runtime_status;
mod silenced;
