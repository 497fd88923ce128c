//! When a runtime is the node's default handler and snapshotter, and when the node has its own.

use shimwright_api::{Name, Payload};

use crate::change::Change;
use crate::facts::{Daemon, Machine};
use crate::files::NodeFiles;
use crate::record::{Directory, Manager, ProcessId, Record, salvaged};
use crate::refusal::Refusal;
use crate::services::Transition;

/// A commit that comes before a change, and makes all of it but the defaults.
///
/// Nothing keeps containers from starting under a default: a pod may tolerate any taint, and a
/// running pod may restart a container. So the services that they would need are confirmed first,
/// and an undo of the defaults stops none.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ServicesFirst {
    /// The change, with its defaults withdrawn.
    pub without_defaults: Change,
    /// The change that takes that commit back, if the defaults then fail. Unlike an undo, it has
    /// checks for pods. `None` if the installed payload was salvaged, and so is not known whole.
    pub way_back: Option<Change>,
}

/// Whether a node with this `daemon` can take a change in two commits, as [`services_first`] asks. Only
/// containerd takes our defaults, and a daemon that a person restarts loads none during the proof.
pub fn can_prove_services_first(daemon: &Daemon) -> bool {
    daemon.engine.is_containerd()
        && daemon.service().is_some_and(|service| service.manager != Manager::Person)
}

/// The commit that must come before `change`, if that both starts a service and brings a default
/// whose containers may need it.
///
/// # Errors
///
/// If the installed revision or the new one cannot be placed.
pub fn services_first(
    record: &Record,
    machine: &Machine,
    files: &dyn NodeFiles,
    change: &Change,
) -> Result<Option<ServicesFirst>, Refusal> {
    let Change::Install(name, new) = change else { return Ok(None) };
    let old = record.runtimes.get(name);
    if !brings_default_with_service(old, new) {
        return Ok(None);
    }
    let Transition { staying, wanted, .. } = Transition::of(record, machine, files, change)?;
    if wanted.iter().all(|service| staying.contains(&service.id)) {
        return Ok(None);
    }
    let way_back = match old {
        None => Some(Change::Remove(name.clone())),
        Some(old) if salvaged::is_salvaged(old) => None,
        Some(old) => Some(Change::Install(name.clone(), old.clone())),
    };
    let withdrawn = Payload { defaults_withdrawn: true, ..new.clone() };
    Ok(Some(ServicesFirst { without_defaults: Change::Install(name.clone(), withdrawn), way_back }))
}

fn brings_default_with_service(old: Option<&Payload>, new: &Payload) -> bool {
    let brings_snapshotter = new.serves_default_snapshotter()
        && old.and_then(Payload::default_snapshotter) != new.default_snapshotter();
    let serves_handler = new.default_handler().is_some_and(|handler| {
        !new.services.is_empty() || handler.containerd.snapshotter.is_some()
    });
    brings_snapshotter || serves_handler && old.and_then(Payload::default_handler).is_none()
}

/// The daemon that had the runtime's defaults when they were withdrawn, if only a person can restart
/// it. It keeps those defaults for as long as it lives.
pub fn daemon_with_withdrawn_defaults(record: &Record, name: &Name) -> Option<ProcessId> {
    if !record.runtimes.get(name)?.defaults_withdrawn {
        return None;
    }
    Some(record.unproven.get(name)?.daemon)
}

/// The change that makes the installed revision the default again, after an upgrade has failed.
/// `None` if that revision has its defaults, or has never been proven with them.
pub fn restoration(record: &Record, name: &Name) -> Option<Change> {
    let installed = record.runtimes.get(name).filter(|payload| payload.defaults_withdrawn)?;
    if *record.former_defaults.get(name)? != installed.revision() {
        return None;
    }
    Some(Change::Install(name.clone(), Payload { defaults_withdrawn: false, ..installed.clone() }))
}

/// Whether the runtime was the node's default, and no longer gets new pods of no class. That is so
/// after a [withdrawal](crate::check::withdrawal_before), and once its payload has no default class
/// on this node.
pub fn are_given_back(record: &Record, name: &Name) -> bool {
    let Some(installed) = record.runtimes.get(name) else { return false };
    let has_been_default = record.directories.get(name).is_some_and(Directory::has_been_default);
    installed.defaults_withdrawn || has_been_default && installed.default_handler().is_none()
}
