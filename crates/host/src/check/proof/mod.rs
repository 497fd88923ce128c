//! Proves handlers on the live daemon: it lists them, and a Pod or a container runs under each.
//!
//! [`shimwright_node_plan::proof`] says what is to be proven, and judges what is observed here.
//! `runtimes` runs all of it.

pub(crate) mod container;
pub(crate) mod kernel;
pub(crate) mod leftover_pods;
pub(crate) mod pace;
pub(crate) mod pods;
pub(crate) mod prover;
pub(crate) mod runtimes;
pub(crate) mod services;
pub(crate) mod settings;
pub(crate) mod subject;
