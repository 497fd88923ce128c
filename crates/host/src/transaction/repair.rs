//! Puts a runtime back exactly as the node has recorded it.

use std::os::unix::fs::MetadataExt;

use shimwright_api::{HandlerProof, Name, Payload, Proven};
use shimwright_node_plan::Change;

use super::commit::commit_batch;
use super::eligibility::ensure_still_eligible;
use super::state::Transaction;
use super::verify::prove_after_manual_restart;
use crate::check::proof::runtimes::Scope;
use crate::check::proof::subject::Depth;
use crate::execute::sweep::Swept;
use crate::interface::error::Error;
use crate::interface::report::Served;
use crate::interface::settings::Restart;
use crate::observe::facts::needs_restart;
use crate::stage::revision::stage_revision;
use crate::store::attempts::Attempts;

pub(crate) async fn repair_runtime(
    transaction: &mut Transaction<'_>,
    name: &Name,
    restart: Restart,
) -> Result<Option<Served>, Error> {
    let Some(payload) = transaction.record.runtimes.get(name).cloned() else { return Ok(None) };
    let result = put_back(transaction, name, &payload, restart).await;
    if let Err(error) = transaction.sweep().await.and_then(Swept::into_result) {
        tracing::warn!(%error, "could not delete unused files");
    }
    Ok(Some(Served { proven: Proven::of(&payload), proof: result? }))
}

async fn put_back(
    transaction: &mut Transaction<'_>,
    name: &Name,
    payload: &Payload,
    restart: Restart,
) -> Result<Vec<HandlerProof>, Error> {
    let node = transaction.node;
    let keep = Change::Install(name.clone(), payload.clone());
    ensure_still_eligible(transaction, name, payload).await?;
    transaction.find_daemon(&[&keep]).await?;
    Attempts::ensure_room(&node.root, &keep)?;
    let directory = node.place(&transaction.record, name, payload)?.own_directory();
    let inode = || node.root.metadata(&directory).map(|found| found.ino());
    let staged_before = inode();
    stage_revision(node, &mut transaction.record, name, payload, transaction.daemon.as_ref())
        .await?;
    let plan = transaction.plan(&[&keep])?;
    if restart == Restart::Forbidden && needs_restart(node, &plan).await? {
        return Err(Error::RepairNeedsRestart);
    }
    // Files that were staged anew have not been seen to work yet.
    let depth = if inode() == staged_before { Depth::Listed } else { Depth::Container };
    let committed = commit_batch(transaction, &[&keep], depth, Scope::Node).await?;
    let later = prove_after_manual_restart(transaction, name).await?;
    Ok(later.unwrap_or_else(|| committed.proofs.of(name)))
}
