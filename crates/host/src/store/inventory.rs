//! Lists what a revision's directory holds, and compares a directory with such a list.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_node_plan::paths::INVENTORY;
use shimwright_node_plan::record::{Entry, Inventory, Origin, format};

use crate::interface::error::Error;
use crate::sys::root::{Root, failed};

/// The file of checksums, which is beside the inventory in a revision's directory.
pub(super) const CHECKSUMS: &str = ".shimwright-checksums.json";

fn entry_of(found: &Metadata) -> Entry {
    match found.file_type() {
        kind if kind.is_dir() => Entry::Folder,
        kind if kind.is_symlink() => Entry::Link,
        _ if found.mode() & 0o100 == 0 => Entry::Data(found.len()),
        _ => Entry::Program(found.len()),
    }
}

/// Lists a directory, and saves the list in it.
pub(crate) fn take_inventory(
    root: &Root,
    directory: &Utf8Path,
    origin: Origin,
) -> Result<Inventory, Error> {
    let top = root.local(directory).map_err(failed("list", directory))?;
    let mut inventory = Inventory { origin, ..Inventory::default() };
    let mut folders = vec![Utf8PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in top.join(&folder).read_dir().map_err(failed("list", directory))? {
            let entry = entry.map_err(failed("list", directory))?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            let kind = entry_of(&entry.metadata().map_err(failed("list", directory))?);
            if kind == Entry::Folder {
                folders.push(folder.join(&name));
            }
            inventory.entries.insert(folder.join(name), kind);
        }
    }
    // An artifact may hold files of these names, which are ours alone.
    for own in [INVENTORY, CHECKSUMS] {
        inventory.entries.retain(|entry, _| !entry.starts_with(own));
        root.remove(&directory.join(own))?;
    }
    let path = directory.join(INVENTORY);
    root.write(&path, &format::text(&path, &inventory)?)?;
    Ok(inventory)
}

/// The first path in `directory` that is missing, or of another kind or size than it was.
pub(super) fn first_mismatch(
    root: &Root,
    inventory: &Inventory,
    directory: &Utf8Path,
) -> Option<Utf8PathBuf> {
    let Ok(top) = root.local(directory) else { return Some(directory.to_owned()) };
    let found = |path: &Utf8Path| top.join(path).symlink_metadata().ok().as_ref().map(entry_of);
    let mismatch =
        inventory.entries.iter().find(|(path, entry)| found(path).as_ref() != Some(entry));
    mismatch.map(|(path, _)| directory.join(path))
}
