//! Tries a config on an isolated copy of the node's own daemon.

pub(crate) mod portable;
pub(crate) mod rehearsal;
