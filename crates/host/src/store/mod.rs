//! Reads and writes the files in which an installer keeps its state on the node.

pub(crate) mod attempts;
pub(crate) mod checksums;
pub(crate) mod failed_unload;
pub(crate) mod inventory;
pub(crate) mod journal;
pub(crate) mod owed_reload;
pub(crate) mod record;
