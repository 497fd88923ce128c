//! Puts on the node all that a switch and its undo need. Nothing that a running pod uses changes.

use camino::Utf8PathBuf;
use shimwright_node_plan::garbage::prepare_for_undo;
use shimwright_node_plan::paths::{CURRENT, RECORD};
use shimwright_node_plan::record::{DraftPlace, Journal, Step, Swap};
use shimwright_node_plan::{Change, NodePlan};

use super::state::Transaction;
use crate::guard::install::install_guard;
use crate::interface::error::Error;
use crate::store::attempts::Attempts;
use crate::store::record::create_directories;
use crate::sys::ended;

/// Gives the journal of a plan, with the guard waiting and the try counted.
pub(super) async fn arm(
    transaction: &mut Transaction<'_>,
    changes: &[&Change],
    mut plan: NodePlan,
) -> Result<Journal, Error> {
    let node = transaction.node;
    let root = &node.root;
    // SELinux lets only a program with the daemon's label do the daemon's work.
    if let Some(replacement) = &plan.next.replacement {
        root.copy_label(&replacement.own.path, &replacement.supplied.path)?;
    }
    if let Some(socket) = node.socket() {
        ended::delete_for_handlers_that_go(root, socket, &transaction.record, &plan.next).await;
    }
    prepare_for_undo(&mut transaction.record, &plan.next);
    transaction.save()?;
    let folders: Vec<Utf8PathBuf> =
        plan.swaps().filter_map(|swap| Some(swap.path().parent()?.to_owned())).collect();
    create_directories(root, &mut transaction.record, &folders)?;
    link_new_defaults(transaction, &mut plan)?;
    let mut guard = None;
    if plan.needs_guard(transaction.daemon.is_some()) {
        // The modules' service first undoes an unconfirmed change, and needs no daemon to go before.
        let loads_at_boot = !plan.next.modules.is_empty() || plan.changes_settings;
        guard = install_guard(
            node,
            &mut transaction.record,
            transaction.daemon.as_ref(),
            loads_at_boot,
        )?;
    }
    let journal = journal_of(transaction, plan)?;
    if journal.steps.is_empty() {
        // A removal after a try that died has nothing else to do.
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

/// Makes the first `current` of a default class's runtime outside the journal. A pod of no class may
/// start before an undo, and then needs the link for as long as it lives. A sweep removes it after that.
fn link_new_defaults(transaction: &Transaction<'_>, plan: &mut NodePlan) -> Result<(), Error> {
    let record = &transaction.record;
    let is_first_link = |link: &Utf8PathBuf| {
        record.directories.iter().any(|(name, directory)| {
            directory.has_been_default()
                && !record.runtimes.contains_key(name)
                && *link == directory.path.join(CURRENT)
        })
    };
    for step in std::mem::take(&mut plan.steps) {
        match &step {
            Step::Swap(Swap::Link { path, before: None, after: Some(target) })
                if is_first_link(path) =>
            {
                transaction.node.root.set_link(path, target)?;
            }
            _ => plan.steps.push(step),
        }
    }
    Ok(())
}

/// The record is swapped like any other file, so that an undo brings the old one back.
fn journal_of(transaction: &Transaction<'_>, plan: NodePlan) -> Result<Journal, Error> {
    let NodePlan { mut next, mut steps, .. } = plan;
    next.created.clone_from(&transaction.record.created);
    next.tools.clone_from(&transaction.record.tools);
    let record = Swap::File {
        path: RECORD.into(),
        before: transaction.node.root.text(RECORD.into())?,
        after: next.text()?,
        draft: DraftPlace::Beside,
    };
    if record.changes_anything() {
        steps.push(Step::Swap(record));
    }
    Ok(Journal { steps })
}
