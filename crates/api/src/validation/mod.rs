//! The rules that span several fields, in Rust, for use where no API server checks a spec.
//!
//! `spec/cel.rs` states the same rules for the API server. `tests/rules/cases.yaml` runs through
//! both, and records where they differ.

mod checks;
mod class;
mod daemon;
pub(crate) mod error;
mod lengths;
mod parts;
pub(crate) mod presence;
mod services;
mod spec;
mod sysctls;
