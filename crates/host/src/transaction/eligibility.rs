//! Holds a payload against the node, finding the daemon only if the answer depends on it.

use shimwright_api::{Name, Payload};
use shimwright_node_plan::Change;
use shimwright_node_plan::eligibility::{
    Capabilities, Narrowed, asks_for_containerd, asks_for_runc, depends_on_cri,
};
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::growth::{Growth, growth_of};
use shimwright_node_plan::record::Record;

use super::state::Transaction;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::capabilities::{capabilities_for, capabilities_without_daemon};
use crate::observe::own_runtime::own_runtime;
use crate::observe::watch::Watch;

/// `payload` with only the handlers that the node can have.
pub(crate) async fn narrow_to_node(
    transaction: &mut Transaction<'_>,
    name: &Name,
    payload: &Payload,
) -> Result<Narrowed, Error> {
    let capabilities = find_capabilities(transaction, name, payload).await?;
    let daemon = transaction.daemon.as_ref();
    narrow(transaction.node, &transaction.record, daemon, &capabilities, payload, None).await
}

/// Fails if the node can no longer have a handler of a payload that is installed.
pub(super) async fn ensure_still_eligible(
    transaction: &mut Transaction<'_>,
    name: &Name,
    installed: &Payload,
) -> Result<(), Error> {
    let narrowed = narrow_to_node(transaction, name, installed).await?;
    growth_of(installed, &narrowed.left_out)?;
    Ok(())
}

/// [`ensure_still_eligible`] for an inspection, which also watches the node's own runtime.
pub(super) async fn inspect_growth(
    transaction: &mut Transaction<'_>,
    name: &Name,
    installed: &Payload,
    watch: &mut Watch,
) -> Result<Growth, Error> {
    let capabilities = find_capabilities(transaction, name, installed).await?;
    let node = transaction.node;
    let daemon = transaction.daemon.as_ref();
    let narrowed =
        narrow(node, &transaction.record, daemon, &capabilities, installed, Some(watch)).await?;
    Ok(growth_of(installed, &narrowed.left_out)?)
}

/// Leaves out the handlers that `capabilities` rule out, and a class that the node's own runc has
/// caught up with. A dry run has no transaction, and calls this itself.
pub(super) async fn narrow(
    node: &Node,
    record: &Record,
    daemon: Option<&Daemon>,
    capabilities: &Capabilities,
    payload: &Payload,
    watch: Option<&mut Watch>,
) -> Result<Narrowed, Error> {
    let own = own_runtime(node, record, daemon, payload, watch).await?;
    let narrowed = capabilities.narrow(payload.clone())?;
    match own {
        Some(own) => Ok(own.narrow(narrowed)?),
        None => Ok(narrowed),
    }
}

/// What the node is capable of. Fails early where that is seen to rule out the whole runtime.
async fn find_capabilities(
    transaction: &mut Transaction<'_>,
    name: &Name,
    payload: &Payload,
) -> Result<Capabilities, Error> {
    let node = transaction.node;
    let whole = payload.clone().meeting(|_| true);
    // A node that lacks a device is told so, even if its daemon is one that cannot be edited.
    capabilities_without_daemon(node, &whole)?.narrow(whole.clone())?;
    if asks_for_containerd(&whole) || depends_on_cri(&whole) || asks_for_runc(&whole) {
        transaction.find_daemon(&[&Change::Install(name.clone(), whole.clone())]).await?;
    }
    let capabilities = capabilities_for(node, &whole, transaction.daemon.as_ref()).await?;
    if let Some(installed) = transaction.record.runtimes.get(name)
        && installed.revision() == transaction.record.pin(name, &whole).revision()
    {
        capabilities.ensure_installed_can_work(installed)?;
    }
    Ok(capabilities)
}
