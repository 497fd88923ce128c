//! What the operator reports about a `NodeRuntime`.

pub(crate) mod phase;
pub(crate) mod runtime;
