//! Puts a runtime back exactly as the node has recorded it.

use std::os::unix::fs::MetadataExt;

use shimwright_api::{Name, Payload, Proven};
use shimwright_node_plan::Change;
use shimwright_node_plan::proof::{Depth, Scope};

use super::commit::commit_batch;
use super::eligibility::ensure_still_eligible;
use super::room::stage_making_room;
use super::state::Transaction;
use super::verify::prove_after_manual_restart;
use super::waiting::MaybeBlocked;
use crate::check::network::ensure_repair_may_unload;
use crate::execute::lazy_images::remove_images_stranded_at_boot;
use crate::execute::sweep::Swept;
use crate::interface::error::Error;
use crate::interface::report::{Repair, Served};
use crate::interface::settings::Restart;
use crate::observe::facts::is_restart_needed;
use crate::store::attempts::Attempts;

pub(crate) async fn repair_runtime(
    transaction: &mut Transaction<'_>,
    name: &Name,
    restart: Restart,
) -> Result<Repair, Error> {
    let Some(payload) = transaction.record.runtimes.get(name).cloned() else {
        return Ok(Repair::NotRecorded);
    };
    let result = put_back(transaction, name, &payload, restart).await;
    if let Err(error) = transaction.sweep().await.and_then(Swept::into_result) {
        tracing::warn!(%error, "could not delete unused files");
    }
    result
}

async fn put_back(
    transaction: &mut Transaction<'_>,
    name: &Name,
    payload: &Payload,
    restart: Restart,
) -> Result<Repair, Error> {
    let node = transaction.node;
    node.transcript
        .note(name, format!("putting back what is missing of revision {}", payload.revision()));
    let keep = Change::Install(name.clone(), payload.clone());
    ensure_still_eligible(transaction, name, payload).await?;
    transaction.find_daemon(&[&keep]).await?;
    Attempts::ensure_room(&node.root, &keep)?;
    let directory = node.place(&transaction.record, name, payload)?.own_directory();
    let inode = || node.root.metadata(&directory).map(|found| found.ino());
    let staged_before = inode();
    stage_making_room(transaction, name, payload).await?;
    let plan = transaction.plan(&[&keep])?;
    ensure_repair_may_unload(&node.root, &keep, &plan.steps)?;
    if restart == Restart::Forbidden && is_restart_needed(node, &plan).await? {
        return Err(Error::RepairNeedsRestart);
    }
    // Files that were staged anew have not been seen to work yet.
    let depth = if inode() == staged_before { Depth::Listed } else { Depth::Container };
    let committed = match commit_batch(transaction, &[&keep], depth, Scope::Node).await? {
        MaybeBlocked::Done(committed) => committed,
        MaybeBlocked::Blocked(blocker) => return Ok(Repair::Blocked(blocker)),
    };
    let later = match prove_after_manual_restart(transaction, name).await? {
        MaybeBlocked::Done(later) => later,
        MaybeBlocked::Blocked(blocker) => return Ok(Repair::Blocked(blocker)),
    };
    remove_images_stranded_at_boot(node, &transaction.record, name).await;
    let proof = later.unwrap_or_else(|| committed.proofs.of(name));
    Ok(Repair::InPlace(Served { proven: Proven::of(payload), proof }))
}
