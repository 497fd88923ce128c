//! Asks the live node whether a change is harmless, and afterwards whether it works.

pub(crate) mod in_use;
pub(crate) mod mirrors;
pub(crate) mod network;
mod pod_names;
pub(crate) mod preflight;
pub(crate) mod proof;
pub(crate) mod reload;
pub(crate) mod trial;
