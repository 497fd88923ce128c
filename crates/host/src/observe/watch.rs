//! Tells when any of the files that an inspection looked at has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use tokio::io::unix::AsyncFd;
use tokio::time::{sleep, timeout};

use crate::sys::root::Root;

/// The pause after an event. A tool that rewrites a file takes several steps, and may then restart
/// the daemon.
const SETTLE: Duration = Duration::from_millis(500);
/// A watch is due after this long even with no event, since inotify misses some changes, such as a
/// mount.
const RECHECK: Duration = Duration::from_secs(300);
/// The time after which a watch is due while the daemon is down, or when nothing can be watched.
const RECHECK_SOON: Duration = Duration::from_secs(5);
/// What [`RECHECK_SOON`] grows to, if its cause lasts.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Watches the files that an [`Inspection`](crate::Inspection) looked at, and tells when to inspect
/// again.
#[derive(Debug)]
pub struct Watch {
    /// `None` if the kernel has no inotify instance left.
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
    /// A watch that looks at no file, and is due in a few seconds.
    pub fn soon() -> Self {
        Self {
            events: None,
            names: BTreeMap::new(),
            deadline: tokio::time::Instant::now() + RECHECK_SOON,
        }
    }

    pub(crate) fn new() -> Self {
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

    /// Makes the watch due in a few seconds.
    pub(crate) fn hurry(&mut self) {
        self.deadline = Self::soon().deadline;
    }

    /// Whether the watch is due within a few seconds, even with no event.
    pub fn is_hurried(&self) -> bool {
        self.deadline <= Self::soon().deadline
    }

    /// Puts off a hurried watch, when those before it have been hurried for `hurried_for`. The cause
    /// may last for months, as on a node with no inotify instance left. An event still ends the wait.
    pub fn back_off(&mut self, hurried_for: Duration) {
        let wait = (hurried_for / 8).clamp(RECHECK_SOON, LONGEST_BACKOFF);
        self.deadline = tokio::time::Instant::now() + wait;
    }

    /// Watches a path, and each folder on the way to it.
    pub(crate) fn add(&mut self, root: &Root, path: &Utf8Path) {
        for spelling in root.real(path).iter().map(Utf8PathBuf::as_path).chain([path]) {
            for level in spelling.ancestors() {
                if let Some((folder, name)) = level.parent().zip(level.file_name()) {
                    self.add_entry(root, folder, name);
                }
            }
        }
    }

    /// Watches a folder, and every entry in it.
    pub(crate) fn add_contents(&mut self, root: &Root, folder: &Utf8Path) {
        self.add_entry(root, folder, "");
        self.add(root, folder);
    }

    fn add_entry(&mut self, root: &Root, folder: &Utf8Path, name: &str) {
        let changes = AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_ATTRIB
            | AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_DELETE
            | AddWatchFlags::IN_MOVE;
        if let Some(events) = &self.events
            && let Ok(local) = root.local(folder)
            && let Ok(watch) = events.get_ref().0.add_watch(&local, changes)
        {
            self.names.entry(watch).or_default().insert(name.to_owned());
        }
    }

    /// Ends when a watched file has changed, or enough time has passed.
    ///
    /// # Cancellation
    ///
    /// The future may be dropped at any time. A change that it has seen is kept for the next call.
    pub async fn due(&mut self) {
        if timeout(self.deadline - tokio::time::Instant::now(), self.event()).await.is_ok() {
            self.deadline = tokio::time::Instant::now();
            sleep(SETTLE).await;
        }
    }

    /// Waits for an event that matters, and for ever if no events can be had.
    async fn event(&self) {
        while let Some(inotify) = &self.events
            && let Ok(mut ready) = inotify.readable().await
        {
            let Ok(Ok(events)) = ready.try_io(|source| Ok(source.get_ref().0.read_events()?))
            else {
                continue;
            };
            if events.iter().any(|event| self.matters(event)) {
                return;
            }
        }
        std::future::pending().await
    }

    fn matters(&self, event: &InotifyEvent) -> bool {
        match (&event.name, self.names.get(&event.wd)) {
            (Some(name), Some(names)) => {
                names.contains("") || names.contains(&*name.to_string_lossy())
            }
            // An event with no name is about a folder itself, or says that some were lost.
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_is_put_off_only_once_its_hurry_has_lasted_and_never_for_long() {
        let mut watch = Watch::soon();
        watch.back_off(Duration::from_secs(30));
        assert!(watch.is_hurried());
        watch.back_off(Duration::from_secs(24 * 3600));
        assert!(!watch.is_hurried());
        assert!(watch.deadline <= tokio::time::Instant::now() + LONGEST_BACKOFF);
    }
}
