//! Looks for bystanders outside a commit, so that no pod is evicted for a change that would only
//! wait for others.

use shimwright_node_plan::Change;
use shimwright_node_plan::blocker::Blocker;
use shimwright_node_plan::check::{Check, outdated_resource};

use super::dry_run::killed_by;
use super::state::Transaction;
use crate::check::in_use::first_blocker;
use crate::check::network::{cut_off_by, unload_blocker};
use crate::check::reload::pods_at_risk;
use crate::interface::error::Error;
use crate::node::context::Node;

/// Renews an outdated wait for the bystanders that are still at risk. Another try would only meet
/// them again, and might drain the node for that.
pub(super) async fn renew_wait(node: &Node, change: &Change) -> Result<Option<Blocker>, Error> {
    let Some(earlier) = node.restart_waits.outdated(change.name()) else { return Ok(None) };
    let at_risk = match &earlier {
        Blocker::RestartWouldKill { .. } => killed_by(node, change).await?,
        Blocker::ReloadWouldTakeGpus { .. } => Blocker::of_reload(pods_at_risk(node).await?),
        Blocker::UnloadWouldCutOff { modules, .. } => cut_off_by(node, modules.clone()).await?,
        _ => None,
    };
    let renewed = at_risk.and_then(|found| found.also_in(&earlier));
    node.restart_waits.note(change.name(), renewed.as_ref());
    Ok(renewed)
}

/// The pods that a staged `change` would cut off even after the holders of its resource have gone.
pub(super) async fn cut_off_beside_holders(
    transaction: &Transaction<'_>,
    change: &Change,
) -> Result<Option<Blocker>, Error> {
    let node = transaction.node;
    let Some(resource) = outdated_resource(&transaction.record, change) else { return Ok(None) };
    let plan = transaction.plan(&[change])?;
    let Some(cut_off) = unload_blocker(node, &plan.steps).await? else { return Ok(None) };
    let checks = [Check::ResourceIsUnused(resource.clone())];
    let others = match first_blocker(node, &checks).await? {
        Some(holders) => cut_off.without(holders.pods()),
        None => Some(cut_off),
    };
    node.handover_waits.forget(change.name());
    node.restart_waits.note(change.name(), others.as_ref());
    Ok(others)
}
