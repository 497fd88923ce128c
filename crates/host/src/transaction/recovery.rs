//! What the node runs by itself, with no installer pod: the guard's undo, and the labels and the
//! modules at boot.

use shimwright_api::Payload;
use shimwright_node_plan::Change;
use shimwright_node_plan::modules::at_boot::in_boot_order;
use shimwright_node_plan::modules::order;
use shimwright_node_plan::record::StagedModules;

use super::state::Transaction;
use crate::execute::executor::undo_unconfirmed;
use crate::execute::modules::{change_modules, undo_modules};
use crate::guard::waiting::wait_until_abandoned;
use crate::interface::error::Error;
use crate::interface::progress::Control;
use crate::interface::report::Recovery;
use crate::node::context::Node;
use crate::stage::cache::keep_downloads;
use crate::stage::revision::needed_downloads;
use crate::stage::selinux::label_at_boot;
use crate::store::attempts::Attempts;
use crate::store::record::read_record;
use crate::sys::kernel::node_modules::load_from_node;
use crate::sys::kernel::running::Kernel;
use crate::sys::kernel::sysctls::set_sysctl;
use crate::sys::lock::Lock;
use crate::sys::root::Root;

pub(crate) async fn recover_abandoned(node: &Node, control: &Control) -> Result<Recovery, Error> {
    let waited =
        control.cancel.run_until_cancelled(wait_until_abandoned(&node.root, node.socket())).await;
    let Some(lock) = waited.ok_or(Error::Cancelled)?? else { return Ok(Recovery::NothingToUndo) };
    let mut transaction = Transaction::holding(node, control, lock).await?;
    transaction.sweep().await?;
    // An upgrade that was killed leaves the downloads of both its revisions.
    if !node.has_unconfirmed_change() {
        for name in transaction.record.directories.keys() {
            keep_downloads(node, name, &needed_downloads(node, &transaction.record, name));
        }
    }
    Ok(transaction.recovery)
}

pub(crate) async fn restore_labels_at_boot(node: &Node, control: &Control) -> Result<(), Error> {
    let lock = control.cancel.run_until_cancelled(Lock::take(&node.root)).await;
    let _lock = lock.ok_or(Error::Cancelled)??;
    label_at_boot(node, &read_record(node)?)
}

pub(crate) async fn load_modules_at_boot(node: &Node, control: &Control) -> Result<(), Error> {
    let lock = control.cancel.run_until_cancelled(Lock::take(&node.root)).await;
    let _lock = lock.ok_or(Error::Cancelled)??;
    let mut outcome = undo_unconfirmed(node).await.map(drop);
    let record = read_record(node)?;
    for (name, staged) in in_boot_order(&record) {
        let Some(payload) = record.runtimes.get(name) else { continue };
        let keep = Change::Install(name.clone(), payload.clone());
        outcome = outcome.and(load_staged(&node.root, &keep, staged).await);
    }
    for payload in record.runtimes.values() {
        outcome = outcome.and(load_modules_from_node(&node.root, payload).await);
        outcome = outcome.and(set_sysctls_of_modules(&node.root, payload));
    }
    outcome
}

/// Loads a payload's `fromNode` modules. `modules-load.d` has done so already, unless the node's
/// own settings blacklist one.
async fn load_modules_from_node(root: &Root, payload: &Payload) -> Result<(), Error> {
    let Some(kernel) = Kernel::of(root)? else { return Ok(()) };
    for module in &payload.modules_from_node {
        load_from_node(&kernel, module.as_str()).await?;
    }
    Ok(())
}

/// Sets the sysctls of a payload that has modules. The node has read `sysctl.d` before those
/// modules could bring their sysctls.
fn set_sysctls_of_modules(root: &Root, payload: &Payload) -> Result<(), Error> {
    let has_modules = !payload.kernel_modules.is_empty() || !payload.modules_from_node.is_empty();
    if !has_modules || Kernel::of(root)?.is_none() {
        return Ok(());
    }
    let mut outcome = Ok(());
    for (name, value) in &payload.sysctls {
        outcome = outcome.and(set_sysctl(root, name.as_str(), value.as_str()));
    }
    outcome
}

async fn load_staged(root: &Root, keep: &Change, staged: &StagedModules) -> Result<(), Error> {
    let Some(kernel) = Kernel::of(root)? else { return Ok(()) };
    let change = order::module_change(&kernel.modules()?, keep.name(), Some(staged), Some(staged));
    // At its limit the count is not reset here, so that the installer reports the failure and does
    // not try either.
    Attempts::LOADS.ensure_unspent(root, keep)?;
    Attempts::LOADS.begin(root, &[keep])?;
    let result = change_modules(root, &change).await;
    if result.is_err()
        && let Err(error) = undo_modules(root, &change).await
    {
        tracing::error!(%error, "cannot put the node's own modules back");
    }
    Attempts::end(root, &[keep]);
    result
}
