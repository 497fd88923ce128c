//! Proves a runtime that is on the node already.

use shimwright_api::{HandlerProof, Name, Proven, Reason};
use shimwright_node_plan::Change;
use shimwright_node_plan::proof::{Depth, Scope};
use shimwright_node_plan::way_back::note_replaced;

use super::commit::commit_batch;
use super::eligibility::ensure_still_eligible;
use super::prepare::prepare_change;
use super::state::Transaction;
use super::waiting::MaybeBlocked;
use crate::check::proof::runtimes::prove_runtimes;
use crate::interface::error::Error;
use crate::interface::report::Served;
use crate::sys::process::Process;

/// Proves what the record says is installed under `name`, if anything.
pub(crate) async fn prove_installed(
    transaction: &mut Transaction<'_>,
    name: &Name,
    depth: Depth,
    scope: Scope,
) -> Result<Option<Served>, Error> {
    let Some(payload) = transaction.record.runtimes.get(name).cloned() else { return Ok(None) };
    ensure_still_eligible(transaction, name, &payload).await?;
    let proofs =
        prove_runtimes(transaction.node, &transaction.record, &[name], depth, scope).await?;
    Ok(Some(Served { proven: Proven::of(&payload), proof: proofs.of(name) }))
}

/// Proves a runtime that has waited for a person to restart the node, and goes back to what was
/// there before if the proof fails. `None` if the runtime was not waiting for that.
pub(super) async fn prove_after_manual_restart(
    transaction: &mut Transaction<'_>,
    name: &Name,
) -> Result<MaybeBlocked<Option<Vec<HandlerProof>>>, Error> {
    let Some(unproven) = transaction.record.unproven.get(name).cloned() else {
        return Ok(MaybeBlocked::Done(None));
    };
    if Process::from(unproven.daemon).is_alive() {
        return Err(Error::RestartNeeded);
    }
    let served = match prove_installed(transaction, name, Depth::Pod, Scope::Node).await {
        // An error of the node's own is no fault of the change. Going back for it would cost the
        // person another restart.
        Err(error) if error.reason() == Reason::NodeError => return Err(error),
        judged => judged,
    };
    if served.is_ok() {
        note_replaced(&mut transaction.record, name, unproven.previous.as_ref());
    } else {
        let back = match unproven.previous {
            Some(previous) => Change::Install(name.clone(), previous),
            None => Change::Remove(name.clone()),
        };
        let back = match prepare_change(transaction, &back).await? {
            MaybeBlocked::Done(prepared) => prepared.change,
            MaybeBlocked::Blocked(blocker) => return Ok(MaybeBlocked::Blocked(blocker)),
        };
        // The daemon runs on with the config that has failed, until the next restart.
        let committed =
            commit_batch(transaction, &[&back], Depth::Container, Scope::Classes).await?;
        if let MaybeBlocked::Blocked(blocker) = committed {
            return Ok(MaybeBlocked::Blocked(blocker));
        }
    }
    transaction.record.unproven.remove(name);
    transaction.save()?;
    Ok(MaybeBlocked::Done(served?.map(|served| served.proof)))
}
