//! All of a batch or none of it: observe, plan, rehearse, check, arm and execute.

use shimwright_node_plan::blocker::Blocker;
use shimwright_node_plan::mirrors::NewRegistry;
use shimwright_node_plan::proof::{Depth, Scope};
use shimwright_node_plan::record::Record;
use shimwright_node_plan::{Change, NodePlan, distribution, restart};

use super::arm::arm;
use super::state::Transaction;
use super::waiting::MaybeBlocked;
use crate::check::in_use::{close_before_services_stop, first_blocker};
use crate::check::mirrors::ask_mirrors;
use crate::check::network::unload_blocker;
use crate::check::preflight::checks::Preflight;
use crate::check::proof::leftover_pods::clear_probes;
use crate::check::proof::runtimes::{Proofs, prove_changes};
use crate::check::reload::reload_blocker;
use crate::check::trial::handover::try_new_runtimes;
use crate::execute::dependents::running_dependents;
use crate::execute::executor::{Attempt, switch_and_prove, undo_unconfirmed};
use crate::interface::error::Error;
use crate::interface::progress::Progress;
use crate::observe::facts::is_restart_needed;
use crate::rehearse::rehearsal::Rehearsal;
use crate::store::attempts::Attempts;
use crate::sys::socket::Socket;

/// A batch that is on the node, and proven.
#[derive(Debug, Clone)]
pub(super) struct Committed {
    /// Whether that took a restart of the daemon.
    pub(super) restarted: bool,
    pub(super) proofs: Proofs,
}

/// Makes staged changes live. If the node has all of them already, only their classes are proven.
/// If anything changes, the proof runs at least a container, whatever the `depth`.
pub(super) async fn commit_batch(
    transaction: &mut Transaction<'_>,
    changes: &[&Change],
    depth: Depth,
    scope: Scope,
) -> Result<MaybeBlocked<Committed>, Error> {
    let Transaction { node, control, .. } = *transaction;
    tracing::debug!("planning");
    observe(transaction, changes, depth).await?;
    let mut plan = transaction.plan(changes)?;
    control.report(Progress::Rehearsing);
    let left_to_proof = ask_mirrors_ahead(transaction, changes, &plan, depth).await?;
    if let Some(blocker) = rehearse_and_add_restart(transaction, changes, &mut plan).await? {
        return Ok(MaybeBlocked::Blocked(blocker));
    }
    if let Some(blocker) = check_pods(transaction, changes, &plan, depth).await? {
        return Ok(MaybeBlocked::Blocked(blocker));
    }
    control.ensure_not_cancelled()?;

    tracing::debug!("arming");
    let successor = plan.successor.clone();
    let journal = arm(transaction, changes, plan).await?;
    if journal.steps.is_empty() {
        control.report(Progress::Proving);
        let proofs =
            prove_changes(node, &transaction.record, changes, depth, Scope::Classes).await?;
        return Ok(MaybeBlocked::Done(Committed { restarted: false, proofs }));
    }
    let attempt = Attempt {
        control,
        daemon: transaction.daemon.as_ref(),
        successor: successor.as_ref(),
        changes,
        registries: &left_to_proof,
        depth: depth.after_switch(),
        scope,
    };
    let result = switch_and_prove(node, &journal, attempt).await;
    Attempts::end(&node.root, changes);
    transaction.record = Record::load(&node.root)?;
    // A container that the reload of systemd would harm has started after the checks.
    if let Err(Error::Blocked(blocker)) = result {
        return Ok(MaybeBlocked::Blocked(blocker));
    }
    Ok(MaybeBlocked::Done(Committed { restarted: journal.restart().is_some(), proofs: result? }))
}

/// Rehearses staged changes that are committed only later. Gives the pods that their restart would kill.
pub(super) async fn rehearse_ahead(
    transaction: &mut Transaction<'_>,
    changes: &[&Change],
) -> Result<Option<Blocker>, Error> {
    let mut plan = transaction.plan(changes)?;
    ask_mirrors_ahead(transaction, changes, &plan, Depth::Pod).await?;
    rehearse_and_add_restart(transaction, changes, &mut plan).await
}

/// Asks the plan's new mirrors. Gives the registries that may need the change itself, and so are left
/// to the proof.
async fn ask_mirrors_ahead(
    transaction: &mut Transaction<'_>,
    changes: &[&Change],
    plan: &NodePlan,
    depth: Depth,
) -> Result<Vec<NewRegistry>, Error> {
    // A way back to what the node had must not fail for a mirror's outage.
    if !depth.runs_checks() {
        return Ok(Vec::new());
    }
    let mut registries = plan.new_registries.clone();
    registries.retain(|new| !transaction.accepted_registries.contains(new));
    let left_to_proof = ask_mirrors(transaction.node, changes, &registries, &plan.steps).await?;
    registries.retain(|new| !left_to_proof.contains(new));
    transaction.accepted_registries.extend(registries);
    Ok(left_to_proof)
}

/// Reads the record and finds the daemon. An earlier batch of this transaction may have left a
/// journal or a probe Pod, so those are cleared first.
async fn observe(
    transaction: &mut Transaction<'_>,
    changes: &[&Change],
    depth: Depth,
) -> Result<(), Error> {
    let node = transaction.node;
    undo_unconfirmed(node).await?;
    transaction.record = Record::load(&node.root)?;
    transaction.control.ensure_not_cancelled()?;
    if depth == Depth::Pod
        && let Some(socket) = node.socket()
    {
        clear_probes(&node.root, socket).await;
    }
    transaction.find_daemon(changes).await
}

/// Rehearses the new config. If the plan takes a restart, it adds that once the preflight has passed,
/// or else gives the pods that the restart would kill.
async fn rehearse_and_add_restart(
    transaction: &Transaction<'_>,
    changes: &[&Change],
    plan: &mut NodePlan,
) -> Result<Option<Blocker>, Error> {
    let Transaction { node, record, .. } = transaction;
    let restarts = is_restart_needed(node, plan).await?;
    let Some(daemon) = transaction.daemon_for(changes) else { return Ok(None) };
    let mut next_config = None;
    if let Some(edit) = &plan.config
        && (restarts || !edit.swaps.is_empty())
    {
        if let Some(warning) = distribution::warning_for(&daemon.engine) {
            tracing::warn!(warning);
        }
        let what = format!("rehearsing the new config on an isolated copy of {}", daemon.engine);
        node.transcript.note_for_all(changes, what);
        let successor = plan.successor.as_ref();
        next_config =
            Rehearsal { node, daemon, links: &plan.links, edit, restarts, successor }.run().await?;
    }
    if restarts && let Some(running) = &daemon.running {
        let what = format!("checking that a restart of {} harms no pod", running.service.name);
        node.transcript.note_for_all(changes, what);
        let socket = Socket::of(&running.service);
        let preflight = Preflight { root: &node.root, daemon, running, socket, plan, record };
        if let Some(blocker) = preflight.run(next_config.as_ref()).await? {
            return Ok(Some(blocker));
        }
        let mut running = running.clone();
        running.service.dependents = running_dependents(&running.service, &node.root).await?;
        restart::add(plan, record, changes, &running);
    }
    Ok(None)
}

/// The running pods that the switch would disturb.
async fn check_pods(
    transaction: &Transaction<'_>,
    changes: &[&Change],
    plan: &NodePlan,
    depth: Depth,
) -> Result<Option<Blocker>, Error> {
    let Transaction { node, record, .. } = transaction;
    tracing::debug!("looking for new OCI runtimes, and for pods in the way");
    let takes_new_pods = depth == Depth::Pod
        && node.settings.probe_pods.is_some()
        && !node.handover_waits.take_closed(changes);
    if depth.runs_trial()
        && let Some(blocker) = try_new_runtimes(node, record, changes, plan, takes_new_pods).await?
    {
        return Ok(Some(blocker));
    }
    // The pods are looked for last, since one may start while the rehearsal or the trial runs.
    if let Some(blocker) = first_blocker(node, &plan.checks).await? {
        return Ok(Some(blocker));
    }
    let mut blocker = reload_blocker(node, plan).await?;
    if blocker.is_none() {
        blocker = unload_blocker(node, &plan.steps).await?;
    }
    if blocker.is_none() && takes_new_pods {
        return Ok(close_before_services_stop(node, record, changes, &plan.checks));
    }
    Ok(blocker)
}
