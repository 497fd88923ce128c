//! The installer's loop: it watches its node's `NodeInstallation`, applies it, and reports.
//!
//! What to do is decided by `shimwright_node_state::installer`. This crate does the I/O. Stopping
//! the loop removes nothing from the node, and neither does a missing NodeInstallation or
//! assignment.
//!
//! ```no_run
//! # async fn example(client: kube::Client) -> Result<(), Box<dyn std::error::Error>> {
//! use shimwright_host::{Host, Settings};
//!
//! let host = Host::new(Settings::new("/host"))?;
//! let on_ready = || println!("watching");
//! let shutdown = std::future::pending();
//! shimwright_agent::run(client, "node-1", host, on_ready, shutdown).await?;
//! # Ok(()) }
//! ```

mod downloads;
mod failures;
mod inputs;
mod jobs;
mod probes;
mod rest;
mod secrets;
mod watch;
mod worker;

pub use watch::{run, run_with};
