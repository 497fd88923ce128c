//! One locked visit to the node, for each thing that `Host` is asked. Start at `apply` and `commit`.

pub(crate) mod apply;
pub(crate) mod arm;
mod bystanders;
pub(crate) mod commit;
mod defaults;
pub(crate) mod dry_run;
pub(crate) mod eligibility;
pub(crate) mod failure_logs;
pub(crate) mod hooks;
pub(crate) mod inspect;
pub(crate) mod prepare;
pub(crate) mod recovery;
pub(crate) mod repair;
pub(crate) mod room;
pub(crate) mod salvage;
pub(crate) mod state;
pub(crate) mod thread;
pub(crate) mod verify;
mod waiting;
