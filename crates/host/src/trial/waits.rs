//! Remembers which pods a new OCI runtime cannot handle, so that waiting for them takes no more trials.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use shimwright_api::Name;

use crate::usage::{Workload, workloads};
use crate::{Change, Error, Host};

#[derive(Debug, Clone, Default)]
pub(crate) struct HandoverWaits(Arc<Mutex<BTreeMap<Name, Wait>>>);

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
        }
        wait.into_error()
    }

    /// Call it at each new try, which may be of another binary.
    pub(crate) fn forget(&self, name: &Name) {
        self.lock().remove(name);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Name, Wait>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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
