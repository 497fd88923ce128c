//! The Shimwright operator: watches the cluster, asks the planner, and makes its writes.
//!
//! Any number of replicas may run, and one leads. The operator keeps its state in the cluster, so
//! it can be stopped at any moment.
//!
//! To run it inside a program of your own, see [`Names`], [`Metrics::register`] and
//! `examples/own_names.rs`.
//!
//! ```no_run
//! # async fn example(client: kube::Client) {
//! use shimwright_controller::{Metrics, Settings};
//!
//! let settings = Settings::new("shimwright", "replica-1");
//! let metrics = Metrics::default();
//! let on_ready = || println!("ready");
//! let shutdown = std::future::pending();
//! shimwright_controller::run(client, &settings, &metrics, on_ready, shutdown).await;
//! # }
//! ```

// Imports run one way, down this list: `run`; `leader`, `preview` and `survey`; `listing` and
// `reconcile`; `write` and `election`; `watch` and `metrics`; `error` and `settings`.
mod election;
mod error;
mod leader;
mod listing;
mod metrics;
mod preview;
mod reconcile;
mod run;
#[cfg(test)]
mod scripted;
mod settings;
#[cfg(test)]
mod simulation;
mod survey;
mod watch;
mod write;

pub use metrics::prometheus::Metrics;
pub use preview::impact::{NodeImpact, Obstacle, ObstacleCause};
pub use preview::{ClassChange, Preview, preview};
pub use run::run;
pub use settings::{Names, Settings};
pub use survey::{NodeStanding, survey};
