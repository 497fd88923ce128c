//! Applies a batch: prepares each change, commits them together or one by one, and sweeps.

use std::collections::{BTreeMap, BTreeSet};

use shimwright_api::{Name, Proven};
use shimwright_node_plan::Change;
use shimwright_node_plan::proof::{Depth, Scope};

use super::commit::{Committed, commit_batch};
use super::defaults::{restore_defaults, take_services_back};
use super::hooks::{clean_up_after_undo, run_post_uninstall};
use super::prepare::{Prepared, Retain, prepare_change, release_staged};
use super::state::Transaction;
use super::verify::prove_after_manual_restart;
use super::waiting::MaybeBlocked;
use crate::check::proof::runtimes::prove_runtimes;
use crate::execute::layers::restore_layers;
use crate::interface::error::Error;
use crate::interface::progress::Progress;
use crate::interface::report::{ChangeResult, Outcome};

/// Makes as many of the changes as can be made, with one restart if all of them work. A default that
/// follows its services takes one more.
pub(crate) async fn apply_changes(
    transaction: &mut Transaction<'_>,
    changes: &[Change],
) -> Vec<ChangeResult> {
    let mut prepared = Vec::new();
    for change in changes {
        prepared.push(prepare_change(transaction, change).await);
    }
    let ready = prepared.iter().filter_map(|prepared| match prepared {
        Ok(MaybeBlocked::Done(prepared)) => Some(prepared.first_commit()),
        Ok(MaybeBlocked::Blocked(_)) | Err(_) => None,
    });
    let together = commit_together(transaction, &Vec::from_iter(ready)).await;
    let mut results = Vec::new();
    let mut arrivals = Vec::new();
    for (change, prepared) in changes.iter().zip(prepared) {
        arrivals.push(match &prepared {
            Ok(MaybeBlocked::Done(prepared)) => prepared.snapshotters.clone(),
            Ok(MaybeBlocked::Blocked(_)) | Err(_) => BTreeSet::new(),
        });
        let result = match prepared {
            Ok(MaybeBlocked::Done(prepared)) => finish(transaction, prepared, together.clone())
                .await
                .unwrap_or_else(ChangeResult::Failed),
            Ok(MaybeBlocked::Blocked(blocker)) => ChangeResult::Blocked(blocker),
            Err(error) => ChangeResult::Failed(error),
        };
        if matches!(result, ChangeResult::Failed(_)) && change.payload().is_some() {
            restore_defaults(transaction, change.name()).await;
            clean_up_after_undo(transaction, change.name()).await;
        }
        let blocker =
            if let ChangeResult::Blocked(blocker) = &result { Some(blocker) } else { None };
        transaction.node.restart_waits.note(change.name(), blocker);
        let retain = match &result {
            ChangeResult::Done(_) => Retain::Nothing,
            ChangeResult::Blocked(_) => Retain::StagedFiles,
            ChangeResult::Failed(error) => Retain::after_failure(error),
        };
        if let Err(error) = release_staged(transaction, change.name(), retain) {
            tracing::warn!(%error, "could not let go of what was fetched");
        }
        results.push(result);
    }
    restore_layers_after(transaction, changes, arrivals, &mut results).await;
    sweep_after(transaction, changes, &mut results).await;
    results
}

/// Commits several changes with one restart. `None` if each must be committed by itself.
async fn commit_together(
    transaction: &mut Transaction<'_>,
    batch: &[&Change],
) -> Option<Committed> {
    if batch.len() < 2 {
        return None;
    }
    let why = match commit_batch(transaction, batch, Depth::Pod, Scope::Node).await {
        Ok(MaybeBlocked::Done(committed)) => return Some(committed),
        Ok(MaybeBlocked::Blocked(blocker)) => blocker.to_string(),
        Err(error) => error.to_string(),
    };
    tracing::warn!(error = %why, "not all at once; trying each by itself");
    None
}

/// Commits a change, unless its batch was committed `together`, and does what follows a commit.
async fn finish(
    transaction: &mut Transaction<'_>,
    prepared: Prepared,
    together: Option<Committed>,
) -> Result<ChangeResult, Error> {
    let mut committed = match together {
        Some(committed) => committed,
        None => match commit_alone(transaction, prepared.first_commit()).await? {
            MaybeBlocked::Done(committed) => committed,
            MaybeBlocked::Blocked(blocker) => return Ok(ChangeResult::Blocked(blocker)),
        },
    };
    let Prepared { change, services_first, action, left_out, warnings, .. } = prepared;
    if let Some(first) = &services_first {
        match commit_alone(transaction, &change).await {
            Ok(MaybeBlocked::Done(with_defaults)) => {
                committed.restarted |= with_defaults.restarted;
                committed.proofs = with_defaults.proofs;
            }
            Ok(MaybeBlocked::Blocked(blocker)) => return Ok(ChangeResult::Blocked(blocker)),
            Err(error) => {
                take_services_back(transaction, first).await;
                return Err(error);
            }
        }
    }
    let Committed { restarted, proofs } = committed;
    let later = match prove_after_manual_restart(transaction, change.name()).await? {
        MaybeBlocked::Done(later) => later,
        MaybeBlocked::Blocked(blocker) => return Ok(ChangeResult::Blocked(blocker)),
    };
    let proof = later.unwrap_or_else(|| proofs.of(change.name()));
    run_post_uninstall(transaction, change.name()).await?;
    let installed = change.payload().map(Proven::of);
    Ok(ChangeResult::Done(Outcome {
        action,
        restarted,
        proven: transaction.node.is_live(),
        proof,
        installed,
        left_out,
        warnings,
    }))
}

/// Commits one change by itself. If the default handler fails or no Pod starts, the default handler
/// is proven again after the undo, to tell whether the change or the node was at fault.
async fn commit_alone(
    transaction: &mut Transaction<'_>,
    change: &Change,
) -> Result<MaybeBlocked<Committed>, Error> {
    let failure = match commit_batch(transaction, &[change], Depth::Pod, Scope::Node).await {
        // A class's Pod that does not start may also be the node's fault: while the network is down
        // no Pod starts, and that one may be the first to run out of time.
        Err(failure @ (Error::DefaultHandler(_) | Error::ProbeNotStarted { .. })) => failure,
        other => return other,
    };
    let Transaction { node, record, .. } = &*transaction;
    match prove_runtimes(node, record, &[change.name()], Depth::Pod, Scope::DefaultHandler).await {
        Err(Error::DefaultHandler(cause)) => match Scope::on_broken_node(change) {
            Some(scope) => commit_batch(transaction, &[change], Depth::Pod, scope).await,
            None => Err(Error::DefaultHandlerWasBroken(cause)),
        },
        Err(undecided) => Err(undecided),
        Ok(_) => Err(failure),
    }
}

/// Restores layers once for all the changes that are done, so that they share one time limit. It follows
/// the proofs, so that no download keeps an unproven config on the node for longer. `arrivals` has the
/// snapshotters that each change brings, and the first change that has brought any gets the warnings.
async fn restore_layers_after(
    transaction: &mut Transaction<'_>,
    changes: &[Change],
    arrivals: Vec<BTreeSet<Name>>,
    results: &mut [ChangeResult],
) {
    let mut snapshotters = BTreeSet::new();
    let mut first = None;
    for ((change, arriving), result) in changes.iter().zip(arrivals).zip(results) {
        if let ChangeResult::Done(outcome) = result
            && !arriving.is_empty()
        {
            snapshotters.extend(arriving);
            first = first.or(Some((change.name(), outcome)));
        }
    }
    let Some((runtime, outcome)) = first else { return };
    let Transaction { node, control, .. } = *transaction;
    let record = &mut transaction.record;
    outcome.warnings.extend(restore_layers(node, control, record, runtime, &snapshotters).await);
}

/// Deletes the unused files. A failure is only logged, since the next transaction sweeps again.
/// Only a removal fails with it, because that is not done while its files are there.
async fn sweep_after(
    transaction: &mut Transaction<'_>,
    changes: &[Change],
    results: &mut [ChangeResult],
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
            && matches!(result, ChangeResult::Done(_))
            && let Some(error) = undeleted.remove(change.name()).or_else(|| shared_failure.take())
        {
            *result = ChangeResult::Failed(error);
        }
    }
    for error in undeleted.into_values().chain(shared_failure) {
        tracing::warn!(%error, "could not delete unused files");
    }
}
