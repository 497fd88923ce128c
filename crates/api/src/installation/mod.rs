//! What passes between the operator and a node's installer: the payload, and the
//! `NodeInstallation` that carries assignments to the node and reports back from it.

pub(crate) mod assignment;
pub(crate) mod dry_run;
pub(crate) mod equipment;
pub(crate) mod failure_logs;
pub(crate) mod module_set;
pub(crate) mod payload;
pub(crate) mod probe_pods;
pub(crate) mod proof;
pub(crate) mod reading;
pub(crate) mod report;
pub(crate) mod resource;
pub(crate) mod variables;
