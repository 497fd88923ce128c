//! Applies a batch: prepares each change, commits them together or one by one, and sweeps.

use std::collections::BTreeMap;

use shimwright_api::Proven;
use shimwright_node_plan::Change;

use super::commit::{Committed, commit_batch};
use super::hooks::run_post_uninstall;
use super::prepare::{Prepared, prepare_change, release_staged};
use super::state::Transaction;
use super::verify::prove_after_manual_restart;
use crate::check::proof::runtimes::{Scope, prove_runtimes};
use crate::check::proof::subject::Depth;
use crate::interface::error::Error;
use crate::interface::progress::Progress;
use crate::interface::report::{ChangeResult, Outcome};

/// Makes as many of the changes as can be made, with one restart if all of them work.
pub(crate) async fn apply_changes(
    transaction: &mut Transaction<'_>,
    changes: &[Change],
) -> Vec<ChangeResult> {
    let mut prepared = Vec::new();
    for change in changes {
        prepared.push(prepare_change(transaction, change).await);
    }
    let batch: Vec<&Change> = prepared.iter().flatten().map(|prepared| &prepared.change).collect();
    let mut together = None;
    if batch.len() > 1 {
        match commit_batch(transaction, &batch, Depth::Pod, Scope::Node).await {
            Ok(committed) => together = Some(committed),
            Err(error) => tracing::warn!(%error, "not all at once; trying each by itself"),
        }
    }
    let mut results = Vec::new();
    for (change, prepared) in changes.iter().zip(prepared) {
        let result = match prepared {
            Ok(prepared) => finish(transaction, prepared, together.clone()).await,
            Err(error) => Err(error),
        };
        if let Err(error) = release_staged(transaction, change.name(), result.as_ref().err()) {
            tracing::warn!(%error, "could not let go of what was fetched");
        }
        results.push(result);
    }
    sweep_after(transaction, changes, &mut results).await;
    results.into_iter().map(ChangeResult::of).collect()
}

/// Commits a change, unless its batch was committed `together`, and does what follows a commit.
async fn finish(
    transaction: &mut Transaction<'_>,
    prepared: Prepared,
    together: Option<Committed>,
) -> Result<Outcome, Error> {
    let Prepared { change, action, left_out } = prepared;
    let Committed { restarted, proofs } = match together {
        Some(committed) => committed,
        None => commit_alone(transaction, &change).await?,
    };
    let later = prove_after_manual_restart(transaction, change.name()).await?;
    let proof = later.unwrap_or_else(|| proofs.of(change.name()));
    run_post_uninstall(transaction, change.name()).await?;
    let installed = change.payload().map(Proven::of);
    Ok(Outcome {
        action,
        restarted,
        proven: transaction.node.is_live(),
        proof,
        installed,
        left_out,
    })
}

/// Where the default handler fails, or no Pod starts, it finds out whether the change was at fault.
async fn commit_alone(
    transaction: &mut Transaction<'_>,
    change: &Change,
) -> Result<Committed, Error> {
    let failure = match commit_batch(transaction, &[change], Depth::Pod, Scope::Node).await {
        // No Pod starts while the network is down, and a class's may be the first to run out of time.
        Err(failure @ (Error::DefaultHandler(_) | Error::ProbeNotStarted { .. })) => failure,
        other => return other,
    };
    let Transaction { node, record, .. } = &*transaction;
    match prove_runtimes(node, record, &[change.name()], Depth::Pod, Scope::DefaultHandler).await {
        // A node that was broken before must still be able to get rid of a runtime.
        Err(Error::DefaultHandler(_)) if change.payload().is_none() => {
            commit_batch(transaction, &[change], Depth::Pod, Scope::Classes).await
        }
        Err(Error::DefaultHandler(cause)) => Err(Error::DefaultHandlerWasBroken(cause)),
        Err(undecided) => Err(undecided),
        Ok(_) => Err(failure),
    }
}

/// The next transaction sweeps again, but a removal is not done while its files are there.
async fn sweep_after(
    transaction: &mut Transaction<'_>,
    changes: &[Change],
    results: &mut [Result<Outcome, Error>],
) {
    transaction.control.report(Progress::Sweeping);
    let mut undeleted = BTreeMap::new();
    let mut shared_failure = None;
    match transaction.sweep().await {
        Ok(swept) => undeleted = swept.failures,
        Err(error) => shared_failure = Some(error),
    }
    for (change, result) in changes.iter().zip(results) {
        if change.payload().is_none()
            && result.is_ok()
            && let Some(error) = undeleted.remove(change.name()).or_else(|| shared_failure.take())
        {
            *result = Err(error);
        }
    }
    for error in undeleted.into_values().chain(shared_failure) {
        tracing::warn!(%error, "could not delete unused files");
    }
}
