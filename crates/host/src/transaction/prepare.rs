//! All that comes before a commit: `requires`, tags, files and `preInstall`.

use std::collections::BTreeSet;

use shimwright_api::{Name, Payload, Pin, Revision};
use shimwright_node_plan::blocker::Blocker;
use shimwright_node_plan::check::checks_for;
use shimwright_node_plan::defaults::ServicesFirst;
use shimwright_node_plan::eligibility::{LeftOut, Narrowed};
use shimwright_node_plan::layers::arriving_snapshotters;
use shimwright_node_plan::needs::files_of;
use shimwright_node_plan::record::Inventory;
use shimwright_node_plan::variables::forget_unused_values;
use shimwright_node_plan::{Action, Change};

use super::bystanders::{cut_off_beside_holders, renew_wait};
use super::commit::rehearse_ahead;
use super::defaults::{pods_in_the_way, services_before_defaults, withdraw_defaults_before};
use super::eligibility::narrow_to_node;
use super::hooks::run_pre_install;
use super::room::stage_making_room;
use super::salvage::salvage_record;
use super::state::Transaction;
use super::waiting::MaybeBlocked;
use crate::interface::error::{Error, ErrorClass};
use crate::interface::progress::Progress;
use crate::node::mode::Mode;
use crate::stage::cache::keep_downloads;
use crate::stage::download::resolve_tags;
use crate::stage::incoming::{Purpose, discard_incoming, receipt_for};
use crate::stage::revision::needed_downloads;
use crate::stage::selinux::label_runtime;
use crate::store::attempts::Attempts;

/// A change as it is for this node.
pub(super) struct Prepared {
    pub(super) change: Change,
    /// The commit that comes before `change`, if it needs one.
    pub(super) services_first: Option<ServicesFirst>,
    pub(super) action: Action,
    pub(super) left_out: Vec<LeftOut>,
    pub(super) warnings: Vec<String>,
    /// The snapshotters that the change's classes bring to the node.
    pub(super) snapshotters: BTreeSet<Name>,
}

impl Prepared {
    /// What is committed first, and may share its restart with other changes.
    pub(super) fn first_commit(&self) -> &Change {
        self.services_first.as_ref().map_or(&self.change, |first| &first.without_defaults)
    }
}

/// Fits a change to the node, puts its files in place, and runs its hook.
pub(super) async fn prepare_change(
    transaction: &mut Transaction<'_>,
    change: &Change,
) -> Result<MaybeBlocked<Prepared>, Error> {
    let Transaction { node, control, .. } = *transaction;
    control.ensure_not_cancelled()?;
    node.handover_waits.forget(change.name());
    let prepared = fit_to_node(transaction, change).await?;
    let change = &prepared.change;
    Attempts::ensure_room(&node.root, change)?;
    if let Some(blocker) = withdraw_defaults_before(transaction, change).await? {
        return Ok(MaybeBlocked::Blocked(blocker));
    }
    // Pods are looked for before staging as well as at the commit, so that a wait for them does not
    // unpack the files again at each try.
    if let Some(blocker) = blocker_of_fitted(transaction, change).await? {
        return Ok(MaybeBlocked::Blocked(blocker));
    }
    if let Change::Install(name, payload) = change {
        // Applying an installed revision again hashes every file anew. Someone asks for that
        // because something is wrong, which may not show in a file's times.
        if prepared.action == Action::Keep {
            node.hashes.forget();
        }
        control.report(Progress::Staging(name.clone()));
        node.transcript.note(name, format!("preparing revision {}", payload.revision()));
        stage_making_room(transaction, name, payload).await?;
        // A hook is not undone, so what can be seen to fail must fail first.
        if payload.hooks.pre_install.is_some() {
            transaction.plan(&[change])?;
        }
        control.ensure_not_cancelled()?;
        run_pre_install(transaction, name, payload, prepared.action).await?;
        // The hook may have replaced some of the revision's files.
        if payload.hooks.pre_install.is_some() {
            label_runtime(node, &transaction.record, name, payload, transaction.daemon.as_ref())?;
        }
    }
    let daemon = transaction.daemon_for(&[change]);
    let services_first = services_before_defaults(node, &transaction.record, daemon, change)?;
    // Defaults that can be seen to fail must do so before the first commit.
    if services_first.is_some() {
        transaction.find_daemon(&[change]).await?;
        if let Some(blocker) = rehearse_ahead(transaction, &[change]).await? {
            return Ok(MaybeBlocked::Blocked(blocker));
        }
    }
    Ok(MaybeBlocked::Done(Prepared { services_first, ..prepared }))
}

/// Stages a revision ahead of its turn, and gives the digests of its images.
pub(crate) async fn stage_ahead(
    transaction: &mut Transaction<'_>,
    change: &Change,
) -> Result<Vec<Pin>, Error> {
    let staged = fit_and_stage(transaction, change).await?;
    Ok(staged.payload().map(Payload::pins).unwrap_or_default())
}

/// Stages a revision before its resource is withdrawn, and gives the pods that an eviction of the
/// holders would leave in its way. A removal takes the resource from its holders in any case.
pub(crate) async fn stage_before_withdrawal(
    transaction: &mut Transaction<'_>,
    change: &Change,
) -> Result<Option<Blocker>, Error> {
    let staged = fit_and_stage(transaction, change).await?;
    if staged.payload().is_none() {
        return Ok(None);
    }
    cut_off_beside_holders(transaction, &staged).await
}

/// Stages a change's files, and gives the change as it is for this node.
async fn fit_and_stage(
    transaction: &mut Transaction<'_>,
    change: &Change,
) -> Result<Change, Error> {
    let stage = async {
        let change = fit_to_node(transaction, change).await?.change;
        if let Change::Install(name, payload) = &change {
            stage_making_room(transaction, name, payload).await?;
            transaction.plan(&[&change])?;
            note_staged(transaction, name, files_of(payload))?;
        }
        Ok(change)
    };
    let result = stage.await;
    if let Err(error) = &result {
        release_staged(transaction, change.name(), Retain::after_failure(error))?;
    }
    transaction.sweep().await.and(result)
}

/// The pods that use what `change` would take away, or the bystanders of its last try.
pub(crate) async fn blocker_of(
    transaction: &mut Transaction<'_>,
    change: &Change,
) -> Result<Option<Blocker>, Error> {
    if let Some(blocker) = renew_wait(transaction.node, change).await? {
        return Ok(Some(blocker));
    }
    let Change::Install(name, payload) = change else {
        return blocker_of_fitted(transaction, change).await;
    };
    let narrowed = narrow_to_node(transaction, name, payload).await?.payload;
    blocker_of_fitted(transaction, &Change::Install(name.clone(), narrowed)).await
}

async fn blocker_of_fitted(
    transaction: &Transaction<'_>,
    change: &Change,
) -> Result<Option<Blocker>, Error> {
    let Transaction { node, record, .. } = transaction;
    let checks = checks_for(record, &node.machine()?, &node.root, change)?;
    pods_in_the_way(transaction, change, &checks).await
}

/// Leaves out the handlers that the node cannot have, and gives each image its digest.
async fn fit_to_node(
    transaction: &mut Transaction<'_>,
    change: &Change,
) -> Result<Prepared, Error> {
    let node = transaction.node;
    let warnings = salvage_record(transaction, change).await?;
    let Change::Install(name, payload) = change else {
        if let Some(directory) = transaction.record.directories.get(change.name()) {
            Inventory::ensure_understood(&node.root, &directory.path)?;
        }
        transaction.find_daemon(&[change]).await?;
        let action = change.action(&transaction.record);
        return Ok(Prepared {
            change: change.clone(),
            services_first: None,
            action,
            left_out: Vec::new(),
            warnings,
            snapshotters: BTreeSet::new(),
        });
    };
    let Narrowed { payload, left_out } = narrow_to_node(transaction, name, payload).await?;
    transaction.find_daemon(&[&Change::Install(name.clone(), payload.clone())]).await?;
    let mut payload = transaction.record.pin(name, &payload);
    if let Some(receipt) = receipt_for(node, name, &payload) {
        payload = payload.pinned(&receipt.pins);
    }
    let change = Change::Install(name.clone(), resolve_tags(node, payload).await?);
    let action = change.action(&transaction.record);
    let snapshotters = arriving_snapshotters(&transaction.record, &change);
    Ok(Prepared { change, services_first: None, action, left_out, warnings, snapshotters })
}

fn note_staged(
    transaction: &mut Transaction<'_>,
    name: &Name,
    revision: Option<Revision>,
) -> Result<(), Error> {
    if let Some(directory) = transaction.record.directories.get_mut(name) {
        directory.staged = revision;
    }
    transaction.save()
}

/// What stays on the node for a change's next try.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Retain {
    /// The change waits for pods. They will go, and then the files are needed at once.
    StagedFiles,
    /// The change is tried again and again until the node is mended, and downloads only once.
    Download,
    Nothing,
}

impl Retain {
    pub(super) fn after_failure(error: &Error) -> Self {
        if error.class() == ErrorClass::WaitForSafeRestart { Self::Download } else { Self::Nothing }
    }
}

/// Lets go of what was fetched for a change that has ended.
pub(super) fn release_staged(
    transaction: &mut Transaction<'_>,
    name: &Name,
    retain: Retain,
) -> Result<(), Error> {
    let node = transaction.node;
    if node.has_unconfirmed_change() {
        return Ok(());
    }
    let record = &mut transaction.record;
    if !record.runtimes.contains_key(name) {
        record.unhooked.remove(name);
    }
    if retain == Retain::StagedFiles {
        return transaction.save();
    }
    forget_unused_values(record, name);
    let unstaged = note_staged(transaction, name, None);
    let kept = match node.mode {
        // An image that is being baked would carry everything twice.
        Mode::AtRest => BTreeSet::new(),
        Mode::Live(_) | Mode::Offline => needed_downloads(node, &transaction.record, name),
    };
    keep_downloads(node, name, &kept);
    discard_incoming(node, name, Purpose::Repair);
    if retain == Retain::Nothing {
        discard_incoming(node, name, Purpose::Change);
    }
    unstaged
}
