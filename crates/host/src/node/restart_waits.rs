//! Remembers which pods a restart of the daemon, a reload of systemd or an unload of a driver would
//! have harmed, so that waiting for them is cheap.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use shimwright_api::Name;
use shimwright_node_plan::blocker::Blocker;

/// How long a wait is trusted. Then its pods are examined again, since the node may have been mended
/// in another way.
const MEMORY: Duration = Duration::from_secs(300);

/// The waits of all runtimes. Clones share them.
#[derive(Debug, Clone, Default)]
pub(crate) struct RestartWaits(Arc<Mutex<BTreeMap<Name, RestartWait>>>);

/// What one change waits for before the daemon may be restarted, systemd reloaded or a driver
/// unloaded.
#[derive(Debug, Clone)]
struct RestartWait {
    blocker: Blocker,
    since: Instant,
}

impl RestartWaits {
    /// Notes which bystanders, if any, are in the way of the change of the runtime `name`.
    pub(crate) fn note(&self, name: &Name, blocker: Option<&Blocker>) {
        let mut waits = self.lock();
        waits.remove(name);
        if let Some(blocker) = blocker
            && blocker.is_for_bystanders()
        {
            let wait = RestartWait { blocker: blocker.clone(), since: Instant::now() };
            waits.insert(name.clone(), wait);
        }
    }

    /// The wait of the runtime `name`, unless it is too old to be trusted.
    pub(crate) fn of(&self, name: &Name) -> Option<Blocker> {
        let waits = self.lock();
        let wait = waits.get(name).filter(|wait| wait.since.elapsed() < MEMORY)?;
        Some(wait.blocker.clone())
    }

    /// The wait of the runtime `name`, if it is too old to be trusted.
    pub(crate) fn outdated(&self, name: &Name) -> Option<Blocker> {
        let waits = self.lock();
        let wait = waits.get(name).filter(|wait| wait.since.elapsed() >= MEMORY)?;
        Some(wait.blocker.clone())
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Name, RestartWait>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
