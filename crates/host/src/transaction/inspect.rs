//! Finds drift: a runtime has drifted if its files are damaged, or its recorded payload's plan has steps.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use shimwright_api::{Name, Payload, Revision, RuntimeRevision};
use shimwright_cri::Status;
use shimwright_node_plan::Change;
use shimwright_node_plan::growth::Growth;
use shimwright_node_plan::needs::files_of;
use shimwright_node_plan::paths::RECORD;
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::record::{Entry, Inventory, Record};

use super::eligibility::inspect_growth;
use super::state::Transaction;
use crate::guard::install::recorded_program;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::status::has_loaded;
use crate::observe::usage::older_pods::older_pods;
use crate::observe::watch::Watch;
use crate::stage::revision::ensure_checksums;
use crate::stage::selinux::first_mislabelled;
use crate::store::checksums::first_damaged;
use crate::sys::bundle::Bundle;

const MAX_WATCHED_PER_RUNTIME: usize = 512;

/// How the node compares with what was installed on it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// Each runtime that is no longer as it was installed, and how.
    pub drifted: BTreeMap<Name, String>,
    /// Each runtime with a class that was left out, and whose `requires` the node now meets, or
    /// with a class that is to step aside.
    pub outgrown: BTreeSet<Name>,
    /// Each runtime with a default class, and how many pods of no class started before that.
    pub older_pods: BTreeMap<Name, usize>,
    /// Tells when to inspect again.
    pub watch: Watch,
}

/// Compares the node with each `expected` runtime. Each path is watched before it is looked at for
/// the last time, so that no change is missed.
pub(crate) async fn inspect_runtimes(
    transaction: &mut Transaction<'_>,
    expected: &[RuntimeRevision],
    mut watch: Watch,
) -> Result<Inspection, Error> {
    let node = transaction.node;
    if transaction.sweep().await?.is_incomplete {
        watch.hurry();
    }
    watch.add(&node.root, RECORD.into());
    if let Some(guard) = recorded_program(&transaction.record) {
        watch.add(&node.root, guard);
    }
    if let Some(socket) = node.socket() {
        watch.add(&node.root, &socket.0);
    }
    watch_users_of_retired(node, &transaction.record, &mut watch).await;
    let mut inspection = Inspection {
        drifted: BTreeMap::new(),
        outgrown: BTreeSet::new(),
        older_pods: BTreeMap::new(),
        watch,
    };
    for RuntimeRevision { name, revision } in expected {
        let drift = match drift_of(transaction, name, revision, &mut inspection).await {
            Ok(drift) => drift,
            Err(Error::Refused(refusal)) if refusal.shows_drift() => Some(refusal.to_string()),
            Err(error) => {
                tracing::warn!(%error, runtime = name.as_str(), "cannot inspect the node");
                inspection.watch.hurry();
                None
            }
        };
        if let Some(how) = drift {
            inspection.drifted.insert(name.clone(), how);
        } else if let Err(error) = count_older_pods(transaction, name, &mut inspection).await {
            tracing::warn!(%error, runtime = name.as_str(), "cannot list the node's pods");
            inspection.watch.hurry();
        }
    }
    Ok(inspection)
}

/// Counts the pods of no class that started before the runtime's default class. The count changes
/// only when such a pod ends, so the bundle of each is watched.
async fn count_older_pods(
    transaction: &Transaction<'_>,
    name: &Name,
    inspection: &mut Inspection,
) -> Result<(), Error> {
    let Transaction { node, record, .. } = transaction;
    let Some(payload) = record.runtimes.get(name) else { return Ok(()) };
    let placement = node.place(record, name, payload)?;
    let Some(bundles) = older_pods(node, &placement, payload).await? else { return Ok(()) };
    for bundle in &bundles {
        inspection.watch.add(&node.root, bundle.path());
        if !node.root.exists(bundle.path()) {
            inspection.watch.hurry();
        }
    }
    inspection.older_pods.insert(name.clone(), bundles.len());
    Ok(())
}

/// Watches the pods that keep a replaced revision. containerd deletes a task's bundle as the task
/// ends, which is when that revision may go. CRI-O has no such place, and nor has a process outside
/// any container, so their revisions go at the next inspection.
async fn watch_users_of_retired(node: &Node, record: &Record, watch: &mut Watch) {
    let known =
        record.directories.values().flat_map(|directory| directory.retired.values().flatten());
    let users: BTreeSet<&String> = known.flatten().collect();
    if !users.is_empty()
        && let Some(socket) = node.socket()
        && let Ok(Status { containerd: Some(containerd), .. }) = socket.status(&node.root).await
    {
        let mut bundles = Bundle::all(&node.root, &containerd).unwrap_or_default();
        bundles.retain(|bundle| users.contains(&bundle.task.container));
        for bundle in &bundles {
            watch.add(&node.root, bundle.path());
        }
        // One of those pods has ended since the sweep looked, so its revision may be free already.
        if bundles.len() < users.len() {
            watch.hurry();
        }
    }
}

/// How one runtime has drifted, if it has.
async fn drift_of(
    transaction: &mut Transaction<'_>,
    name: &Name,
    revision: &Revision,
    inspection: &mut Inspection,
) -> Result<Option<String>, Error> {
    let node = transaction.node;
    let recorded =
        transaction.record.runtimes.get(name).filter(|payload| payload.revision() == *revision);
    let Some(payload) = recorded.cloned() else {
        return Ok(Some(format!("{RECORD} no longer has it")));
    };
    let placement = node.place(&transaction.record, name, &payload)?;
    let watch = &mut inspection.watch;
    if let Some(how) = drift_of_files(transaction, name, &placement, &payload, watch).await? {
        return Ok(Some(how));
    }
    if inspect_growth(transaction, name, &payload, watch).await? == Growth::Outgrown {
        inspection.outgrown.insert(name.clone());
    }
    let keep = Change::Install(name.clone(), payload.clone());
    transaction.find_daemon(&[&keep]).await?;
    let daemon = transaction.daemon.as_ref().map(|daemon| daemon.own.path.as_path());
    if let Some(path) = first_mislabelled(node, &transaction.record, name, &payload, daemon)? {
        return Ok(Some(format!("{path} has lost its SELinux label")));
    }
    for path in transaction.plan(&[&keep])?.watch {
        watch.add(&node.root, &path);
        // A new file beside an imported one may be imported too.
        if let Some(folder) = path.parent().filter(|folder| folder.as_str().ends_with(".d")) {
            watch.add_contents(&node.root, folder);
        }
    }
    // The plan is made again, since a file may have changed before it was watched.
    if let Some(how) = transaction.plan(&[&keep])?.drift() {
        return Ok(Some(how));
    }
    let Some(socket) = node.socket() else { return Ok(None) };
    if payload.handlers.is_empty() {
        return Ok(None);
    }
    let daemon = socket.status(&node.root).await?;
    let lost = payload.handlers.iter().find(|handler| !has_loaded(&daemon, &placement, handler));
    Ok(lost.map(|handler| format!("the daemon no longer has the handler {}", handler.name)))
}

async fn drift_of_files(
    transaction: &Transaction<'_>,
    name: &Name,
    placement: &Placement,
    payload: &Payload,
    watch: &mut Watch,
) -> Result<Option<String>, Error> {
    let Transaction { node, record, .. } = transaction;
    let binaries = placement.binaries(payload);
    // The devices are watched too. sysfs sends no event when a module is unloaded, but the module's
    // devices go with it.
    for path in binaries.iter().chain(&placement.devices(payload)) {
        watch.add(&node.root, path);
    }
    if files_of(payload).is_some() {
        let directory = placement.own_directory();
        let mut folders = Vec::new();
        let inventory = Inventory::scan(&node.root, &directory, |path, entry| {
            if entry == Entry::Folder && folders.len() < MAX_WATCHED_PER_RUNTIME {
                folders.push(path);
            }
        });
        if inventory.is_none() {
            return Ok(Some(format!("{directory} was removed or changed")));
        }
        // The checksums are written before the folder is watched, or the watch would take that
        // write for a change.
        ensure_checksums(node, record, name, placement, payload).await;
        for folder in folders {
            watch.add_contents(&node.root, &directory.join(folder));
        }
        watch.add_contents(&node.root, &directory);
        if let Some(path) = first_damaged(node, &directory).await? {
            return Ok(Some(format!("{path} was removed or changed")));
        }
    }
    Ok(binaries
        .iter()
        .find(|path| !node.root.exists(path))
        .map(|path| format!("{path} was removed")))
}
