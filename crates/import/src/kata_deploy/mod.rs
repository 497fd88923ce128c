//! kata-deploy's Helm values.

mod custom;
mod env;
mod nodes;
mod shims;
mod values;

pub(crate) use values::{are_values, convert};
