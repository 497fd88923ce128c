//! Tries an edit on the node's own binary before anything live changes.

use std::time::SystemTime;

use camino::Utf8Path;
use shimwright_containerd_config::{Config, Dump, Edit, Footprint};
use shimwright_cri::{Client, Status};
use shimwright_crio_config as crio;
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::record::{DaemonBinary, DraftPlace, Swap, Version};
use shimwright_node_plan::rehearsal::portable::{self, SnapshotterChoice};
use shimwright_node_plan::rehearsal::{
    Blame, CrioDump, SinceLoad, UneditedConfig, check_config_version, check_successor,
};
use shimwright_node_plan::{ConfigEdit, CrioSettingsChange, RehearsalInput};
use toml::Table;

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
    /// The plugins that run without their settings, which need the real node.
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

    /// The daemons to compare. `swaps` are the changes to the config's files.
    fn isolated_pair(&self, swaps: &[Swap]) -> IsolatedPair {
        let live = self.daemon.running.as_ref().map(|running| running.process.into());
        let isolated = |binary: &DaemonBinary| {
            IsolatedDaemon::new(&self.node.root, &binary.path, live)
                .showing(self.edit.sources.iter().map(AsRef::as_ref))
        };
        let next = isolated(self.successor.unwrap_or(&self.daemon.binary));
        let mut shown = portable::links_to_show(self.links);
        shown.extend_from_slice(swaps);
        IsolatedPair { before: isolated(&self.daemon.binary), after: next.after(&shown) }
    }

    fn unedited(&self) -> UneditedConfig<'_> {
        UneditedConfig {
            files: &self.node.root,
            sources: &self.edit.sources,
            binary: &self.daemon.binary.path,
            is_running: self.daemon.running.is_some(),
            restarts: self.restarts,
        }
    }

    /// When the running daemon read its config. A script may write the config and then become the
    /// daemon, as on MicroK8s. So the time of the daemon's socket counts, if it is after the start.
    fn loaded_at(&self) -> Option<SystemTime> {
        let running = self.daemon.running.as_ref()?;
        let socket = self.node.root.metadata(&running.service.socket);
        let listening = socket.and_then(|socket| socket.modified().ok());
        listening.max(Some(Process::from(running.process).start_time()))
    }

    /// What has become of `path` since the running daemon read its config.
    fn since_load(&self, path: &Utf8Path) -> SinceLoad {
        let root = &self.node.root;
        let Some(loaded_at) = self.loaded_at() else { return SinceLoad::Unchanged };
        let Some(found) = root.metadata(path) else { return SinceLoad::Missing };
        if !root.has_changed_since(path, loaded_at) {
            SinceLoad::Unchanged
        } else if found.is_file() {
            SinceLoad::FileChanged
        } else {
            SinceLoad::OtherChanged
        }
    }

    /// Fails unless the change may go on despite the daemon's `complaint` about the edited config.
    /// `without_edit` is its complaint about the node's own config, if it has one.
    fn excuse(&self, complaint: Cause, without_edit: Option<Cause>) -> Result<(), Error> {
        match self.unedited().blame(complaint, without_edit, |path| self.since_load(path)) {
            Blame::OurEdit(complaint) => Err(Error::Rehearsal(complaint)),
            Blame::BrokenConfig(file, complaint) => Err(Error::AlreadyBroken(file, complaint)),
            Blame::ChangedFile(file, complaint) => Err(Error::EditedAndFailing { file, complaint }),
            Blame::Isolation(complaint) => {
                let words = complaint.to_string();
                tracing::warn!(
                    complaint = words,
                    "the node's own config does not run in a rehearsal; going on"
                );
                Ok(())
            }
        }
    }

    /// Compares containerd's dumps before the edit and after it, and starts it on the edited config.
    async fn containerd(
        &self,
        config: &Config,
        ours: &Footprint,
        edit: &Edit,
    ) -> Result<NextContainerd, Error> {
        let preview: Vec<Swap> =
            edit.preview.iter().map(|change| Swap::of_edit(change, DraftPlace::Beside)).collect();
        let pair = self.isolated_pair(&preview);
        let snapshotter = self.unedited().snapshotter_choice(|path| self.since_load(path));
        let node_bound = portable::unconfigured_plugins(edit);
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
        let old = old.map_err(|complaint| {
            let file = self.unedited().broken_file(|path| self.since_load(path));
            Error::AlreadyBroken(file, complaint)
        })?;
        let new = new.map_err(Error::Rehearsal)?;
        let status = match served {
            Ok(status) => Some(status),
            Err(complaint) => {
                let without_edit = before.serve().await?.err();
                self.excuse(complaint, without_edit)?;
                None
            }
        };
        let checked = old.dump.check(&new.dump, ours, edit);
        checked.map_err(|cause| Error::Rehearsal(cause.into()))?;
        Ok(NextContainerd::new(new, status))
    }

    /// Rehearses the edit on a containerd that replaces the node's.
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
        check_config_version(before.config, self.daemon.binary.version, successor.version)
            .map_err(|fault| refuse(fault.into()))?;
        // The old containerd may have lost its files, so its failure is no error.
        let old = before.dump().await.ok().and_then(Result::ok);
        let (new, served) = tokio::try_join!(after.dump(), after.serve())?;
        let new = new.map_err(refuse)?;
        let status = served.map_err(refuse)?;
        check_successor(old.as_ref().map(|old| &old.dump), &new.dump, ours, edit)
            .map_err(|fault| refuse(fault.into()))?;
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
        let devices = portable::devices_to_show(&self.node.root, &self.edit.sources);
        let arguments: Vec<&str> = flags.iter().map(String::as_str).chain(["config"]).collect();
        let print = async |isolated: IsolatedDaemon| {
            let printed = isolated.with_devices(&devices).output(&arguments).await?;
            let read = |text: String| CrioDump::parse(&text).map_err(Cause::from);
            Ok::<_, Error>(printed.and_then(read))
        };
        let pair = self.isolated_pair(&self.edit.swaps);
        let (old, new) = tokio::try_join!(print(pair.before), print(pair.after))?;
        let new = match new {
            Ok(new) => new,
            Err(complaint) => return self.excuse(complaint, old.err()).map(|()| None),
        };
        new.check(old.as_ref().ok(), replaced, wanted, settings)
            .map_err(|cause| Error::Rehearsal(cause.into()))?;
        Ok(Some(new.into_text()))
    }
}

impl IsolatedContainerd<'_> {
    /// The flag that names the config. On a node with no config file it names `/dev/null`, since
    /// containerd refuses a missing file.
    fn config_flag(&self) -> Vec<&str> {
        vec!["--config", self.config.files().next().map_or("/dev/null", |(path, _)| path.as_str())]
    }

    async fn dump(&self) -> Result<Answer<ContainerdDump>, Error> {
        let printed =
            self.isolated.output(&[self.config_flag(), vec!["config", "dump"]].concat()).await?;
        Ok(printed.and_then(|text| {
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
            Ok(None) => Ok(Err(running.not_serving().into())),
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
