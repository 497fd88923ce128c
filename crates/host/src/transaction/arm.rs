//! Puts on the node all that a switch and its undo need. Nothing that a running pod uses changes.

use camino::Utf8PathBuf;
use shimwright_node_plan::arming::{
    FirstLink, journal_of, needs_modules_service, take_first_links,
};
use shimwright_node_plan::garbage::prepare_for_undo;
use shimwright_node_plan::paths::RECORD;
use shimwright_node_plan::record::Journal;
use shimwright_node_plan::{Change, NodePlan};

use super::state::Transaction;
use crate::guard::install::install_guard;
use crate::interface::error::Error;
use crate::store::attempts::Attempts;
use crate::store::record::create_directories;
use crate::sys::{ended, selinux};

/// Gives the journal of a plan. By then the guard waits on the node, and the try is counted in
/// [`Attempts`].
pub(super) async fn arm(
    transaction: &mut Transaction<'_>,
    changes: &[&Change],
    mut plan: NodePlan,
) -> Result<Journal, Error> {
    let node = transaction.node;
    let root = &node.root;
    if let Some(socket) = node.socket() {
        ended::delete_for_handlers_that_go(root, socket, &transaction.record, &plan.next).await;
    }
    prepare_for_undo(&mut transaction.record, &plan.next);
    transaction.save()?;
    let folders: Vec<Utf8PathBuf> =
        plan.swaps().filter_map(|swap| Some(swap.path().parent()?.to_owned())).collect();
    let levels = folders.iter().flat_map(|folder| folder.ancestors());
    let missing = Vec::from_iter(levels.filter(|level| !root.exists(level)).map(Utf8PathBuf::from));
    create_directories(root, &mut transaction.record, &folders)?;
    selinux::label_by_policy(root, &missing).await;
    for FirstLink { path, target } in take_first_links(&mut plan, &transaction.record) {
        root.set_link(&path, &target)?;
    }
    let mut guard = None;
    if plan.needs_guard(transaction.daemon.is_some()) {
        guard = install_guard(
            node,
            &mut transaction.record,
            transaction.daemon.as_ref(),
            needs_modules_service(&plan),
        )?;
    } else if selinux::is_enabled(root) && !plan.next.runtimes.is_empty() {
        // The guard's program also restores labels at boot. The node may have its runtimes from an
        // older installer or from an image, so this does not wait for a change that needs a guard.
        let daemon = transaction.daemon.as_ref();
        if let Err(error) = install_guard(node, &mut transaction.record, daemon, false) {
            tracing::warn!(%error, "could not install the service that restores SELinux labels");
        }
    }
    let journal = journal_of(plan, &transaction.record, root.text(RECORD.into())?)?;
    if journal.steps.is_empty() {
        // A removal may have no steps because an install died and was undone. The count of those
        // tries is then all that is left to remove.
        let removals = changes.iter().copied().filter(|change| change.payload().is_none());
        Attempts::end(root, &Vec::from_iter(removals));
        return Ok(journal);
    }
    if transaction.heartbeat.is_none()
        && let Some(guard) = guard
    {
        transaction.heartbeat = Some(guard.start(root).await?);
    }
    if journal.restart().is_some() {
        Attempts::RESTARTS.begin(root, changes)?;
    }
    if journal.loads_modules() {
        Attempts::LOADS.begin(root, changes)?;
    }
    Ok(journal)
}
