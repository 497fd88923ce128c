//! Remembers which pods a new OCI runtime cannot handle, so that waiting for them takes no more trials.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use shimwright_api::{Name, Revision};

use crate::usage::{Workload, workloads};
use crate::{Change, Error, Host};

#[derive(Debug, Clone, Default)]
pub(crate) struct HandoverWaits {
    waits: Arc<Mutex<BTreeMap<Name, Wait>>>,
    /// The revision for which each runtime's last try ended in a wait, and so took no new pods after.
    closed_for: Arc<Mutex<BTreeMap<Name, Revision>>>,
}

#[derive(Debug, Clone)]
pub(super) struct Wait {
    /// Those of ours that are to take no new pods meanwhile.
    pub(super) handlers: BTreeSet<Name>,
    /// The name of each pod or container, by its id.
    pub(super) users: BTreeMap<String, String>,
    pub(super) why: String,
}

impl Wait {
    /// A wait for both, with the cause of the first.
    pub(super) fn and(mut self, other: Self) -> Self {
        self.handlers.extend(other.handlers);
        self.users.extend(other.users);
        self
    }

    fn into_error(self) -> Error {
        let pods = Vec::from_iter(BTreeSet::from_iter(self.users.into_values()));
        Error::Handover { handlers: Vec::from_iter(self.handlers), pods, why: self.why }
    }
}

impl HandoverWaits {
    /// Gives the error that tells of the wait.
    pub(super) fn note(&self, changes: &[&Change], wait: Wait) -> Error {
        // The changes of a batch are tried again one by one, which shows whose wait it is.
        if let [change] = changes {
            self.lock().insert(change.name().clone(), wait.clone());
            let closed =
                change.payload().map(|payload| (change.name().clone(), payload.revision()));
            self.closed_for.lock().unwrap_or_else(PoisonError::into_inner).extend(closed);
        }
        wait.into_error()
    }

    /// Whether the node has taken no new pods since it last tried this change. Ask once in a try.
    pub(super) fn take_closed(&self, changes: &[&Change]) -> bool {
        let [change] = changes else { return false };
        let closed =
            self.closed_for.lock().unwrap_or_else(PoisonError::into_inner).remove(change.name());
        closed.is_some() && closed == change.payload().map(|payload| payload.revision())
    }

    /// Call it at each new try, which may be of another binary.
    pub(crate) fn forget(&self, name: &Name) {
        self.lock().remove(name);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Name, Wait>> {
        self.waits.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Host {
    /// Fails while any of the pods lives that the last trial for `name` has found in the way.
    pub(crate) async fn ensure_old_pods_are_gone(&self, name: &Name) -> Result<(), Error> {
        let wait = self.handover_waits.lock().get(name).cloned();
        let (Some(mut wait), Some(socket)) = (wait, &self.socket) else { return Ok(()) };
        let is_awaited = |workload: &Workload| wait.users.contains_key(&workload.id);
        let alive = workloads::find(&self.root, socket, is_awaited).await?;
        wait.users = alive.into_iter().map(|user| (user.id, user.name)).collect();
        if wait.users.is_empty() { Ok(()) } else { Err(wait.into_error()) }
    }
}
