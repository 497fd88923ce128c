//! The Pods with which installers prove their changes. This module does no I/O.
//!
//! A Pod exists while its request in the node's status has no answer. The installer examines the
//! container itself, and withdraws the request. The operator answers only where no container will
//! start.

mod answer;
mod plan;
mod pod;
#[cfg(test)]
mod tests;

pub(crate) use plan::{is_probes, plan};
