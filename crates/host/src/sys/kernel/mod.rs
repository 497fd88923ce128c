//! The running kernel's modules and sysctls.

mod firmware;
pub(crate) mod node_modules;
pub(crate) mod running;
mod signature;
pub(crate) mod sysctls;
