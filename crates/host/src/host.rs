//! The node, and what can be asked of it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Name, Payload, Pin, Revision, Text};

use crate::checksums::KnownHashes;
use crate::daemon::KnownVersions;
use crate::journal::JOURNAL;
use crate::mode::Signs;
use crate::preflight::RestartWaits;
use crate::process::Process;
use crate::proof::{Depth, Scope};
use crate::record::{Record, concerns_daemon};
use crate::root::Root;
use crate::service::Manager;
use crate::socket::Socket;
use crate::transaction::Transaction;
use crate::trial::HandoverWaits;
use crate::{
    Action, Error, HandlerStatus, Inspection, Network, Outcome, ProbePods, RuntimeStatus, Secrets,
    Served, guard,
};

pub(crate) const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// Where things are. Paths but `host_root` are as the node sees them, and `None` is found there.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Where this process sees the node's `/`.
    pub host_root: PathBuf,
    /// Takes the root for one in which nothing runs, whatever is mounted in it.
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
    /// The module images that builds have pushed. Such a digest is loaded wherever its tag leads.
    pub built_images: Vec<Pin>,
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
        }
    }
}

/// A change to one runtime.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "a node has a handful")]
pub enum Change {
    /// Put it on the node, or move it to this payload.
    Install(Name, Payload),
    /// Take it off.
    Remove(Name),
}

impl Change {
    /// The runtime's name.
    pub fn name(&self) -> &Name {
        let (Self::Install(name, _) | Self::Remove(name)) = self;
        name
    }

    /// What is to be installed, if anything.
    pub fn payload(&self) -> Option<&Payload> {
        match self {
            Self::Install(_, payload) => Some(payload),
            Self::Remove(_) => None,
        }
    }

    pub(crate) fn action(&self, record: &Record) -> Action {
        match (record.runtimes.get(self.name()), self.payload()) {
            (None, Some(_)) => Action::Install,
            (Some(old), Some(new)) if old == new => Action::Keep,
            (Some(_), Some(_)) => Action::Upgrade,
            (Some(_), None) => Action::Remove,
            (None, None) => Action::Nothing,
        }
    }

    pub(crate) fn concerns_config(&self, record: &Record) -> bool {
        record.runtimes.get(self.name()).into_iter().chain(self.payload()).any(concerns_daemon)
    }
}

/// Whether a repair may restart the container runtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    /// It may.
    Allowed,
    /// A repair that needs a restart fails with [`Error::RepairNeedsRestart`], and changes nothing.
    Forbidden,
}

/// A node: one that is running, or a root file system at rest, such as an image being baked.
#[derive(Debug, Clone)]
pub struct Host {
    pub(crate) root: Root,
    /// `None` at rest, and offline.
    pub(crate) socket: Option<Socket>,
    pub(crate) is_offline: bool,
    pub(crate) settings: Settings,
    pub(crate) versions: KnownVersions,
    pub(crate) hashes: KnownHashes,
    pub(crate) restart_waits: RestartWaits,
    pub(crate) handover_waits: HandoverWaits,
}

impl Host {
    /// Opens the node. It is at rest if nothing in it is running and no socket is named.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let root = Root::open(&settings.host_root)?;
        settings.network.check().map_err(Error::Network)?;
        // People give the socket both as the node sees it and as they do.
        let on_node = |path: &Utf8PathBuf| {
            Socket(Utf8Path::new("/").join(path.strip_prefix(root.mount_point()).unwrap_or(path)))
        };
        let find = || {
            let found = Socket::find(&root);
            let signs = Signs {
                has_boot_id: root.exists(BOOT_ID),
                has_service_manager: Manager::of(&root) != Manager::Person,
                has_kubelet: Process::kubelet(&root).is_some(),
                has_cri_socket: root.exists(&found.0),
            };
            signs.is_running().then_some(found)
        };
        let socket = match &settings.cri_socket {
            _ if settings.at_rest => None,
            Some(named) => Some(on_node(named)),
            None => find(),
        };
        Ok(Self {
            root: if socket.is_some() { root } else { root.at_rest() },
            socket,
            is_offline: false,
            settings,
            versions: KnownVersions::default(),
            hashes: KnownHashes::default(),
            restart_waits: RestartWaits::default(),
            handover_waits: HandoverWaits::default(),
        })
    }

    /// The same node, with a daemon that is down or not started yet. It can only remove and
    /// recover, from the node's record alone, and asks, rehearses and restarts nothing.
    #[must_use]
    pub fn offline(self) -> Self {
        Self { socket: None, is_offline: true, ..self }
    }

    /// The same node, with another place to look a `secretRef` up.
    #[must_use]
    pub fn with_secrets(mut self, secrets: impl Secrets + 'static) -> Self {
        self.settings.secrets = Some(Arc::new(secrets));
        self
    }

    /// The same node, in a cluster that runs the Pods of its proofs.
    #[must_use]
    pub fn with_probe_pods(mut self, pods: Arc<dyn ProbePods>) -> Self {
        self.settings.probe_pods = Some(pods);
        self
    }

    /// The same node, with [`Settings::built_images`].
    #[must_use]
    pub fn with_built_images(mut self, images: Vec<Pin>) -> Self {
        self.settings.built_images = images;
        self
    }

    /// The id of the node's current boot, as its kubelet reports it.
    pub fn boot_id(&self) -> Result<Text, Error> {
        let id = self.root.text(BOOT_ID.into())?.and_then(|id| id.trim().parse().ok());
        id.ok_or_else(|| {
            Error::Unsupported(format!("the node has no {BOOT_ID}; check the host root"))
        })
    }

    /// Makes each change, or leaves that runtime as it was. There is one result for each.
    ///
    /// Changes that work share one restart. With nothing to change, nothing is written or
    /// restarted, and the handlers are proven again. Do not drop the future before it ends: the
    /// change in flight would stay unproven until the next call undoes it.
    pub async fn apply(&self, changes: &[Change]) -> Result<Vec<Result<Outcome, Error>>, Error> {
        if self.is_offline && changes.iter().any(|change| change.payload().is_some()) {
            return Err(Error::Unsupported("nothing can be installed offline".to_owned()));
        }
        Ok(Transaction::begin(self).await?.apply(changes).await)
    }

    /// Downloads and unpacks what a change needs, and gives the digests of its images. Nothing
    /// live changes, and the files stay until the next [`Self::apply`] for that runtime.
    pub async fn fetch(&self, change: &Change) -> Result<Vec<Pin>, Error> {
        Transaction::begin(self).await?.fetch(change).await
    }

    /// Fails with [`Error::Unmet`] if the node fails a payload's `requires`.
    pub async fn ensure_eligible(&self, name: &Name, payload: &Payload) -> Result<(), Error> {
        Transaction::begin(self).await?.narrow(name, payload).await.map(drop)
    }

    /// Every runtime of which the node has anything: installed, fetched or half removed.
    pub fn known_runtimes(&self) -> Result<BTreeSet<Name>, Error> {
        let Record { runtimes, directories, leftovers, .. } = self.record()?;
        Ok(runtimes
            .into_keys()
            .chain(directories.into_keys())
            .chain(leftovers.into_keys())
            .chain(self.downloaders())
            .chain(self.unrecorded_runtimes())
            .collect())
    }

    /// Undoes a change that was never confirmed, and deletes what a dead installer left behind.
    /// It says whether there was such a change.
    pub async fn recover(&self) -> Result<bool, Error> {
        let mut transaction = Transaction::begin(self).await?;
        transaction.sweep().await?.into_result().map(|()| transaction.recovered)
    }

    /// Waits for the change that is under way, and recovers if its installer dies or freezes.
    pub async fn recover_if_abandoned(&self) -> Result<bool, Error> {
        let Some(lock) = guard::wait_until_abandoned(&self.root, self.socket.as_ref()).await?
        else {
            return Ok(false);
        };
        let mut transaction = Transaction::holding(self, lock).await?;
        transaction.sweep().await.map(|_| transaction.recovered)
    }

    /// Compares the node with the runtimes that it is `expected` to have. [`Self::repair`] mends them.
    ///
    /// It starts no container. It deletes replaced revisions whose pods have ended.
    pub async fn inspect(&self, expected: &[(Name, Revision)]) -> Result<Inspection, Error> {
        Transaction::begin(self).await?.inspect(expected).await
    }

    /// Fails with an error whose reason is `PodsRunning` if a change would have to wait for pods.
    pub async fn ensure_no_pods_block(&self, change: &Change) -> Result<(), Error> {
        self.ensure_fragile_pods_are_gone(change.name()).await?;
        self.ensure_old_pods_are_gone(change.name()).await?;
        let mut transaction = Transaction::begin(self).await?;
        let Change::Install(name, payload) = change else {
            return transaction.ensure_unused(change).await;
        };
        let narrowed = transaction.narrow(name, payload).await?.0;
        transaction.ensure_unused(&Change::Install(name.clone(), narrowed)).await
    }

    /// Puts back whatever is missing of the runtime exactly as the node has recorded it, and gives
    /// what the node then serves. `None` if the record does not have it.
    ///
    /// It adds no handler and runs no hook. With nothing missing it starts nothing, unless a change
    /// has waited for a person's restart, and so for its proof.
    pub async fn repair(&self, name: &Name, restart: Restart) -> Result<Option<Served>, Error> {
        Transaction::begin(self).await?.repair(name, restart).await
    }

    /// Whether a change is under way, or was abandoned and is not undone yet.
    pub fn has_unconfirmed_change(&self) -> bool {
        self.root.exists(JOURNAL)
    }

    /// Proves the revision of `name` that is on the node, if there is one.
    ///
    /// Only the revision that is `ordered` gets Pods, since the operator makes them by its orders.
    pub async fn verify(
        &self,
        name: &Name,
        ordered: Option<&Revision>,
    ) -> Result<Option<Served>, Error> {
        let mut transaction = Transaction::begin(self).await?;
        let installed = transaction.record.runtimes.get(name).map(Payload::revision);
        let depth = if installed.as_ref() == ordered { Depth::Pod } else { Depth::Container };
        transaction.verify(name, depth, Scope::Classes).await
    }

    /// The runtimes on the node, and whether the daemon has loaded their handlers.
    pub async fn status(&self) -> Result<Vec<RuntimeStatus>, Error> {
        let record = self.record()?;
        let status = match &self.socket {
            Some(socket) => socket.status(&self.root).await.ok(),
            None => None,
        };
        let describe = |(name, payload): (&Name, &Payload)| {
            let placement = self.place(&record, name, payload)?;
            let handlers = payload.handlers.iter().map(|handler| {
                let binary = placement.binary(handler).map(Utf8PathBuf::into_string);
                let loaded =
                    status.as_ref().map(|it| it.lists(handler.name.as_str(), binary.as_deref()));
                HandlerStatus { name: handler.name.clone(), loaded }
            });
            Ok(RuntimeStatus {
                name: name.clone(),
                revision: payload.revision(),
                directory: record.directories.get(name).map(|it| it.path.clone()),
                handlers: handlers.collect(),
            })
        };
        record.runtimes.iter().map(describe).collect()
    }
}
