//! Changes a node's container runtimes in one transaction: proven to work, or undone.
//!
//! [`Host::apply`] finds containerd, stages the files, edits the config, rehearses the edit on a
//! throwaway containerd, switches, and proves each handler with a sandbox. If anything fails, the
//! node is put back as it was. It needs root, and the node's PID namespace.
//!
//! ```
//! use shimwright_host::{Change, Host, Settings};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let scratch = tempfile::tempdir()?;
//! let manifest = shimwright_api::parse_manifests(
//!     "{apiVersion: shimwright.dev/v1alpha1, kind: NodeRuntime, metadata: {name: crun},
//!       spec: {classes: [{name: crun, ociRuntime: {path: /usr/bin/crun}}]}}",
//! )?
//! .remove(0);
//! let host = Host::new(Settings::new(scratch.path()))?;
//! let plan = host.plan(&[Change::Install(manifest.name, manifest.payload)]).await?;
//! assert!(plan.files[0].diff.contains("+BinaryName = \"/usr/bin/crun\""));
//! # Ok(()) }
//! ```

mod daemon;
mod error;
mod host;
mod journal;
mod lock;
mod proof;
mod proposal;
mod record;
mod rehearsal;
mod replica;
mod report;
mod restart;
mod root;
mod staging;
mod strays;
mod systemd;
mod transaction;

pub use error::Error;
pub use host::{Change, DEFAULT_INSTALL_ROOT, Host, Settings};
pub use report::{Action, FileDiff, HandlerStatus, Outcome, Plan, PlannedRuntime, RuntimeStatus};
