//! The cluster, as the planner's caller describes it.

pub(crate) mod evictions;
pub(crate) mod guarded_secrets;
pub(crate) mod holding_pods;
pub(crate) mod jobs;
pub(crate) mod machine_config;
pub(crate) mod node;
mod platforms;
pub(crate) mod pods;
pub(crate) mod present_class;
pub(crate) mod reservations;
pub(crate) mod runtime;
pub(crate) mod time;
pub(crate) mod windows;
