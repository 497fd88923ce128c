//! The Shimwright operator: watches the cluster, asks the planner, and makes its writes.
//!
//! Run one for each cluster. It keeps no state of its own, so it can be stopped at any moment.
//!
//! ```no_run
//! # async fn example(client: kube::Client) {
//! let (on_ready, shutdown) = (|| println!("in sync"), std::future::pending());
//! shimwright_controller::run(client, on_ready, shutdown).await;
//! # }
//! ```

mod cache;
mod cluster;
mod objects;
mod reconcile;
mod run;
mod write;

pub use run::run;
