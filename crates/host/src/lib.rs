//! Changes a node's container runtimes in one transaction: proven to work, or undone.
//!
//! [`Host::apply`] finds containerd or CRI-O, stages the files, edits the config, rehearses the edit on a
//! throwaway containerd, switches, and proves each handler with a container. If anything fails, the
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

mod attempts;
mod bundle;
mod cache;
mod checksums;
mod command;
mod commit;
mod config;
mod daemon;
mod disk;
mod download;
mod drift;
mod eligibility;
mod ended;
mod error;
mod guard;
mod handlers;
mod hooks;
mod host;
mod incoming;
mod install_root;
mod inventory;
mod journal;
mod keeper;
mod links;
mod lock;
mod loopback;
mod memory_limit;
mod mode;
mod modules;
mod placement;
mod plan;
mod preflight;
mod preparation;
mod probes;
mod process;
mod proof;
mod proposal;
mod record;
mod registries;
mod rehearsal;
mod reload;
mod repair;
mod replacement;
mod replica;
mod report;
mod resource;
mod root;
mod salvage;
mod secrets;
mod selinux;
mod service;
mod snapshotters;
mod socket;
mod spare;
mod staging;
mod stored;
mod sweep;
mod transaction;
mod trial;
mod unedit;
mod units;
mod usage;
mod variables;

pub use drift::{Inspection, Watch};
pub use error::{Error, Fragility};
pub use host::{Change, Host, Restart, Settings};
pub use preflight::UnloadedEdit;
pub use proof::ProbePods;
pub use report::{
    Action, FileDiff, HandlerStatus, LeftOut, Outcome, Plan, PlannedRuntime, RuntimeStatus, Served,
};
pub use resource::DevicePlugins;
pub use secrets::{SecretData, SecretFolder, Secrets};
pub use shimwright_artifact::{Mirror, Network};
