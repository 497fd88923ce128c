//! Notices when what was installed is no longer so.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use camino::Utf8PathBuf;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use shimwright_api::{Name, Revision};
use shimwright_cri::Status;
use tokio::io::unix::AsyncFd;
use tokio::time::{sleep, timeout};

use crate::bundle::Bundle;
use crate::inventory::Inventory;
use crate::placement::files_of;
use crate::record::RECORD;
use crate::root::Root;
use crate::transaction::Transaction;
use crate::{Change, Error};

/// A tool that rewrites a file takes several steps, and may then restart the daemon.
const SETTLE: Duration = Duration::from_millis(500);
/// For what no watch shows, such as a mount.
const RECHECK: Duration = Duration::from_secs(300);
/// While the daemon is down.
const RECHECK_SOON: Duration = Duration::from_secs(5);
const MAX_WATCHED_PER_RUNTIME: usize = 512;

/// How the node compares with what was installed on it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// Each runtime that is no longer as it was installed, and how.
    pub drifted: BTreeMap<Name, String>,
    /// Each runtime with a class that was left out, and whose `requires` the node now meets.
    pub outgrown: BTreeSet<Name>,
    /// Tells when to inspect again.
    pub watch: Watch,
}

/// Watches what an [`Inspection`] rests on.
#[derive(Debug)]
pub struct Watch {
    /// `None` if the kernel has no instance left.
    events: Option<AsyncFd<Events>>,
    /// The names that matter in each folder. An empty name stands for all.
    names: BTreeMap<WatchDescriptor, BTreeSet<String>>,
    deadline: tokio::time::Instant,
}

#[derive(Debug)]
struct Events(Inotify);

impl AsRawFd for Events {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

#[allow(unsafe_code)]
fn register(inotify: Inotify) -> io::Result<AsyncFd<Events>> {
    // SAFETY: `Events` owns its descriptor, and never closes or replaces it.
    Ok(unsafe { AsyncFd::register(Events(inotify)) }?)
}

impl Watch {
    /// One that watches nothing, and is due in a few seconds.
    pub fn soon() -> Self {
        Self {
            events: None,
            names: BTreeMap::new(),
            deadline: tokio::time::Instant::now() + RECHECK_SOON,
        }
    }

    fn new() -> Self {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC);
        match inotify.map_err(io::Error::from).and_then(register) {
            Ok(events) => Self {
                events: Some(events),
                deadline: tokio::time::Instant::now() + RECHECK,
                ..Self::soon()
            },
            Err(_) => Self::soon(),
        }
    }

    fn hurry(&mut self) {
        self.deadline = Self::soon().deadline;
    }

    /// Watches a path and each folder on the way to it. One that ends in `/` is watched inside.
    fn add(&mut self, root: &Root, path: &str) {
        let Some(events) = &self.events else { return };
        let changes = AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_ATTRIB
            | AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_DELETE
            | AddWatchFlags::IN_MOVE;
        let (given, mut wanted) = (Utf8PathBuf::from(path), Vec::new());
        wanted.extend(path.ends_with('/').then(|| (given.clone(), String::new())));
        for path in root.real(&given).into_iter().chain([given]) {
            wanted.extend(
                path.ancestors()
                    .filter_map(|it| Some((it.parent()?.to_owned(), it.file_name()?.to_owned()))),
            );
        }
        for (folder, name) in wanted {
            if let Some(watch) = root
                .local(&folder)
                .ok()
                .and_then(|it| events.get_ref().0.add_watch(&it, changes).ok())
            {
                self.names.entry(watch).or_default().insert(name);
            }
        }
    }

    /// Ends when something has changed, or enough time has passed. It may be dropped and called again.
    pub async fn due(&mut self) {
        if timeout(self.deadline - tokio::time::Instant::now(), self.event()).await.is_ok() {
            self.deadline = tokio::time::Instant::now();
            sleep(SETTLE).await;
        }
    }

    async fn event(&self) {
        while let Some(Ok(mut ready)) =
            futures::future::OptionFuture::from(self.events.as_ref().map(AsyncFd::readable)).await
        {
            let Ok(Ok(events)) = ready.try_io(|it| Ok(it.get_ref().0.read_events()?)) else {
                continue;
            };
            // An event with no name is about a folder itself, or says that some were lost.
            let matters = |event: &nix::sys::inotify::InotifyEvent| match (
                &event.name,
                self.names.get(&event.wd),
            ) {
                (Some(name), Some(names)) => {
                    names.contains("") || names.contains(&*name.to_string_lossy())
                }
                _ => true,
            };
            if events.iter().any(matters) {
                return;
            }
        }
        std::future::pending().await
    }
}

impl Transaction<'_> {
    pub(crate) async fn inspect(
        mut self,
        expected: &[(Name, Revision)],
    ) -> Result<Inspection, Error> {
        let root = &self.host.root;
        let swept = self.sweep().await?;
        let mut inspection =
            Inspection { drifted: BTreeMap::new(), outgrown: BTreeSet::new(), watch: Watch::new() };
        // Each path is watched before it is looked at for the last time, so no change is missed.
        inspection.watch.add(root, RECORD);
        self.host.socket.iter().for_each(|socket| inspection.watch.add(root, socket.0.as_str()));
        if swept.is_incomplete {
            inspection.watch.hurry();
        }
        self.watch_keepers_of_retired(&mut inspection.watch).await;
        for (name, revision) in expected {
            let drift = match self.drift(name, revision, &mut inspection).await {
                Ok(drift) => drift,
                Err(
                    error @ (Error::Config(_)
                    | Error::CrioConfig(_)
                    | Error::Taken(_)
                    | Error::Module(..)
                    | Error::Unmet(_)),
                ) => Some(error.to_string()),
                Err(error) => {
                    tracing::warn!(%error, runtime = name.as_str(), "cannot inspect the node");
                    inspection.watch.hurry();
                    None
                }
            };
            inspection.drifted.extend(drift.map(|drift| (name.clone(), drift)));
        }
        Ok(inspection)
    }

    /// containerd deletes a task's bundle as the task ends, which is when a replaced revision may go.
    /// CRI-O has no such place, so there it goes at the next look.
    async fn watch_keepers_of_retired(&self, watch: &mut Watch) {
        let directories = self.record.directories.values();
        let keepers = directories.flat_map(|directory| directory.retired.values().flatten());
        let keepers: Vec<&String> = keepers.flatten().collect();
        let root = &self.host.root;
        if !keepers.is_empty()
            && let Some(socket) = &self.host.socket
            && let Ok(Status { containerd: Some(containerd), .. }) = socket.status(root).await
        {
            let mut bundles = Bundle::all(root, &containerd).unwrap_or_default();
            bundles.retain(|bundle| keepers.contains(&&bundle.task.container));
            bundles.iter().for_each(|bundle| watch.add(root, bundle.path().as_str()));
            // One has ended since the sweep looked.
            if bundles.len() < BTreeSet::from_iter(keepers).len() {
                watch.hurry();
            }
        }
    }

    async fn drift(
        &mut self,
        name: &Name,
        revision: &Revision,
        inspection: &mut Inspection,
    ) -> Result<Option<String>, Error> {
        let Inspection { watch, outgrown, .. } = inspection;
        let (host, root) = (self.host, &self.host.root);
        let Some(payload) =
            &self.record.runtimes.get(name).filter(|it| it.revision() == *revision).cloned()
        else {
            return Ok(Some(format!("{RECORD} no longer has it")));
        };
        let placement = host.place(&self.record, name, payload)?;
        let binaries: Vec<_> =
            payload.handlers.iter().filter_map(|it| placement.binary(it)).collect();
        binaries.iter().for_each(|path| watch.add(root, path.as_str()));
        // sysfs tells of no module that is unloaded, but its devices go with it.
        placement.devices(payload).iter().for_each(|path| watch.add(root, path.as_str()));
        if let Some(revision) = files_of(payload) {
            let directory = placement.directory.join(revision.as_str());
            let Some(inventory) = Inventory::load(root, &directory) else {
                return Ok(Some(format!("{directory} was removed or changed")));
            };
            // Before the watch, which would take this write for a change.
            host.ensure_checksums(&self.record, name, &placement, payload).await;
            let folders =
                inventory.folders().take(MAX_WATCHED_PER_RUNTIME).map(|it| directory.join(it));
            folders.chain([directory.clone()]).for_each(|it| watch.add(root, &format!("{it}/")));
            if let Some(path) = host.damage(&directory, &inventory).await? {
                return Ok(Some(format!("{path} was removed or changed")));
            }
        }
        if let Some(path) = binaries.iter().find(|it| !root.exists(it)) {
            return Ok(Some(format!("{path} was removed")));
        }
        let may_grow = self.ensure_still_eligible(name, payload).await?;
        outgrown.extend(may_grow.then(|| name.clone()));
        let keep = Change::Install(name.clone(), payload.clone());
        self.find_daemon(&[&keep]).await?;
        let propose = || self.propose(&[&keep]).map(|it| it.0);
        let mut sources = propose()?.config.map(|it| it.sources).unwrap_or_default();
        sources.extend(payload.links.iter().map(|it| placement.inside(it.path.as_str())));
        sources.extend(payload.snapshotters.iter().map(|it| placement.inside(it.socket.as_str())));
        sources.iter().for_each(|path| watch.add(root, path.as_str()));
        // A new file beside an imported one may be imported too.
        sources
            .iter()
            .filter_map(|it| it.parent())
            .filter(|it| it.as_str().ends_with(".d"))
            .for_each(|it| watch.add(root, &format!("{it}/")));
        let proposal = propose()?;
        if let Some(swap) = proposal.swaps().first() {
            return Ok(Some(format!("{} was removed or changed", swap.path())));
        }
        if let Some(snapshotter) = proposal.snapshotters().first() {
            return Ok(Some(format!("the snapshotter {} is not running", snapshotter.name)));
        }
        if let Some(shift) = proposal.modules.first() {
            return Ok(Some(format!("not all of the modules {} are loaded", shift.names())));
        }
        if let Some(successor) = proposal.successor {
            return Ok(Some(format!("the daemon that runs is not {}", successor.path)));
        }
        let Some(socket) = host.socket.as_ref().filter(|_| !payload.handlers.is_empty()) else {
            return Ok(None);
        };
        let status = socket.status(root).await?;
        let is_lost = |handler: &&shimwright_api::Handler| {
            !status.lists(
                handler.name.as_str(),
                placement.binary(handler).as_ref().map(|it| it.as_str()),
            )
        };
        Ok(payload
            .handlers
            .iter()
            .find(is_lost)
            .map(|it| format!("the daemon no longer has the handler {}", it.name)))
    }
}
