//! Shimwright's end-to-end tests, which `cargo xtask e2e` runs in the lab.
//!
//! Most share one control plane and one release of the chart. Each has nodes of its own.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "these are tests")]

mod harness;
mod layouts;
mod node;
mod payloads;
mod pod;
mod runtime;
mod scene;
mod selection;
mod suites;

use std::path::PathBuf;

pub use harness::run;
pub use selection::{Selection, SelectionError};

/// What is tested.
pub struct Product {
    /// The Helm chart.
    pub chart: PathBuf,
    /// The top of the repository, for its catalog and its docs.
    pub source: PathBuf,
    /// A release's files, for an image in the lab's registry.
    pub dist: PathBuf,
    /// The `shimwright` command.
    pub cli: PathBuf,
    /// The image's archive.
    pub image: PathBuf,
    /// The static installer.
    pub installer: PathBuf,
    /// The stand-in for CRI-O.
    pub crio: PathBuf,
    /// What users upgrade from, if [`Selection::needs_last_release`].
    pub last_release: Option<Release>,
}

/// What Helm installs.
pub struct Release {
    /// The chart.
    pub chart: PathBuf,
    /// The image's archive.
    pub image: PathBuf,
}

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Fails with `what` was seen, for conditions that are waited on.
fn expect(holds: bool, seen: impl std::fmt::Display) -> Result {
    if holds { Ok(()) } else { Err(seen.to_string().into()) }
}
