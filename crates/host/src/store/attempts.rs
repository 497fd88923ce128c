//! Counts the tries of a change during which the installer died.
//!
//! If a restart kills the installer, or a module crashes the kernel, each new installer would
//! otherwise try the same change again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shimwright_api::{Name, Payload, Revision};
use shimwright_node_plan::Change;
use shimwright_node_plan::record::format;

use crate::interface::error::Error;
use crate::sys::root::Root;

/// One kind of try: where it is counted, and how many may be interrupted in a row.
pub(crate) struct Attempts {
    file: &'static str,
    limit: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct Counts {
    /// The revision that was tried (`None` for a removal), and how often. It is stored as a pair.
    runtimes: BTreeMap<Name, (Option<Revision>, u32)>,
}

impl Counts {
    fn of(&self, change: &Change) -> u32 {
        let revision = change.payload().map(Payload::revision);
        match self.runtimes.get(change.name()) {
            Some((tried, count)) if *tried == revision => *count,
            _ => 0,
        }
    }
}

impl Attempts {
    /// Restarts of the daemon. They are counted under `/run`, to leave no trace on the disk of a
    /// node that is otherwise as it was.
    pub(crate) const RESTARTS: Self = Self { file: "/run/shimwright-attempts.json", limit: 3 };
    /// Loads of kernel modules. They are counted on disk, to outlast a kernel panic.
    pub(crate) const LOADS: Self = Self { file: "/var/lib/shimwright/loads.json", limit: 2 };
    const ALL: [Self; 2] = [Self::RESTARTS, Self::LOADS];

    fn load(&self, root: &Root) -> Counts {
        format::load(root, self.file.into()).ok().flatten().unwrap_or_default()
    }

    fn save(&self, root: &Root, counts: &Counts) -> Result<(), Error> {
        if counts.runtimes.is_empty() {
            return root.remove(self.file.into());
        }
        root.write(self.file.into(), &format::text(self.file.into(), counts)?)
    }

    /// Fails if any kind of try is at its limit, and then resets the counts: whoever asks again has
    /// seen the error, and wants a retry.
    pub(crate) fn ensure_room(root: &Root, change: &Change) -> Result<(), Error> {
        let room = Self::ALL.iter().try_for_each(|kind| kind.ensure_unspent(root, change));
        room.inspect_err(|_| Self::end(root, &[change]))
    }

    /// Fails if this kind of try is at its limit, and leaves the count as it is.
    pub(crate) fn ensure_unspent(&self, root: &Root, change: &Change) -> Result<(), Error> {
        if self.load(root).of(change) < self.limit {
            Ok(())
        } else {
            Err(Error::Interrupted(self.limit))
        }
    }

    /// Counts a try before it starts, so that the count stands if the installer dies.
    pub(crate) fn begin(&self, root: &Root, changes: &[&Change]) -> Result<(), Error> {
        let mut counts = self.load(root);
        for change in changes {
            let entry = (change.payload().map(Payload::revision), counts.of(change) + 1);
            counts.runtimes.insert(change.name().clone(), entry);
        }
        self.save(root, &counts)
    }

    /// Resets the counts of every kind, since the installer has lived through the try.
    pub(crate) fn end(root: &Root, changes: &[&Change]) {
        for kind in Self::ALL {
            let mut counts = kind.load(root);
            counts.runtimes.retain(|name, _| changes.iter().all(|change| change.name() != name));
            if let Err(error) = kind.save(root, &counts) {
                tracing::warn!(%error, "cannot reset the count of attempts");
            }
        }
    }
}
