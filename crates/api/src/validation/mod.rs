//! The rules that span several fields, in Rust. They are the only check where there is no API
//! server, and the operator applies them too, since CEL cannot state them all.
//!
//! `spec/cel.rs` states most of them for the API server. `tests/rules/cases.yaml` runs through
//! both, and records where they differ.

mod checks;
mod class;
mod daemon;
pub(crate) mod error;
mod lengths;
mod parts;
pub(crate) mod presence;
mod rollout;
mod services;
mod spec;
mod sysctls;
pub(crate) mod violations;
