//! Deletes the files that the record has no more use for.

use std::collections::BTreeMap;

use shimwright_api::Name;
use shimwright_node_plan::garbage::{Keep, entries_to_keep};
use shimwright_node_plan::paths::{JOURNAL, RECORD};
use shimwright_node_plan::record::Record;

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::node::mode::Mode;
use crate::observe::usage::revisions::release_retired;
use crate::stage::cache::delete_orphaned_downloads;
use crate::store::record::save_record;
use crate::sys::root::{Root, draft};

/// What a sweep has left.
#[derive(Default)]
pub(crate) struct Swept {
    /// The runtimes whose unused files could not all be deleted.
    pub(crate) failures: BTreeMap<Name, Error>,
    /// Whether work is left for the next sweep, such as files that may be in use.
    pub(crate) is_incomplete: bool,
}

impl Swept {
    pub(crate) fn into_result(self) -> Result<(), Error> {
        self.failures.into_values().next().map_or(Ok(()), Err)
    }
}

/// Deletes the unused files, whatever left them there, and saves the record. An error is about the
/// files that all runtimes share.
pub(crate) async fn sweep_unused(node: &Node, record: &mut Record) -> Result<Swept, Error> {
    let root = &node.root;
    // While pods cannot be listed, every replaced revision counts as in use.
    let is_incomplete = node.mode == Mode::Offline || release_retired(node, record).await.is_err();
    let mut failures = BTreeMap::new();
    for name in Vec::from_iter(record.directories.keys().cloned()) {
        if let Err(error) = sweep_directory(root, record, &name) {
            failures.insert(name, error);
        }
    }
    delete_orphaned_downloads(node, record);
    for path in record.tools.iter().map(AsRef::as_ref).chain([RECORD.into(), JOURNAL.into()]) {
        root.remove(&draft(path))?;
    }
    if record.runtimes.is_empty() {
        std::mem::take(&mut record.tools).iter().rev().try_for_each(|tool| root.remove(tool))?;
    }
    let deepest_first = record.created.iter().rev();
    record.created =
        deepest_first.filter(|folder| !root.remove_if_empty(folder)).cloned().collect();
    // A folder that holds only other people's files by now is theirs.
    if record.runtimes.is_empty() && record.directories.is_empty() {
        record.created.clear();
    }
    save_record(root, record)?;
    Ok(Swept { failures, is_incomplete })
}

fn sweep_directory(root: &Root, record: &mut Record, name: &Name) -> Result<(), Error> {
    let Some(path) = record.directories.get(name).map(|directory| directory.path.clone()) else {
        return Ok(());
    };
    match entries_to_keep(record, name) {
        Keep::Only(kept) => {
            let mut unused = root.names(&path)?.into_iter().filter(|entry| !kept.contains(entry));
            unused.try_for_each(|entry| root.remove(&path.join(entry)))
        }
        Keep::Nothing => {
            root.remove(&path)?;
            record.directories.remove(name);
            Ok(())
        }
    }
}
