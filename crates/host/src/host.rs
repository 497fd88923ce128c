//! The node, and what can be asked of it.

use std::path::PathBuf;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Handler, Name, Payload, Proven, Text};
use shimwright_containerd_config::{Config, Release};

use crate::daemon::{DEFAULT_CONFIG, DEFAULT_SOCKET, Daemon, Socket};
use crate::proof::Prover;
use crate::record::Record;
use crate::root::Root;
use crate::systemd::Systemd;
use crate::transaction::Transaction;
use crate::{Action, Error, FileDiff, HandlerStatus, Outcome, Plan, PlannedRuntime, RuntimeStatus};

/// Where runtimes' files go unless [`Settings::install_root`] says otherwise.
pub const DEFAULT_INSTALL_ROOT: &str = "/opt/shimwright";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// Where things are.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Where this process sees the node's `/`.
    pub host_root: PathBuf,
    /// The CRI socket, as the node sees it. `None` is containerd's usual one.
    pub cri_socket: Option<Utf8PathBuf>,
    /// The directory on the node that gets one directory for each runtime.
    pub install_root: Utf8PathBuf,
}

impl Settings {
    /// The defaults, for the node whose `/` is at `host_root`.
    pub fn new(host_root: impl Into<PathBuf>) -> Self {
        Self {
            host_root: host_root.into(),
            cri_socket: None,
            install_root: DEFAULT_INSTALL_ROOT.into(),
        }
    }
}

/// A change to one runtime.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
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

    /// Handlers that the node already has need no daemon that we can edit or restart.
    pub(crate) fn concerns_config(&self, record: &Record) -> bool {
        let payloads = record.runtimes.get(self.name()).into_iter().chain(self.payload());
        payloads.flat_map(|payload| &payload.handlers).any(Handler::is_installed)
    }
}

/// A node: one that is running, or a root file system at rest, such as an image being baked.
#[derive(Debug, Clone)]
pub struct Host {
    pub(crate) root: Root,
    /// `None` at rest.
    pub(crate) socket: Option<Socket>,
    pub(crate) install_root: Utf8PathBuf,
}

impl Host {
    /// Opens the node. It is at rest if nothing in it is running and no socket is named.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let root = Root::open(&settings.host_root)?;
        let running =
            root.exists(DEFAULT_SOCKET) || Systemd::is_running(&root) || root.exists(BOOT_ID);
        let socket = settings.cri_socket.or_else(|| running.then(|| DEFAULT_SOCKET.into()));
        // People give the socket both as the node sees it and as they do.
        let on_node = |path: Utf8PathBuf| {
            Utf8Path::new("/").join(path.strip_prefix(root.mount_point()).unwrap_or(&path))
        };
        let socket = socket.map(on_node).map(Socket);
        Ok(Self { root, socket, install_root: Utf8Path::new("/").join(settings.install_root) })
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
        Ok(Transaction::begin(self).await?.apply(changes).await)
    }

    /// The revision of `name` that is on the node, if any, and whether it passes its proof now.
    pub async fn verify(&self, name: &Name) -> Result<Option<(Proven, Result<(), Error>)>, Error> {
        Ok(Transaction::begin(self).await?.verify(name).await)
    }

    /// What [`Self::apply`] would do. It fetches nothing, and writes nothing.
    pub async fn plan(&self, changes: &[Change]) -> Result<Plan, Error> {
        let record = Record::load(&self.root)?;
        let mut plan =
            Plan { runtimes: Vec::new(), files: Vec::new(), restart: None, warnings: Vec::new() };
        for change in changes {
            if let Some(payload) = change.payload() {
                self.place(&record, change.name())?.artifacts(payload)?;
            }
            let (name, revision) = (change.name().clone(), change.payload().map(Payload::revision));
            plan.runtimes.push(PlannedRuntime { name, action: change.action(&record), revision });
        }
        if !changes.iter().any(|change| change.concerns_config(&record)) {
            return Ok(plan);
        }
        let (config, service) = match Daemon::find(&self.root, self.socket.as_ref()).await {
            Ok(daemon) => {
                (Config::load(&daemon.config, daemon.release, &self.root)?, daemon.service)
            }
            Err(error) if self.socket.is_none() => {
                let (config, release) = self.guess_config()?;
                plan.warnings.push(format!("assuming containerd {release}: {error}"));
                (config, None)
            }
            Err(error) => return Err(error),
        };
        let proposal = self.propose(&record, Some(&config), &changes.iter().collect::<Vec<_>>())?;
        if let Some(edit) = proposal.changed_config() {
            plan.files = edit.changes.iter().map(FileDiff::of).collect();
            plan.restart = service.map(|service| service.unit);
        }
        Ok(plan)
    }

    /// The config as the oldest release that can read it would load it.
    fn guess_config(&self) -> Result<(Config, Release), Error> {
        let load = |release| Config::load(DEFAULT_CONFIG.into(), release, &self.root);
        let release = match load(Release::OLDEST)?.version() {
            ..=2 => Release::new(1, 7),
            3 => Release::new(2, 0),
            _ => Release::new(2, 3),
        };
        Ok((load(release)?, release))
    }

    /// The runtimes on the node, and whether the daemon has loaded their handlers.
    pub async fn status(&self) -> Result<Vec<RuntimeStatus>, Error> {
        let record = Record::load(&self.root)?;
        let prover = match &self.socket {
            Some(socket) => Prover::connect(&self.root, socket).await.ok(),
            None => None,
        };
        let describe = |(name, payload): (&Name, &Payload)| {
            let placement = self.place(&record, name)?;
            let handlers = payload.handlers.iter().map(|handler| {
                let binary = placement.binary(handler).map(Utf8PathBuf::into_string);
                let loaded =
                    prover.as_ref().map(|it| it.lists(handler.name.as_str(), binary.as_deref()));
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
