//! The rules for kernel modules: which are loaded, in which order, and whether the kernel takes them.

pub mod at_boot;
pub mod firmware;
pub mod fitness;
pub mod image;
pub mod interfaces;
pub mod order;
pub mod state;
