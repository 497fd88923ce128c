//! kata-deploy's Helm values.

mod custom;
mod env;
mod nodes;
mod shims;
mod values;

pub(crate) use values::{NamedSpec, are_values, convert};
