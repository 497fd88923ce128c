//! Decides which earlier revision a node keeps to go back to, and when a full disk takes it.

use std::cmp::Reverse;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Name, Payload};

use crate::disk::Space;
use crate::files::NodeFiles;
use crate::garbage::{Keep, entries_to_keep};
use crate::needs::files_of;
use crate::record::{Entry, Inventory, Record};

/// Makes `replaced` the revision to go back to, if `record` now has another one installed under
/// `name`. A runtime that is no longer installed keeps none.
pub fn note_replaced(record: &mut Record, name: &Name, replaced: Option<&Payload>) {
    let Some(directory) = record.directories.get_mut(name) else { return };
    match (record.runtimes.get(name), replaced) {
        (None, _) => directory.previous = None,
        (Some(installed), Some(replaced)) if !is_same_revision(installed, replaced) => {
            directory.previous = files_of(replaced);
        }
        (Some(_), _) => {}
    }
}

/// Compares by the files first, since a salvaged payload has the files of a revision and not its hash.
fn is_same_revision(one: &Payload, other: &Payload) -> bool {
    match (files_of(one), files_of(other)) {
        (None, None) => one.revision() == other.revision(),
        (files, other_files) => files == other_files,
    }
}

/// A revision whose files stay only as a way back.
#[derive(Debug, Clone, PartialEq)]
pub struct Spare {
    /// The runtime.
    pub name: Name,
    /// The revision's directory.
    pub path: Utf8PathBuf,
    /// What the revision's files take, by their inventory.
    pub size: Space,
}

/// Each runtime's previous revision, unless something else keeps that too, such as a pod.
pub fn spares(record: &Record, files: &dyn NodeFiles) -> Vec<Spare> {
    let mut without = record.clone();
    for directory in without.directories.values_mut() {
        directory.previous = None;
    }
    let mut spares = Vec::new();
    for (name, directory) in &record.directories {
        let Some(previous) = &directory.previous else { continue };
        if let Keep::Only(kept) = entries_to_keep(&without, name)
            && kept.contains(previous.as_str())
        {
            continue;
        }
        let path = directory.path.join(previous.as_str());
        let size = size_of_files(files, &path).unwrap_or_default();
        spares.push(Spare { name: name.clone(), path, size });
    }
    spares
}

fn size_of_files(files: &dyn NodeFiles, revision: &Utf8Path) -> Option<Space> {
    let mut size = Space::default();
    Inventory::scan(files, revision, |_, entry| {
        size.inodes += 1;
        if let Entry::Data(bytes) | Entry::Program(bytes) = entry {
            size.bytes = size.bytes.saturating_add(bytes);
        }
    })?;
    Some(size)
}

/// The `spares` to delete, so that the runtime `asker` gets the space that is `missing`.
///
/// The asker's own goes first, since its change would replace that one anyway, and then the largest.
/// None goes if all of them together would not be enough.
pub fn to_give_up(mut spares: Vec<Spare>, asker: &Name, mut missing: Space) -> Vec<Spare> {
    spares.sort_by_key(|spare| (spare.name != *asker, Reverse(spare.size.bytes)));
    let mut chosen = Vec::new();
    for spare in spares {
        missing.bytes = missing.bytes.saturating_sub(spare.size.bytes);
        missing.inodes = missing.inodes.saturating_sub(spare.size.inodes);
        chosen.push(spare);
        if missing.bytes == 0 && missing.inodes == 0 {
            return chosen;
        }
    }
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The runtimes that give way to `b`, of three whose spares have 30, 10 and 50 bytes.
    fn given_up(bytes: u64) -> String {
        let spares = [("a", 30), ("b", 10), ("c", 50)].map(|(name, bytes)| Spare {
            name: name.parse().unwrap(),
            path: name.into(),
            size: Space { bytes, inodes: 1 },
        });
        let chosen = to_give_up(spares.into(), &"b".parse().unwrap(), Space { bytes, inodes: 0 });
        chosen.iter().map(|spare| spare.name.as_str()).collect()
    }

    #[test]
    fn the_askers_own_revision_goes_first_and_no_more_go_than_are_needed() {
        assert_eq!([10, 11, 90].map(given_up), ["b", "bc", "bca"]);
    }

    #[test]
    fn a_download_that_cannot_fit_anyway_takes_no_way_back() {
        assert_eq!(given_up(91), "");
    }
}
