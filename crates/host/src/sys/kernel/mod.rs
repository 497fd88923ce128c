//! The running kernel's modules.

pub(crate) mod fitness;
pub(crate) mod running;
