//! Remembers which pods a restart would have killed, so that waiting for them is cheap.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use shimwright_api::Name;
use shimwright_node_plan::Change;
use shimwright_node_plan::blocker::{Blocker, Fragility};

/// How long a wait is remembered. Then the change is tried again, since the node may have been
/// mended in another way.
const MEMORY: Duration = Duration::from_secs(300);

/// The waits of all runtimes. Clones share them.
#[derive(Debug, Clone, Default)]
pub(crate) struct RestartWaits(Arc<Mutex<BTreeMap<Name, RestartWait>>>);

/// What one change waits for before the daemon may be restarted.
#[derive(Debug, Clone)]
pub(crate) struct RestartWait {
    /// The pods that a restart would kill, and such containers as belong to no pod.
    pub(crate) names: Vec<String>,
    pub(crate) why: Fragility,
    since: Instant,
}

impl RestartWaits {
    /// Notes which pods, if any, the checks before a restart for `changes` have found in the way.
    pub(crate) fn note(&self, changes: &[&Change], blocker: Option<&Blocker>) {
        let mut waits = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for change in changes {
            waits.remove(change.name());
            if let Some(Blocker::RestartWouldKill { pods, why }) = blocker {
                let wait = RestartWait { names: pods.clone(), why: *why, since: Instant::now() };
                waits.insert(change.name().clone(), wait);
            }
        }
    }

    /// The wait of the runtime `name`, unless it is too old to be trusted.
    pub(crate) fn of(&self, name: &Name) -> Option<RestartWait> {
        let waits = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        waits.get(name).filter(|wait| wait.since.elapsed() < MEMORY).cloned()
    }
}
