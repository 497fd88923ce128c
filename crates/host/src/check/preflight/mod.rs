//! The preflight: checks that a restart of the daemon would harm no pod. `checks` runs all of them.

pub(crate) mod checks;
pub(crate) mod command;
pub(crate) mod generated;
pub(crate) mod listeners;
pub(crate) mod sheltered;
pub(crate) mod shims;
pub(crate) mod unit;
pub(crate) mod unloaded;
