//! Counts the tries that an installer did not live to see the end of.
//!
//! If a restart kills the installer, or a module the kernel, each new installer would try it again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shimwright_api::{Name, Payload, Revision};

use crate::root::Root;
use crate::{Change, Error, record};

/// One kind of try.
pub(crate) struct Attempts {
    file: &'static str,
    limit: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct Counts {
    runtimes: BTreeMap<Name, (Option<Revision>, u32)>,
}

impl Counts {
    fn of(&self, change: &Change) -> u32 {
        let revision = change.payload().map(Payload::revision);
        self.runtimes.get(change.name()).filter(|it| it.0 == revision).map_or(0, |it| it.1)
    }
}

impl Attempts {
    /// In memory, so that it is no trace on a node that is otherwise as it was.
    pub(crate) const RESTARTS: Self = Self { file: "/run/shimwright-attempts.json", limit: 3 };
    /// On disk, to outlast a panic.
    pub(crate) const LOADS: Self = Self { file: "/var/lib/shimwright/loads.json", limit: 2 };
    const ALL: [Self; 2] = [Self::RESTARTS, Self::LOADS];

    fn load(&self, root: &Root) -> Counts {
        record::load(root, self.file.into()).ok().flatten().unwrap_or_default()
    }

    fn save(&self, root: &Root, counts: &Counts) -> Result<(), Error> {
        if counts.runtimes.is_empty() {
            return root.remove(self.file.into());
        }
        root.write(self.file.into(), &record::text(self.file.into(), counts)?)
    }

    /// Fails once at the limit. Whoever asks again after that has seen the error.
    pub(crate) fn ensure_room(root: &Root, change: &Change) -> Result<(), Error> {
        let room = Self::ALL.iter().try_for_each(|it| it.ensure_unspent(root, change));
        room.inspect_err(|_| Self::end(root, &[change]))
    }

    pub(crate) fn ensure_unspent(&self, root: &Root, change: &Change) -> Result<(), Error> {
        if self.load(root).of(change) < self.limit {
            Ok(())
        } else {
            Err(Error::Interrupted(self.limit))
        }
    }

    pub(crate) fn begin(&self, root: &Root, changes: &[&Change]) -> Result<(), Error> {
        let mut counts = self.load(root);
        for change in changes {
            let entry = (change.payload().map(Payload::revision), counts.of(change) + 1);
            counts.runtimes.insert(change.name().clone(), entry);
        }
        self.save(root, &counts)
    }

    pub(crate) fn end(root: &Root, changes: &[&Change]) {
        for kind in Self::ALL {
            let mut counts = kind.load(root);
            counts.runtimes.retain(|name, _| changes.iter().all(|it| it.name() != name));
            if let Err(error) = kind.save(root, &counts) {
                tracing::warn!(%error, "cannot reset the count of attempts");
            }
        }
    }
}
