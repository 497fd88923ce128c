//! Counts the restarts that an installer did not live to see the end of.
//!
//! If each restart kills the installer, each new one would otherwise restart the daemon again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shimwright_api::{Name, Payload, Revision};

use crate::root::Root;
use crate::{Change, Error, record};

/// In memory, so that it is no trace on a node that is otherwise as it was.
const FILE: &str = "/run/shimwright-attempts.json";
const LIMIT: u32 = 3;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Attempts {
    runtimes: BTreeMap<Name, (Option<Revision>, u32)>,
}

impl Attempts {
    fn count(&self, change: &Change) -> u32 {
        let revision = change.payload().map(Payload::revision);
        self.runtimes.get(change.name()).filter(|it| it.0 == revision).map_or(0, |it| it.1)
    }

    fn load(root: &Root) -> Self {
        record::load(root, FILE.into()).ok().flatten().unwrap_or_default()
    }

    fn save(&self, root: &Root) -> Result<(), Error> {
        if self.runtimes.is_empty() {
            return root.remove(FILE.into());
        }
        root.write(FILE.into(), &record::text(FILE.into(), self)?)
    }

    /// Fails once at the limit. Whoever asks again after that has seen the error.
    pub(crate) fn ensure_room(root: &Root, change: &Change) -> Result<(), Error> {
        if Self::load(root).count(change) < LIMIT {
            return Ok(());
        }
        Self::end(root, &[change]);
        Err(Error::Interrupted(LIMIT))
    }

    pub(crate) fn begin(root: &Root, changes: &[&Change]) -> Result<(), Error> {
        let mut attempts = Self::load(root);
        for change in changes {
            let entry = (change.payload().map(Payload::revision), attempts.count(change) + 1);
            attempts.runtimes.insert(change.name().clone(), entry);
        }
        attempts.save(root)
    }

    pub(crate) fn end(root: &Root, changes: &[&Change]) {
        let mut attempts = Self::load(root);
        attempts.runtimes.retain(|name, _| changes.iter().all(|it| it.name() != name));
        if let Err(error) = attempts.save(root) {
            tracing::warn!(%error, "cannot reset the count of attempts");
        }
    }
}
