//! kata-deploy's Helm values, and the objects that hold the same settings.

mod by_arch;
mod custom;
mod daemon_set;
mod env;
mod gitops;
mod host;
mod nodes;
mod recognition;
mod shims;
mod values;
mod wrappings;

pub(crate) use values::{NamedSpec, convert};
pub(crate) use wrappings::find_values;
