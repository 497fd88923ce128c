//! What must be out of use before a change is made.
//!
//! A check is data, and not its answer, because a pod may start at any time. The host runs the checks
//! before it stages anything, and again just before the switch. One that finds pods gives a
//! [`Blocker`](crate::blocker::Blocker).

use std::collections::BTreeSet;

use camino::Utf8PathBuf;
use shimwright_api::{Handler, Name, Payload, ResourceName};

use crate::change::Change;
use crate::facts::Machine;
use crate::files::NodeFiles;
use crate::needs::files_of;
use crate::placement::Placement;
use crate::record::{Directory, Record};
use crate::refusal::Refusal;
use crate::services::{Placed, outdated};

/// Something that no running pod may use when a change is made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Check {
    /// The pods that hold this extended resource would lose their files, and maybe their module.
    ResourceIsUnused(ResourceName),
    /// A running pod needs its handler to restart a container, and it needs its programs' paths to
    /// be entered, to be stopped, and to live through a restart of the daemon.
    PartsAreUnused(Parts),
    /// Any pod of a runtime's may need any of its services.
    ServicesAreUnused {
        /// The services that are to be restarted or stopped.
        services: Vec<Name>,
        /// What shows that a pod is the runtime's.
        parts: Parts,
        /// The snapshotters whose containers are the runtime's, though they have no class.
        snapshotters: Vec<Name>,
    },
    /// Containers of no class may have their files in this snapshotter, which goes.
    SnapshotterIsUnused(Name),
}

/// Some of what a runtime has put on the node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Parts {
    /// Handlers in the daemon's config.
    pub handlers: Vec<Name>,
    /// Programs, or whole directories.
    pub files: Vec<Utf8PathBuf>,
    /// Symbolic links. A link is in use only by those who go through it, and not by all who use its
    /// target.
    pub links: Vec<Utf8PathBuf>,
}

/// The checks for one change. It reads none of the new revision's files, so it works before staging.
///
/// # Errors
///
/// If the installed revision cannot be placed, or an undo could take the default program from a pod.
pub fn checks_for(
    record: &Record,
    machine: &Machine,
    files: &dyn NodeFiles,
    change: &Change,
) -> Result<Vec<Check>, Refusal> {
    let mut checks = Vec::from_iter(check_of_default_programs(record, machine, files, change)?);
    let Some(old) = record.runtimes.get(change.name()) else { return Ok(checks) };
    if let Some(resource) = outdated_resource(record, change) {
        checks.push(Check::ResourceIsUnused(resource.clone()));
    }
    let placement = Placement::new(machine, files, record, change.name(), old)?;
    checks.extend(check_of_services(record, machine, files, change, old)?);
    let mut going = parts_that_go(&placement, old, change.payload());
    // A program stays for the pods of no class when its handler is only left out.
    if record.directories.get(change.name()).is_some_and(Directory::has_been_default)
        && let Some(new) = change.payload()
    {
        going.files = without(going.files, &placement.binaries_with_left_out(new));
    }
    if going != Parts::default() {
        checks.push(Check::PartsAreUnused(going));
    }
    checks.extend(possible_defaults_that_go(old, change.payload()).map(Check::SnapshotterIsUnused));
    Ok(checks)
}

fn check_of_services(
    record: &Record,
    machine: &Machine,
    files: &dyn NodeFiles,
    change: &Change,
    old: &Payload,
) -> Result<Option<Check>, Refusal> {
    if old.services.is_empty() {
        return Ok(None);
    }
    let old = Placed::new(machine, files, record, change.name(), old)?;
    let new = (change.payload())
        .map(|payload| Placed::new(machine, files, record, change.name(), payload))
        .transpose()?;
    let stopping = outdated(&old, new.as_ref());
    if stopping.is_empty() {
        return Ok(None);
    }
    let handlers = old.payload.handlers.iter().map(|handler| handler.name.clone());
    let mut parts = Parts { handlers: handlers.collect(), ..Parts::default() };
    if files_of(old.payload).is_some() {
        parts.files.push(old.placement.directory.clone());
    }
    let supplied = old.payload.snapshotters.iter().map(|snapshotter| &snapshotter.name);
    let named = supplied.chain(&old.payload.containerd.default_snapshotter).cloned();
    let snapshotters = Vec::from_iter(BTreeSet::from_iter(named));
    if parts == Parts::default() && snapshotters.is_empty() {
        return Ok(None);
    }
    let services = stopping.iter().map(|service| service.name.clone()).collect();
    Ok(Some(Check::ServicesAreUnused { services, parts, snapshotters }))
}

/// The change that must come before `change`, if its `checks` wait for pods of no class. Those keep
/// coming for as long as the runtime is the node's default, so the wait would never end.
pub fn withdrawal_before(record: &Record, change: &Change, checks: &[Check]) -> Option<Change> {
    let installed = record.runtimes.get(change.name())?;
    let default_handler = installed.default_handler();
    let default_snapshotter = installed.default_snapshotter();
    let directory = record.directories.get(change.name());
    let holds_default_program = |path: &Utf8PathBuf| {
        let mut programs = directory.into_iter().flat_map(|directory| &directory.default_programs);
        programs.any(|program| program.starts_with(path))
    };
    let would_never_pass = |check: &Check| match check {
        Check::PartsAreUnused(parts) => default_handler.is_some_and(|handler| {
            let may_lose_its_link =
                !parts.links.is_empty() && parts.handlers.contains(&handler.name);
            may_lose_its_link || parts.files.iter().any(holds_default_program)
        }),
        Check::ServicesAreUnused { .. } => {
            default_handler.is_some() || default_snapshotter.is_some()
        }
        Check::SnapshotterIsUnused(name) => {
            let of_handler =
                default_handler.and_then(|handler| handler.containerd.snapshotter.as_ref());
            default_snapshotter == Some(name) || of_handler == Some(name)
        }
        Check::ResourceIsUnused(_) => false,
    };
    checks.iter().any(would_never_pass).then(|| {
        let withdrawn = Payload { defaults_withdrawn: true, ..installed.clone() };
        Change::Install(change.name().clone(), withdrawn)
    })
}

/// The runtime's extended resource, if the change gives the runtime other files or removes it.
pub fn outdated_resource<'a>(record: &'a Record, change: &Change) -> Option<&'a ResourceName> {
    let old = record.runtimes.get(change.name())?;
    let resource = &old.device_plugin.as_ref()?.resource;
    change.payload().is_none_or(|new| new.revision() != old.revision()).then_some(resource)
}

/// Pods of no class still call their program once its class has stepped aside, or has been undone.
fn check_of_default_programs(
    record: &Record,
    machine: &Machine,
    files: &dyn NodeFiles,
    change: &Change,
) -> Result<Option<Check>, Refusal> {
    let (Some(new), Some(directory)) = (change.payload(), record.directories.get(change.name()))
    else {
        return Ok(None);
    };
    let placement = Placement::new(machine, files, record, change.name(), new)?;
    // Such a pod may start before the proof ends, and an undo brings the old revision's files back.
    if let Some(program) = placement.default_program(new)
        && let Some(old) = record.runtimes.get(change.name())
        && files_of(old).is_some()
        && !placement.binaries_with_left_out(old).contains(&program)
        && !files.has(&program)
    {
        return Err(Refusal::NewDefault(program));
    }
    let called = Vec::from_iter(directory.default_programs.iter().cloned());
    let going = without(called, &placement.binaries_with_left_out(new));
    if going.is_empty() {
        return Ok(None);
    }
    Ok(Some(Check::PartsAreUnused(Parts { files: going, ..Parts::default() })))
}

/// The snapshotters that go, and that are the default or may have been: no handler accounts for them.
fn possible_defaults_that_go(old: &Payload, new: Option<&Payload>) -> impl Iterator<Item = Name> {
    let stays = move |name: &Name| {
        new.is_some_and(|new| new.snapshotters.iter().any(|supplied| supplied.name == *name))
    };
    let may_be_default = move |name: &Name| {
        let names_it = |handler: &&Handler| handler.containerd.snapshotter.as_ref() == Some(name);
        let users: Vec<&Handler> = old.handlers.iter().filter(names_it).collect();
        old.containerd.default_snapshotter.as_ref() == Some(name)
            || users.is_empty()
            || users.iter().any(|handler| handler.default)
    };
    let supplied = old.snapshotters.iter().map(|snapshotter| snapshotter.name.clone());
    supplied.filter(move |name| !stays(name) && may_be_default(name))
}

fn parts_that_go(placement: &Placement, old: &Payload, new: Option<&Payload>) -> Parts {
    let is_ours =
        |path: &Utf8PathBuf| files_of(old).is_some() && path.starts_with(&placement.directory);
    let goes = |handler: &&Handler| {
        let Some(binary) = placement.binary(handler) else { return false };
        let successor = new.and_then(|new| new.handler(handler.name.as_str()));
        let Some(new_binary) = successor.and_then(|next| placement.binary(next)) else {
            return true;
        };
        let supplies_snapshotter = |payload: &Payload| {
            let wanted = handler.containerd.snapshotter.as_ref();
            payload.snapshotters.iter().any(|supplied| Some(&supplied.name) == wanted)
        };
        let binary_moves = is_ours(&binary) && new_binary != binary;
        binary_moves || supplies_snapshotter(old) && !new.is_some_and(supplies_snapshotter)
    };
    let mut links = placement.links(old);
    let mut files = vec![placement.directory.clone()];
    if let Some(new) = new {
        files = without(placement.binaries(old), &placement.binaries(new));
        links = without(links, &placement.links(new));
    }
    files.retain(is_ours);
    let handlers = old.handlers.iter().filter(goes).map(|handler| handler.name.clone());
    Parts { handlers: handlers.collect(), files, links }
}

fn without(mut paths: Vec<Utf8PathBuf>, staying: &[Utf8PathBuf]) -> Vec<Utf8PathBuf> {
    paths.retain(|path| !staying.contains(path));
    paths
}
