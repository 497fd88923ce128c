//! The Shimwright operator: watches the cluster, asks the planner, and makes its writes.
//!
//! Any number may run, and one leads. It keeps its state in the cluster, so it can be stopped at
//! any moment.
//!
//! ```no_run
//! # async fn example(client: kube::Client) {
//! use shimwright_controller::{Metrics, Settings};
//!
//! let (settings, metrics) = (Settings::new("shimwright", "replica-1"), Metrics::default());
//! let (on_ready, shutdown) = (|| println!("ready"), std::future::pending());
//! shimwright_controller::run(client, &settings, &metrics, on_ready, shutdown).await;
//! # }
//! ```

mod builds;
mod cache;
mod cluster;
mod events;
mod evictor;
mod health;
mod installation;
mod leader;
mod lease;
mod metrics;
mod objects;
mod observations;
mod placement;
mod pod_watches;
mod preview;
mod probes;
mod reconcile;
mod refusals;
mod revisions;
mod run;
mod secrets;
mod shared;
#[cfg(test)]
mod simulation;
mod write;

pub use metrics::Metrics;
pub use preview::{ClassChange, Preview, preview};
pub use run::{Settings, run};
