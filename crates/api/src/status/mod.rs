//! What the operator reports about a `NodeRuntime`.

pub(crate) mod approval;
pub(crate) mod history;
pub(crate) mod phase;
pub(crate) mod runtime;
