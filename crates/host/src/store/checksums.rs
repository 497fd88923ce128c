//! The content and the mode of all that a revision's directory holds.
//!
//! The checksums have a file of their own beside the [`Inventory`]. A revision that Shimwright 0.1
//! staged has no such file at first.

use std::collections::BTreeSet;
use std::io;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_node_plan::files::NodeFiles;
use shimwright_node_plan::record::{Inventory, listing};

use super::inventory::{CHECKSUMS, first_mismatch};
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::node::hashes::{Content, KnownHashes};
use crate::sys::root::{Root, failed};

/// How many paths are held in memory at a time.
const BATCH: usize = 1024;

/// The fields that the file has beside its entries.
#[derive(Serialize, Deserialize)]
struct NoOtherFields {}

/// A copy of a revision, which has been built anew from its downloads.
pub(crate) struct FreshCopy {
    pub(crate) directory: Utf8PathBuf,
    /// The paths in it that may have come out differently than the first time.
    pub(crate) unreliable: BTreeSet<Utf8PathBuf>,
}

/// Gives `visit` each checksum of a revision's `directory`. `None` if their file is missing, or
/// cannot be read to its end.
fn scan(
    root: &Root,
    directory: &Utf8Path,
    visit: impl FnMut(Utf8PathBuf, Content),
) -> Option<NoOtherFields> {
    listing::read(root.reader(&directory.join(CHECKSUMS)).ok()?, visit).ok()
}

/// Whether a revision's `directory` has checksums that can be read.
pub(crate) fn has_checksums(root: &Root, directory: &Utf8Path) -> bool {
    scan(root, directory, |_, _| {}).is_some()
}

/// Saves the checksums of what `directory` holds now, if it has an inventory.
pub(crate) async fn take_checksums(node: &Node, directory: &Utf8Path) -> Result<(), Error> {
    if Inventory::load(&node.root, directory).is_none() {
        return Ok(());
    }
    save_checksums(node, directory, None).await
}

/// Reads the inventory's paths in `directory`, and saves their checksums as the standard for later
/// checks. A checksum from `copy` wins. What cannot be read is left out.
pub(crate) async fn save_checksums(
    node: &Node,
    directory: &Utf8Path,
    copy: Option<FreshCopy>,
) -> Result<(), Error> {
    on_blocking_thread(node, directory, move |root, hashes, directory| {
        root.write_with(&directory.join(CHECKSUMS), |output| {
            let mut list = listing::Writer::begin(output)?;
            let mut write_batch = |paths: Vec<Utf8PathBuf>| -> io::Result<()> {
                let contents = read_batch(root, hashes, directory, copy.as_ref(), &paths)?;
                for (path, content) in paths.iter().zip(contents) {
                    if let Some(content) = content {
                        list.push(path, &content)?;
                    }
                }
                Ok(())
            };
            let mut batch = Vec::new();
            let mut written = Ok(());
            let inventory = Inventory::scan(root, directory, |path, _| {
                if written.is_ok() {
                    batch.push(path);
                }
                if batch.len() == BATCH {
                    written = write_batch(std::mem::take(&mut batch));
                }
            });
            written?;
            if inventory.is_none() {
                return Err(io::Error::other("the inventory beside it cannot be read"));
            }
            write_batch(batch)?;
            list.finish(&NoOtherFields {})
        })
    })
    .await
}

fn read_batch(
    root: &Root,
    hashes: &KnownHashes,
    directory: &Utf8Path,
    copy: Option<&FreshCopy>,
    paths: &[Utf8PathBuf],
) -> io::Result<Vec<Option<Content>>> {
    let mut contents = hashes.read(&root.local(directory)?, paths);
    if let Some(copy) = copy {
        let originals = hashes.read(&root.local(&copy.directory)?, paths);
        for (index, original) in originals.into_iter().enumerate() {
            if original.is_some() && !copy.unreliable.contains(&paths[index]) {
                contents[index] = original;
            }
        }
    }
    Ok(contents)
}

/// The first path in `directory` that is not as it was staged.
pub(crate) async fn first_damaged(
    node: &Node,
    directory: &Utf8Path,
) -> Result<Option<Utf8PathBuf>, Error> {
    on_blocking_thread(node, directory, |root, hashes, directory| {
        if let Some(path) = first_mismatch(root, directory) {
            return Ok(Some(path));
        }
        let top = root.local(directory).map_err(failed("read", directory))?;
        let mut paths = Vec::new();
        let mut staged = Vec::new();
        let mut changed = None;
        let checksums = scan(root, directory, |path, content| {
            if changed.is_none() {
                paths.push(path);
                staged.push(content);
            }
            if paths.len() == BATCH {
                changed = hashes.first_changed(&top, &paths, &staged);
                paths.clear();
                staged.clear();
            }
        });
        if checksums.is_none() {
            return Ok(None);
        }
        let changed = changed.or_else(|| hashes.first_changed(&top, &paths, &staged));
        Ok(changed.map(|path| directory.join(path)))
    })
    .await
}

/// Runs `work`, which may read every file in `directory`, off the caller's runtime.
async fn on_blocking_thread<T: Send + 'static>(
    node: &Node,
    directory: &Utf8Path,
    work: impl FnOnce(&Root, &KnownHashes, &Utf8Path) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let root = node.root.clone();
    let hashes = node.hashes.clone();
    let owned = directory.to_owned();
    let run = move || {
        hashes.expire();
        work(&root, &hashes, &owned)
    };
    tokio::task::spawn_blocking(run)
        .await
        .map_err(|cause| failed("read", directory)(cause.into()))?
}

#[cfg(test)]
mod tests {
    use shimwright_node_plan::record::Origin;

    use super::*;
    use crate::interface::settings::Settings;
    use crate::store::inventory::take_inventory;

    #[tokio::test]
    async fn damage_is_found_in_a_full_batch_and_in_the_last() {
        let scratch = tempfile::tempdir().unwrap();
        let node = Node::open(Settings::new(scratch.path())).unwrap();
        let directory = Utf8Path::new("/revision");
        let write = |number: usize, text: &str| {
            std::fs::write(scratch.path().join(format!("revision/{number:04}")), text).unwrap();
        };
        node.root.create_directory(directory).unwrap();
        (0..=BATCH).for_each(|number| write(number, "old"));
        take_inventory(&node.root, directory, Origin::default()).unwrap();
        save_checksums(&node, directory, None).await.unwrap();
        for number in [0, BATCH - 1, BATCH] {
            assert_eq!(first_damaged(&node, directory).await.unwrap(), None);
            write(number, "new");
            let damaged = first_damaged(&node, directory).await.unwrap();
            assert_eq!(damaged, Some(directory.join(format!("{number:04}"))));
            write(number, "old");
        }
    }
}
