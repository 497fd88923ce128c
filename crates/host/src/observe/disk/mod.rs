//! How much of a disk must stay free.

pub(crate) mod kubelet;
pub(crate) mod reserve;
pub(crate) mod thresholds;
