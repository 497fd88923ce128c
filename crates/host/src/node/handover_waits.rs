//! Remembers which pods a new OCI runtime cannot handle, so that waiting for them takes no more
//! trials.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use shimwright_api::{Name, Revision};
use shimwright_node_plan::Change;
use shimwright_node_plan::blocker::{Blocker, HandoverWait};

/// The waits of all runtimes. Clones share them.
#[derive(Debug, Clone, Default)]
pub(crate) struct HandoverWaits {
    waits: Arc<Mutex<BTreeMap<Name, HandoverWait>>>,
    /// For each runtime whose last try ended in a wait, the revision that was tried. The node has
    /// been closed to that runtime's new pods since.
    closed_for: Arc<Mutex<BTreeMap<Name, Revision>>>,
}

impl HandoverWaits {
    /// Remembers that `changes` must wait, and returns the blocker that reports it.
    pub(crate) fn note(&self, changes: &[&Change], wait: HandoverWait) -> Blocker {
        // A batch's wait is not kept: its changes are tried again one by one, which shows whose
        // wait it is.
        if let [change] = changes {
            self.lock().insert(change.name().clone(), wait.clone());
        }
        self.close(changes);
        wait.into_blocker()
    }

    /// Notes that this try of a change ends in a wait, during which the node takes no new pods.
    pub(crate) fn close(&self, changes: &[&Change]) {
        if let [change] = changes
            && let Some(payload) = change.payload()
        {
            self.lock_closed_for().insert(change.name().clone(), payload.revision());
        }
    }

    /// Whether the node has taken no new pods since it last tried this change. Asking clears the
    /// answer, so ask once in each try.
    pub(crate) fn take_closed(&self, changes: &[&Change]) -> bool {
        let [change] = changes else { return false };
        let closed = self.lock_closed_for().remove(change.name());
        closed.is_some() && closed == change.payload().map(|payload| payload.revision())
    }

    /// Notes that the runtime's handlers are reported as proven again, and so may get new pods.
    pub(crate) fn reopen(&self, name: &Name) {
        self.lock_closed_for().remove(name);
    }

    pub(crate) fn of(&self, name: &Name) -> Option<HandoverWait> {
        self.lock().get(name).cloned()
    }

    /// Drops a runtime's wait. Call it at each new try, since that may bring another binary.
    pub(crate) fn forget(&self, name: &Name) {
        self.lock().remove(name);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Name, HandoverWait>> {
        self.waits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_closed_for(&self) -> MutexGuard<'_, BTreeMap<Name, Revision>> {
        self.closed_for.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
