//! The preflight: observes what a restart of the daemon would meet, and has `node-plan` judge it.
//! `checks` runs all of it.

pub(crate) mod checks;
pub(crate) mod sheltered;
pub(crate) mod shims;
pub(crate) mod unit;
