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

// The layers, from the bottom up. Each imports only those above it in this list.
mod interface;

mod sys;

mod node;

mod store;

mod guard;
mod observe;

mod rehearse;
mod stage;

mod check;

mod execute;

mod transaction;

mod host;

mod device_plugins;

pub use shimwright_artifact::{Mirror, Network};
pub use shimwright_node_plan::blocker::{Blocker, Fragility};
pub use shimwright_node_plan::eligibility::LeftOut;
pub use shimwright_node_plan::logs::Effect;
pub use shimwright_node_plan::preflight::UnloadedEdit;
pub use shimwright_node_plan::{Action, Change, Refusal};
pub use tokio_util::sync::CancellationToken;

pub use self::device_plugins::DevicePlugins;
pub use self::host::Host;
pub use self::interface::error::{Error, ErrorClass, ServiceProblem};
pub use self::interface::probe_pods::ProbePods;
pub use self::interface::progress::Progress;
pub use self::interface::report::{
    ChangeResult, FileDiff, HandlerStatus, Logs, Outcome, Plan, PlannedRuntime, Recovery, Repair,
    RuntimeStatus, Served,
};
pub use self::interface::secrets::{SecretData, SecretError, SecretFolder, Secrets};
pub use self::interface::settings::{Restart, Settings};
pub use self::observe::watch::Watch;
pub use self::transaction::inspect::Inspection;
