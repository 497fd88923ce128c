//! Tries an edit on the node's own binary before anything live changes.

use std::time::SystemTime;

use camino::Utf8PathBuf;
use shimwright_containerd_config::{Config, Dump, Edit, Footprint, spelling};
use shimwright_cri::{Client, Status};
use shimwright_crio_config as crio;
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::record::{DaemonBinary, DraftPlace, Swap, Version};
use shimwright_node_plan::{ConfigEdit, CrioSettingsChange, RehearsalInput};
use toml::Table;

use super::portable;
use super::portable::SnapshotterChoice;
use crate::interface::cause::Cause;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::isolated_daemon::{IsolatedDaemon, IsolatedProcess, REHEARSAL_TIMEOUT, SCRATCH};
use crate::sys::manager::ASK_DAEMON_EVERY;
use crate::sys::process::Process;

/// One edit of the daemon's config, and what else changes with it.
pub(crate) struct Rehearsal<'a> {
    pub(crate) node: &'a Node,
    pub(crate) daemon: &'a Daemon,
    /// The links that the same change switches.
    pub(crate) links: &'a [Swap],
    pub(crate) edit: &'a ConfigEdit,
    /// Whether the change restarts the daemon, which then loads other people's edits too.
    pub(crate) restarts: bool,
    /// The containerd that is to take over, if any.
    pub(crate) successor: Option<&'a DaemonBinary>,
}

/// What a rehearsal has shown of the config that a restart would load.
pub(crate) enum NextConfig {
    Containerd(Box<NextContainerd>),
    /// What `crio config` prints.
    Crio(String),
}

/// containerd's config after the edit.
pub(crate) struct NextContainerd {
    /// What `containerd config dump` prints.
    pub(crate) dump: Table,
    pub(crate) snapshotter: Option<String>,
    pub(crate) sandbox_image: Option<String>,
    /// What the isolated containerd said to CRI's `Status`. `None` if the node's config runs only
    /// on the real node.
    pub(crate) status: Option<Status>,
}

impl NextContainerd {
    fn new(dumped: ContainerdDump, status: Option<Status>) -> Self {
        Self {
            snapshotter: dumped.dump.snapshotter().map(str::to_owned),
            sandbox_image: dumped.dump.sandbox_image().map(str::to_owned),
            dump: dumped.table,
            status,
        }
    }
}

/// An isolated containerd, and the config that it is given.
struct IsolatedContainerd<'a> {
    isolated: IsolatedDaemon,
    config: &'a Config,
    snapshotter: SnapshotterChoice,
    /// The plugins that run without their settings. The dump checks those, and the proof tries them.
    unconfigured: &'a [&'a str],
}

/// What `containerd config dump` printed, for checking our edit and for reading the rest.
struct ContainerdDump {
    dump: Dump,
    table: Table,
}

/// What an isolated daemon gave, or its complaint about the config. An [`Error`] around this means
/// that the rehearsal itself could not be run.
type Answer<T> = Result<T, Cause>;

/// Why the containerd that is to take over has failed its rehearsal.
#[derive(Debug, thiserror::Error)]
#[error("under containerd {version}, {cause}")]
struct SuccessorFailure {
    version: Version,
    #[source]
    cause: Cause,
}

/// What `crio config` printed, parsed and as text.
struct CrioDump {
    config: crio::Config,
    text: String,
}

/// Two isolated daemons: one sees the node as it is, and one as it would be after the change.
struct IsolatedPair {
    before: IsolatedDaemon,
    after: IsolatedDaemon,
}

impl Rehearsal<'_> {
    /// Fails if the daemon rejects the edited config, or reads it otherwise than was meant. Returns
    /// `None` if there is nothing to rehearse, or CRI-O's config can be read only on the real node.
    pub(crate) async fn run(&self) -> Result<Option<NextConfig>, Error> {
        match &self.edit.rehearsal {
            Some(RehearsalInput::Containerd { before, ours, edit }) => {
                let next = self.containerd(before, ours, edit).await?;
                Ok(Some(NextConfig::Containerd(next.into())))
            }
            Some(RehearsalInput::Crio { flags, replaced, wanted, settings }) => {
                Ok(self.crio(flags, replaced, wanted, settings).await?.map(NextConfig::Crio))
            }
            None => Ok(None),
        }
    }

    /// `swaps` are the changes to the config's files.
    fn isolated_pair(&self, swaps: &[Swap]) -> IsolatedPair {
        let live = self.daemon.running.as_ref().map(|running| running.process.into());
        let isolated = |binary: &DaemonBinary| {
            IsolatedDaemon::new(&self.node.root, &binary.path, live)
                .showing(self.edit.sources.iter().map(AsRef::as_ref))
        };
        let next = isolated(self.successor.unwrap_or(&self.daemon.binary));
        // An overlay cannot rename a folder, so what is adopted stays as it is.
        let is_adopted = |swap: &Swap| {
            let mut links = self.links.iter();
            links.any(|link| matches!(link, Swap::MoveAside { path, .. } if path == swap.path()))
        };
        let links = self.links.iter().filter(|link| !is_adopted(link));
        IsolatedPair {
            before: isolated(&self.daemon.binary),
            after: next.after(&Vec::from_iter(links.chain(swaps).cloned())),
        }
    }

    /// When the running daemon read its config. A script may write that and then become the daemon,
    /// as on MicroK8s, so the birth of its socket counts if that is later than its start.
    fn loaded_at(&self) -> Option<SystemTime> {
        let running = self.daemon.running.as_ref()?;
        let socket = self.node.root.metadata(&running.service.socket);
        let listening = socket.and_then(|socket| socket.modified().ok());
        listening.max(Some(Process::from(running.process).start_time()))
    }

    /// The paths that the config's files name.
    fn named_paths(&self) -> Vec<Utf8PathBuf> {
        let texts = self.edit.sources.iter().filter_map(|path| self.node.root.text(path).ok()?);
        texts.flat_map(|text| portable::named_paths(&text)).collect()
    }

    /// A file of the config, or a folder of its drop-ins, that has changed since the running daemon
    /// read it.
    fn edited_file(&self) -> Option<Utf8PathBuf> {
        let loaded_at = self.loaded_at()?;
        let patterns = self.named_paths().into_iter().filter(|path| path.as_str().contains('*'));
        let folders = patterns.filter_map(|pattern| pattern.parent().map(ToOwned::to_owned));
        let mut read = self.edit.sources.iter().cloned().chain(folders);
        read.find(|path| self.node.root.has_changed_since(path, loaded_at))
    }

    /// A file that may explain `complaint`, and that has changed since the daemon started: a part
    /// of the config, a path that the complaint names, or the binary.
    fn changed_input(&self, complaint: &str) -> Option<Utf8PathBuf> {
        let root = &self.node.root;
        let loaded_at = self.loaded_at()?;
        let binary = &self.daemon.binary.path;
        let is_changed = |path: &Utf8PathBuf| match root.metadata(path) {
            Some(found) => found.is_file() && root.has_changed_since(path, loaded_at),
            None => true,
        };
        let blamed =
            self.named_paths().into_iter().filter(|path| complaint.contains(path.as_str()));
        self.edited_file().or_else(|| blamed.chain([binary.clone()]).find(is_changed))
    }

    /// Decides whether to go on when the node's unedited config fails in the rehearsal too. If the
    /// live daemon runs on that very config, then it is the rehearsal that lacks something. The
    /// change goes on, and is undone if it fails.
    fn excuse(&self, complaint: Cause) -> Result<(), Error> {
        if self.daemon.running.is_none() {
            let config = self.edit.sources.first().cloned().unwrap_or_default();
            return Err(Error::AlreadyBroken(config, complaint));
        }
        let words = complaint.to_string();
        if self.restarts
            && let Some(file) = self.changed_input(&words)
        {
            return Err(Error::EditedAndFailing { file, complaint });
        }
        tracing::warn!(
            complaint = words,
            "the node's own config does not run in a rehearsal; going on"
        );
        Ok(())
    }

    async fn containerd(
        &self,
        config: &Config,
        ours: &Footprint,
        edit: &Edit,
    ) -> Result<NextContainerd, Error> {
        let preview: Vec<Swap> =
            edit.preview.iter().map(|change| Swap::of_edit(change, DraftPlace::Beside)).collect();
        let pair = self.isolated_pair(&preview);
        let snapshotter = match self.edited_file() {
            Some(_) => SnapshotterChoice::AsConfigured,
            None => SnapshotterChoice::Portable,
        };
        let mut node_bound = portable::NODE_BOUND_PLUGINS.to_vec();
        node_bound.retain(|id| edit.configures_plugin(id));
        let unconfigured = node_bound.as_slice();
        let before =
            IsolatedContainerd { isolated: pair.before, config, snapshotter, unconfigured };
        let after = IsolatedContainerd {
            isolated: pair.after,
            config: &edit.config,
            snapshotter,
            unconfigured,
        };
        if let Some(successor) = self.successor {
            return self.containerd_replacement(successor, &before, &after, ours, edit).await;
        }
        let (old, new, served) = tokio::try_join!(before.dump(), after.dump(), after.serve())?;
        // A dump needs nothing of the node, so a config that fails it is broken anywhere.
        let old = old.map_err(|complaint| {
            let file = self.edited_file().or(self.edit.sources.first().cloned());
            Error::AlreadyBroken(file.unwrap_or_default(), complaint)
        })?;
        let new = new.map_err(Error::Rehearsal)?;
        let status = match served {
            Ok(status) => Some(status),
            Err(complaint) => match before.serve().await? {
                Ok(_) => return Err(Error::Rehearsal(complaint)),
                Err(complaint) => self.excuse(complaint).map(|()| None)?,
            },
        };
        let checked = old.dump.check(&new.dump, ours, edit);
        checked.map_err(|cause| Error::Rehearsal(cause.into()))?;
        Ok(NextContainerd::new(new, status))
    }

    /// Rehearses the edit on a containerd that replaces the node's. The dumps of two releases
    /// differ all over, so only what every pod needs is compared.
    async fn containerd_replacement(
        &self,
        successor: &DaemonBinary,
        before: &IsolatedContainerd<'_>,
        after: &IsolatedContainerd<'_>,
        ours: &Footprint,
        edit: &Edit,
    ) -> Result<NextContainerd, Error> {
        let refuse = |cause: Cause| {
            Error::Rehearsal(SuccessorFailure { version: successor.version, cause }.into())
        };
        if self.daemon.binary.version.major() < 2
            && successor.version.major() >= 2
            && before.config.files().next().is_some()
            && before.config.version() < 2
        {
            return Err(refuse(
                "a config of version 1 loses its settings; move it to `version = 2` first".into(),
            ));
        }
        // The old containerd may fail to dump: it may have lost its files, and be replaced for that
        // reason.
        let old = before.dump().await.ok().and_then(Result::ok);
        let (new, served) = tokio::try_join!(after.dump(), after.serve())?;
        let new = new.map_err(refuse)?;
        let status = served.map_err(refuse)?;
        new.dump.check(&new.dump, ours, edit).map_err(|cause| refuse(cause.into()))?;
        if old.is_some_and(|old| old.dump.snapshotter() != new.dump.snapshotter()) {
            return Err(refuse("the default snapshotter would change".into()));
        }
        Ok(NextContainerd::new(new, Some(status)))
    }

    /// Compares what `crio config` prints before the edit and after it, and returns the latter.
    async fn crio(
        &self,
        flags: &[String],
        replaced: &[crio::Handler],
        wanted: &[crio::Handler],
        settings: &CrioSettingsChange,
    ) -> Result<Option<String>, Error> {
        let root = &self.node.root;
        let texts = self.edit.sources.iter().filter_map(|path| root.text(path).ok()?);
        let mut devices: Vec<Utf8PathBuf> =
            texts.flat_map(|text| portable::crio_devices(&text)).map(Into::into).collect();
        devices.retain(|device| {
            device.starts_with("/dev") && !device.as_str().contains("..") && root.exists(device)
        });
        let arguments: Vec<&str> = flags.iter().map(String::as_str).chain(["config"]).collect();
        let print = async |isolated: IsolatedDaemon| {
            let printed = isolated.with_devices(&devices).output(&arguments).await?;
            let read = |text: String| -> Answer<CrioDump> {
                let text = crio::regrouped(&text);
                let mut config = crio::Config::default();
                config.add("`crio config`".into(), &text)?;
                Ok(CrioDump { config, text })
            };
            Ok::<_, Error>(printed.map_err(Cause::from).and_then(read))
        };
        let pair = self.isolated_pair(&self.edit.swaps);
        let (old, new) = tokio::try_join!(print(pair.before), print(pair.after))?;
        let (old, new) = match (old, new) {
            (old, Ok(new)) => (old, new),
            (Ok(_), Err(complaint)) => return Err(Error::Rehearsal(complaint)),
            (Err(complaint), Err(_)) => return self.excuse(complaint).map(|()| None),
        };
        // Before a repair, our own drop-in may be what breaks the old config. Then the new one is
        // checked against itself.
        let old = old.as_ref().unwrap_or(&new);
        let shown = new.config.check_settings(&new.text, &settings.wanted, spelling::nearest);
        shown.map_err(|cause| Error::Rehearsal(cause.into()))?;
        let theirs =
            |dump: &CrioDump| dump.config.ignoring(&settings.replaced).ignoring(&settings.wanted);
        let checked = theirs(old).check(&theirs(&new), replaced, wanted);
        checked.map_err(|cause| Error::Rehearsal(cause.into()))?;
        Ok(Some(new.text))
    }
}

impl IsolatedContainerd<'_> {
    /// On a node with no config file this names `/dev/null`, since containerd refuses a missing
    /// file.
    fn config_flag(&self) -> Vec<&str> {
        vec!["--config", self.config.files().next().map_or("/dev/null", |(path, _)| path.as_str())]
    }

    async fn dump(&self) -> Result<Answer<ContainerdDump>, Error> {
        let printed =
            self.isolated.output(&[self.config_flag(), vec!["config", "dump"]].concat()).await?;
        Ok(printed.map_err(Cause::from).and_then(|text| {
            let dump = text.parse::<Dump>()?;
            Ok(ContainerdDump { dump, table: text.parse().unwrap_or_default() })
        }))
    }

    /// Starts containerd, and asks CRI for its status. `config dump` accepts many configs that stop
    /// the CRI plugin, so only a running daemon can tell.
    async fn serve(&self) -> Result<Answer<Status>, Error> {
        let own = ["root", "state", "address"].map(|flag| format!("--{flag}={SCRATCH}/{flag}"));
        let arguments = [self.config_flag(), own.iter().map(String::as_str).collect()].concat();
        let portable = self.config.files().filter_map(|(path, text)| {
            let text = portable::containerd_config(text, self.snapshotter, self.unconfigured)?;
            Some((path.to_owned(), text))
        });
        let named = self.config.files().flat_map(|(_, text)| portable::named_paths(text));
        let named = named.filter(|path| !portable::is_in_kernel_tree(path));
        let isolated = self.isolated.clone().with_files(portable.collect()).with_copies_of(named);
        let mut running = isolated.start(&arguments).await?;
        match tokio::time::timeout(REHEARSAL_TIMEOUT, wait_for_status(&mut running)).await {
            Ok(Some(status)) => Ok(Ok(status)),
            Ok(None) => Ok(Err(running.complaint().into())),
            Err(_) => Err(isolated.too_slow(&running)),
        }
    }
}

/// Waits until CRI answers. `None` if the daemon exits, or runs without its CRI plugin.
async fn wait_for_status(running: &mut IsolatedProcess) -> Option<Status> {
    let socket = running.scratch("address");
    loop {
        match async { Client::connect(&socket).await?.status().await }.await {
            Ok(status) => return Some(status),
            Err(shimwright_cri::Error::NotServed) => return None,
            Err(_) if tokio::time::timeout(ASK_DAEMON_EVERY, running.exit()).await.is_ok() => {
                return None;
            }
            Err(_) => {}
        }
    }
}
