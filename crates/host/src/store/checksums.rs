//! The content and the mode of all that a revision's directory holds.
//!
//! The checksums have a file of their own beside the [`Inventory`]. A revision that Shimwright 0.1
//! staged has no such file at first.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_node_plan::record::{Inventory, format};

use super::inventory::{CHECKSUMS, first_mismatch};
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::node::hashes::Content;
use crate::sys::root::{Root, failed};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checksums {
    pub(crate) entries: BTreeMap<Utf8PathBuf, Content>,
}

impl Checksums {
    /// The checksums of a revision's `directory`. `None` if their file is missing, or cannot be
    /// read.
    pub(crate) fn load(root: &Root, directory: &Utf8Path) -> Option<Self> {
        format::load(root, &directory.join(CHECKSUMS)).ok()?
    }

    pub(crate) fn save(&self, root: &Root, directory: &Utf8Path) -> Result<(), Error> {
        let path = directory.join(CHECKSUMS);
        root.write(&path, &format::text(&path, self)?)
    }
}

/// Reads the checksums of the inventory's paths as they are in `directory` now. What cannot be read
/// is left out.
pub(crate) async fn checksums_of(
    node: &Node,
    directory: &Utf8Path,
    inventory: &Inventory,
) -> Result<Checksums, Error> {
    let top = node.root.local(directory).map_err(failed("read", directory))?;
    let paths: Vec<Utf8PathBuf> = inventory.paths().cloned().collect();
    let hashes = node.hashes.clone();
    let read = move || {
        hashes.expire();
        let mut entries = BTreeMap::new();
        for path in paths {
            if let Some(content) = hashes.content(&top.join(&path)) {
                entries.insert(path, content);
            }
        }
        entries
    };
    let entries = tokio::task::spawn_blocking(read).await;
    Ok(Checksums { entries: entries.map_err(|cause| failed("read", directory)(cause.into()))? })
}

/// Saves the checksums of what `directory` holds now, as the standard for later checks.
pub(crate) async fn take_checksums(node: &Node, directory: &Utf8Path) -> Result<(), Error> {
    let Some(inventory) = Inventory::load(&node.root, directory) else { return Ok(()) };
    checksums_of(node, directory, &inventory).await?.save(&node.root, directory)
}

/// The first path in `directory` that is not as it was staged.
pub(crate) async fn first_damaged(
    node: &Node,
    directory: &Utf8Path,
    inventory: &Inventory,
) -> Result<Option<Utf8PathBuf>, Error> {
    if let Some(path) = first_mismatch(&node.root, inventory, directory) {
        return Ok(Some(path));
    }
    let Some(staged) = Checksums::load(&node.root, directory) else { return Ok(None) };
    let found = checksums_of(node, directory, inventory).await?;
    let mut entries = staged.entries.iter();
    let changed = entries.find(|(path, content)| found.entries.get(*path) != Some(content));
    Ok(changed.map(|(path, _)| directory.join(path)))
}
