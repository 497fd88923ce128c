//! Shimwright's end-to-end tests, which `cargo xtask e2e` runs in the lab.
//!
//! Most tests share one control plane and one release of the chart. Each test has nodes of its own.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "these are tests")]

mod harness;
mod kata_layout;
mod layouts;
mod manual;
mod node;
mod payloads;
mod pod;
mod product;
mod runner;
mod runtime;
mod scene;
mod selection;
mod shell;
mod suites;

pub use product::{Product, Release};
pub use runner::{Outcome, run};
pub use selection::{Selection, SelectionError};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Fails with `seen` as its message unless `holds`. Unlike an assertion, this can be retried by a
/// wait.
fn expect(holds: bool, seen: impl std::fmt::Display) -> Result {
    if holds { Ok(()) } else { Err(seen.to_string().into()) }
}
