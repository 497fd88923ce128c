//! Tries a config on an isolated copy of the node's own daemon, and has `node-plan` judge the result.

pub(crate) mod rehearsal;
