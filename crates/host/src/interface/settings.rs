//! What a caller sets.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use camino::Utf8PathBuf;
use shimwright_api::{Name, Pin};
use shimwright_artifact::Network;

use super::probe_pods::ProbePods;
use super::secrets::Secrets;

/// How to reach a node, and where things are on it. Paths are as the node sees them, unless a field
/// says otherwise. A path or a service that is left as `None` is found on the node.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Where this process sees the node's `/`.
    pub host_root: PathBuf,
    /// Treats the root as one in which nothing runs, even if `/proc` or `/run` is mounted in it.
    pub at_rest: bool,
    /// The CRI socket.
    pub cri_socket: Option<Utf8PathBuf>,
    /// The config file that the daemon loads.
    pub runtime_config: Option<Utf8PathBuf>,
    /// The systemd or OpenRC service that restarts the daemon.
    pub service: Option<String>,
    /// The directory that gets one directory for each runtime.
    pub install_root: Option<Utf8PathBuf>,
    /// Where this process finds a static `shimwright-installer`. A copy of it on the node undoes a
    /// change if this process dies, and kills this process if it freezes. It also loads kernel
    /// modules at boot. With `None`, both are left to the next call.
    pub recovery_program: Option<PathBuf>,
    /// How downloads reach their servers.
    pub network: Network,
    /// Where a `secretRef` is looked up.
    pub secrets: Option<Arc<dyn Secrets>>,
    /// Where the Pods of a proof come from. With `None`, a container outside Kubernetes stands in.
    pub probe_pods: Option<Arc<dyn ProbePods>>,
    /// The module images that builds have pushed. Each is loaded by this digest, even if its tag
    /// has since moved.
    pub built_images: Vec<Pin>,
    /// The runtimes whose new revision other nodes have proven. Such a change goes on during an
    /// outage of a registry's mirrors, unless it would replace a `hosts.toml`.
    pub proven_elsewhere: BTreeSet<Name>,
    /// Whether a change that waits for the pods of a default class or snapshotter first gives the
    /// node its own defaults back, which then stay while it waits. A change that starts a service
    /// then also takes the defaults only once that service is proven. With `false`, either change is
    /// made in one step, or not at all.
    pub gives_defaults_back: bool,
}

impl Settings {
    /// The defaults, for the node whose `/` is at `host_root`.
    pub fn new(host_root: impl Into<PathBuf>) -> Self {
        Self {
            host_root: host_root.into(),
            at_rest: false,
            cri_socket: None,
            runtime_config: None,
            service: None,
            install_root: None,
            recovery_program: None,
            network: Network::default(),
            secrets: None,
            probe_pods: None,
            built_images: Vec::new(),
            proven_elsewhere: BTreeSet::new(),
            gives_defaults_back: false,
        }
    }
}

/// Whether a repair may restart the container runtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    /// The repair may restart it.
    Allowed,
    /// A repair that needs a restart changes nothing, and fails with
    /// [`Error::RepairNeedsRestart`](crate::Error::RepairNeedsRestart).
    Forbidden,
}
