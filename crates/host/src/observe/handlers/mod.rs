//! The handlers of the running daemon.

pub(crate) mod ability;
pub(crate) mod launch;
pub(crate) mod loaded;
