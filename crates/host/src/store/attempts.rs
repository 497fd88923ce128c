//! Keeps on the node the counts of the tries during which the installer died.

use shimwright_node_plan::Change;
use shimwright_node_plan::attempts::AttemptCounts;
use shimwright_node_plan::record::format;

use crate::interface::error::Error;
use crate::sys::root::Root;

/// One kind of try: where it is counted, and how many may be interrupted in a row.
pub(crate) struct Attempts {
    file: &'static str,
    limit: u32,
}

impl Attempts {
    /// Restarts of the daemon. They are counted under `/run`, to leave no trace on the disk of a
    /// node that is otherwise as it was.
    pub(crate) const RESTARTS: Self = Self { file: "/run/shimwright-attempts.json", limit: 3 };
    /// Loads of kernel modules. They are counted on disk, to outlast a kernel panic.
    pub(crate) const LOADS: Self = Self { file: "/var/lib/shimwright/loads.json", limit: 2 };
    const ALL: [Self; 2] = [Self::RESTARTS, Self::LOADS];

    fn load(&self, root: &Root) -> AttemptCounts {
        format::load(root, self.file.into()).ok().flatten().unwrap_or_default()
    }

    fn save(&self, root: &Root, counts: &AttemptCounts) -> Result<(), Error> {
        if counts.is_empty() {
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
        counts.begin(changes);
        self.save(root, &counts)
    }

    /// Resets the counts of every kind, since the installer has lived through the try.
    pub(crate) fn end(root: &Root, changes: &[&Change]) {
        for kind in Self::ALL {
            let mut counts = kind.load(root);
            counts.end(changes);
            if let Err(error) = kind.save(root, &counts) {
                tracing::warn!(%error, "cannot reset the count of attempts");
            }
        }
    }
}
