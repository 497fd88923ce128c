//! Lists what a revision's directory holds, and compares a directory with such a list.

use std::fs::Metadata;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_node_plan::paths::INVENTORY;
use shimwright_node_plan::record::{Entry, Inventory, Origin, listing};

use crate::interface::error::Error;
use crate::sys::root::{Root, draft, failed};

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
) -> Result<(), Error> {
    // An artifact may hold files of these names, which are ours alone.
    for own in [INVENTORY, CHECKSUMS].map(|name| directory.join(name)) {
        root.remove(&draft(&own))?;
        root.remove(&own)?;
    }
    let top = root.local(directory).map_err(failed("list", directory))?;
    root.write_with(&directory.join(INVENTORY), |output| {
        let mut list = listing::Writer::begin(output)?;
        list_folder(&top, "".into(), &mut list)?;
        list.finish(&Inventory { origin })
    })
}

/// Lists all that is under `folder`, which is relative to `top`, in the order of the paths.
fn list_folder(
    top: &Path,
    folder: &Utf8Path,
    list: &mut listing::Writer<impl Write>,
) -> io::Result<()> {
    let mut entries = Vec::new();
    for entry in top.join(folder).read_dir()? {
        let entry = entry?;
        let Ok(name) = entry.file_name().into_string() else { continue };
        entries.push((name.into_boxed_str(), entry_of(&entry.metadata()?)));
    }
    entries.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
    let being_written = draft(INVENTORY.into());
    for (name, entry) in entries {
        let path = folder.join(&*name);
        if path == being_written {
            continue;
        }
        list.push(&path, &entry)?;
        if entry == Entry::Folder {
            list_folder(top, &path, list)?;
        }
    }
    Ok(())
}

/// The first path in `directory` that is missing, or of another kind or size than it was. That is
/// the directory itself if its inventory cannot be read.
pub(super) fn first_mismatch(root: &Root, directory: &Utf8Path) -> Option<Utf8PathBuf> {
    let Ok(top) = root.local(directory) else { return Some(directory.to_owned()) };
    let found = |path: &Utf8Path| top.join(path).symlink_metadata().ok().as_ref().map(entry_of);
    let mut mismatch = None;
    let inventory = Inventory::scan(root, directory, |path, entry| {
        if mismatch.is_none() && found(&path) != Some(entry) {
            mismatch = Some(directory.join(path));
        }
    });
    if inventory.is_some() { mismatch } else { Some(directory.to_owned()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inventory_lists_each_path_in_order_and_none_of_our_own_files() {
        let scratch = tempfile::tempdir().unwrap();
        std::fs::create_dir(scratch.path().join("a")).unwrap();
        for file in ["b", "a.txt", "a/\"z\"", INVENTORY, CHECKSUMS] {
            std::fs::write(scratch.path().join(file), "x").unwrap();
        }
        let root = Root::open(scratch.path()).unwrap();
        take_inventory(&root, "/".into(), Origin::default()).unwrap();
        let mut paths = Vec::new();
        Inventory::scan(&root, "/".into(), |path, _| paths.push(path.into_string())).unwrap();
        assert_eq!(paths, ["a", "a/\"z\"", "a.txt", "b"]);
        assert_eq!(first_mismatch(&root, "/".into()), None);
    }
}
