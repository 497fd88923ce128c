//! The commits that come before and after a change, for a runtime that is the node's default.

use shimwright_api::Name;
use shimwright_node_plan::Change;
use shimwright_node_plan::blocker::Blocker;
use shimwright_node_plan::check::{Check, checks_for, withdrawal_before};
use shimwright_node_plan::defaults::{
    ServicesFirst, are_given_back, can_prove_services_first, daemon_with_withdrawn_defaults,
    restoration, services_first,
};
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::proof::{Depth, Scope};
use shimwright_node_plan::record::{Manager, Record};

use super::commit::{commit_batch, rehearse_ahead};
use super::room::stage_making_room;
use super::state::Transaction;
use super::waiting::MaybeBlocked;
use crate::check::in_use::first_blocker;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::store::attempts::Attempts;
use crate::sys::process::Process;

/// Withdraws the defaults in a commit of its own, if `change` needs that. Gives the pods that even
/// this must wait for.
pub(super) async fn withdraw_defaults_before(
    transaction: &mut Transaction<'_>,
    change: &Change,
) -> Result<Option<Blocker>, Error> {
    let node = transaction.node;
    if !node.is_live() {
        return Ok(None);
    }
    let checks = checks_for(&transaction.record, &node.machine()?, &node.root, change)?;
    if let Some(withdrawal) = withdrawal_before(&transaction.record, change, &checks)
        && is_withdrawal_allowed(transaction, &checks).await?
    {
        Attempts::ensure_room(&node.root, &withdrawal)?;
        if let Some(blocker) = try_upgrade_ahead(transaction, change).await? {
            return Ok(Some(blocker));
        }
        // The runtime's own classes are not proven, since the change may be what mends them.
        match commit(transaction, &withdrawal, Scope::DefaultHandler).await {
            Ok(None) => {}
            Ok(Some(blocker)) => return Ok(Some(blocker)),
            Err(error) => {
                if first_blocker(node, &checks).await?.is_some() {
                    return Err(error);
                }
                // A runtime that is too broken for a commit must still be able to go.
                tracing::warn!(%error, "the defaults stay for the change itself, with no pod in its way");
            }
        }
        transaction.find_daemon(&[change]).await?;
    }
    if awaits_manual_restart(transaction, change.name()) {
        return Err(Error::RestartNeeded);
    }
    Ok(None)
}

/// Whether the defaults may be withdrawn in a commit of their own. A caller that has not asked for
/// that gets its change in one commit, unless only a person can restart the daemon: that daemon
/// would go on giving new pods a default whose files are gone.
async fn is_withdrawal_allowed(
    transaction: &Transaction<'_>,
    checks: &[Check],
) -> Result<bool, Error> {
    let node = transaction.node;
    if node.settings.gives_defaults_back {
        return Ok(true);
    }
    let service = transaction.daemon.as_ref().and_then(Daemon::service);
    let needs_person = service.is_some_and(|service| service.manager == Manager::Person);
    Ok(needs_person && first_blocker(node, checks).await?.is_none())
}

/// The pods that the `checks` of `change` find. If they run under the runtime's defaults, the
/// blocker also says what ends the wait.
pub(super) async fn pods_in_the_way(
    transaction: &Transaction<'_>,
    change: &Change,
    checks: &[Check],
) -> Result<Option<Blocker>, Error> {
    let Transaction { node, record, .. } = transaction;
    if withdrawal_before(record, change, checks).is_some() {
        // Pods of no class keep coming until a turn has withdrawn the defaults, so none is waited for yet.
        if node.settings.gives_defaults_back {
            return Ok(None);
        }
        return Ok(first_blocker(node, checks).await?.map(Blocker::of_default));
    }
    if !are_given_back(record, change.name()) {
        return first_blocker(node, checks).await;
    }
    let mut found = Vec::new();
    for check in checks {
        found.extend(first_blocker(node, std::slice::from_ref(check)).await?);
    }
    Ok(Blocker::of_former_default(&found))
}

/// Stages and rehearses an upgrade before the defaults are withdrawn for it. An upgrade that can be
/// seen to fail must cost no restart, and have no pod replaced for it.
async fn try_upgrade_ahead(
    transaction: &mut Transaction<'_>,
    change: &Change,
) -> Result<Option<Blocker>, Error> {
    let Change::Install(name, payload) = change else { return Ok(None) };
    stage_making_room(transaction, name, payload).await?;
    // The rehearsal may need what the hook brings, and a hook is not undone.
    if payload.hooks.pre_install.is_some() {
        transaction.plan(&[change])?;
        return Ok(None);
    }
    rehearse_ahead(transaction, &[change]).await
}

/// Whether the daemon keeps the withdrawn defaults until a person restarts the node.
fn awaits_manual_restart(transaction: &Transaction<'_>, name: &Name) -> bool {
    daemon_with_withdrawn_defaults(&transaction.record, name)
        .is_some_and(|daemon| Process::from(daemon).is_alive())
}

/// The commit that must come before `change`, if it needs one and the caller allows that.
pub(super) fn services_before_defaults(
    node: &Node,
    record: &Record,
    daemon: Option<&Daemon>,
    change: &Change,
) -> Result<Option<ServicesFirst>, Error> {
    if !(node.settings.gives_defaults_back && daemon.is_some_and(can_prove_services_first)) {
        return Ok(None);
    }
    Ok(services_first(record, &node.machine()?, &node.root, change)?)
}

/// Takes back a revision whose defaults have failed. If a container has started on its services
/// meanwhile, the revision stays, without its defaults.
pub(super) async fn take_services_back(transaction: &mut Transaction<'_>, first: &ServicesFirst) {
    let Some(way_back) = &first.way_back else { return };
    let why = match commit(transaction, way_back, Scope::Classes).await {
        Ok(None) => return,
        Ok(Some(blocker)) => blocker.to_string(),
        Err(error) => error.to_string(),
    };
    tracing::warn!(%why, "the new revision stays, without its defaults");
    let what = format!("the new revision stays, without its defaults: {why}");
    transaction.node.transcript.note(way_back.name(), what);
}

/// After an upgrade that has failed, makes the revision that stays the default again.
pub(super) async fn restore_defaults(transaction: &mut Transaction<'_>, name: &Name) {
    // An upgrade that waits for a person's restart has not failed: it goes on after that restart.
    if awaits_manual_restart(transaction, name) {
        return;
    }
    let Some(change) = restoration(&transaction.record, name) else { return };
    match commit(transaction, &change, Scope::Classes).await {
        Ok(None) => {}
        Ok(Some(blocker)) => tracing::warn!(%blocker, "the node keeps its own defaults"),
        Err(error) => tracing::warn!(%error, "the node keeps its own defaults"),
    }
}

/// Commits a change of the defaults alone, or a way back. Neither brings files that have yet to pass
/// a proof, so no Pod is needed.
async fn commit(
    transaction: &mut Transaction<'_>,
    change: &Change,
    scope: Scope,
) -> Result<Option<Blocker>, Error> {
    Ok(match commit_batch(transaction, &[change], Depth::Container, scope).await? {
        MaybeBlocked::Done(_) => None,
        MaybeBlocked::Blocked(blocker) => Some(blocker),
    })
}
