//! Which daemon a node has, where its config is and what restarts it, going by what the host has seen.
//!
//! A daemon that cannot be given runtimes safely is refused here, before anything is planned.

mod daemon;
mod engine;
mod service;
mod signs_of_life;

pub use self::daemon::{DaemonConfig, DaemonProcess, FoundDaemon};
pub use self::engine::{engine_of, ensure_not_sealed, guess_release};
pub use self::service::{SeenManager, SeenProcess, ServiceFacts, SystemdUnit};
pub use self::signs_of_life::SignsOfLife;
