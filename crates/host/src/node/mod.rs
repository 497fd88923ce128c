//! The context that every higher layer is given.

pub(crate) mod context;
pub(crate) mod handover_waits;
pub(crate) mod hashes;
pub(crate) mod mode;
pub(crate) mod restart_waits;
pub(crate) mod transcript;
pub(crate) mod versions;
