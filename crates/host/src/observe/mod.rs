//! Finds out how the node is. Nothing here changes it.

pub(crate) mod capabilities;
pub(crate) mod daemon;
pub(crate) mod disk;
mod equipment;
pub(crate) mod facts;
pub(crate) mod handlers;
pub(crate) mod images;
pub(crate) mod kubelet_root;
pub(crate) mod own_runtime;
pub(crate) mod salvage;
pub(crate) mod status;
pub(crate) mod usage;
pub(crate) mod watch;
