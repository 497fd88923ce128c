//! Holds a payload against the node, finding the daemon only if the answer depends on it.

use shimwright_api::{Name, Payload};
use shimwright_node_plan::eligibility::{Narrowed, asks_for_containerd, depends_on_cri};
use shimwright_node_plan::{Change, Refusal};

use super::state::Transaction;
use crate::interface::error::Error;
use crate::observe::capabilities::{capabilities_for, capabilities_without_daemon};
use crate::observe::own_runtime::{asks_for_runc, own_runtime};

/// Whether a node now meets the `requires` of a handler that was left out, or has outgrown one.
#[derive(PartialEq)]
pub(super) enum Growth {
    CouldHaveMore,
    /// The node's own runc has caught up with a class, which goes in the node's next turn.
    CouldHaveLess,
    HasAllItCan,
}

/// `payload` with only the handlers that the node can have.
pub(crate) async fn narrow_to_node(
    transaction: &mut Transaction<'_>,
    name: &Name,
    payload: &Payload,
) -> Result<Narrowed, Error> {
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
    let own = own_runtime(node, &transaction.record, transaction.daemon.as_ref(), &whole).await?;
    let narrowed = capabilities.narrow(whole)?;
    match own {
        Some(own) => Ok(own.narrow(narrowed)?),
        None => Ok(narrowed),
    }
}

/// Fails if the node can no longer have a handler of a payload that is installed.
pub(super) async fn ensure_still_eligible(
    transaction: &mut Transaction<'_>,
    name: &Name,
    installed: &Payload,
) -> Result<Growth, Error> {
    let left_out = narrow_to_node(transaction, name, installed).await?.left_out;
    let stand_in = installed.default_handler().filter(|handler| handler.requires.runc.is_some());
    match left_out.iter().find(|left| installed.handler(left.handler.as_str()).is_some()) {
        Some(lost) if stand_in.is_some_and(|handler| handler.name == lost.handler) => {
            Ok(Growth::CouldHaveLess)
        }
        Some(lost) => Err(Refusal::Unmet(lost.to_string()).into()),
        None if left_out.len() < installed.unmet.len() => Ok(Growth::CouldHaveMore),
        None => Ok(Growth::HasAllItCan),
    }
}
