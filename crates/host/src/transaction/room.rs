//! Makes room on a full disk, by giving up the revisions that stay only as a way back.

use camino::Utf8Path;
use shimwright_api::{Name, Payload};
use shimwright_artifact::Shortfall;
use shimwright_node_plan::disk::Space;
use shimwright_node_plan::record::Record;
use shimwright_node_plan::way_back::{Spare, spares, to_give_up};

use super::state::Transaction;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::disk::reserve::share_a_disk;
use crate::stage::revision::stage_revision;

/// Whether more space is free than before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    Made,
    NotMade,
}

/// Stages a revision, and makes room for it if it does not fit.
pub(super) async fn stage_making_room(
    transaction: &mut Transaction<'_>,
    name: &Name,
    payload: &Payload,
) -> Result<(), Error> {
    let node = transaction.node;
    loop {
        let daemon = transaction.daemon.as_ref();
        let staged = stage_revision(node, &mut transaction.record, name, payload, daemon).await;
        let Err(error) = staged else {
            transaction.staged.insert(name.clone());
            return Ok(());
        };
        let Some(shortfall) = Shortfall::behind(&error) else { return Err(error) };
        if make_room(transaction, name, &shortfall)? == Room::NotMade {
            return Err(error);
        }
    }
}

/// The spare revisions on the disk that is full.
pub(crate) fn spares_on_disk(node: &Node, record: &Record, shortfall: &Shortfall) -> Vec<Spare> {
    let Some(full) = Utf8Path::from_path(&shortfall.folder) else { return Vec::new() };
    let mut found = spares(record, &node.root);
    found.retain(|spare| share_a_disk(node, &spare.path, full));
    found
}

/// Deletes spare revisions, if that frees what the runtime `asker` is short of.
pub(crate) fn make_room(
    transaction: &mut Transaction<'_>,
    asker: &Name,
    shortfall: &Shortfall,
) -> Result<Room, Error> {
    let node = transaction.node;
    // After a failed undo, the node may still run from files that the record has let go.
    if node.has_unconfirmed_change() {
        return Ok(Room::NotMade);
    }
    let mut candidates = spares_on_disk(node, &transaction.record, shortfall);
    // A change of this batch that has its files already may be going back to its spare.
    candidates.retain(|spare| !transaction.staged.contains(&spare.name));
    let missing = Space { bytes: shortfall.missing.bytes, inodes: shortfall.missing.inodes };
    let mut room = Room::NotMade;
    for Spare { name, path, .. } in to_give_up(candidates, asker, missing) {
        tracing::warn!(
            runtime = name.as_str(),
            "deleting {path} to make room for {asker}, so going back to it will need a download"
        );
        if let Some(directory) = transaction.record.directories.get_mut(&name) {
            directory.previous = None;
        }
        // The files go first, since the disk may be too full for the record.
        node.root.remove(&path)?;
        transaction.save()?;
        room = Room::Made;
    }
    Ok(room)
}
