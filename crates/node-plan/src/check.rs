//! What must be out of use before a change is made.
//!
//! A check is data, and not its answer, because a pod may start at any time. The host runs the checks
//! before it stages anything, and again just before the switch. One that finds pods gives a
//! [`Blocker`](crate::blocker::Blocker).

use camino::Utf8PathBuf;
use shimwright_api::{Handler, Name, Payload, ResourceName};

use crate::change::Change;
use crate::facts::Machine;
use crate::files::NodeFiles;
use crate::needs::files_of;
use crate::placement::Placement;
use crate::record::Record;
use crate::refusal::Refusal;

/// Something that no running pod may use when a change is made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Check {
    /// The pods that hold this extended resource would lose their files, and maybe their module.
    ResourceIsUnused(ResourceName),
    /// A running pod needs its handler to restart a container, and it needs its programs' paths to
    /// be entered, to be stopped, and to live through a restart of the daemon.
    PartsAreUnused(Parts),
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
/// If the installed revision cannot be placed.
pub fn checks_for(
    record: &Record,
    machine: &Machine,
    files: &dyn NodeFiles,
    change: &Change,
) -> Result<Vec<Check>, Refusal> {
    let Some(old) = record.runtimes.get(change.name()) else { return Ok(Vec::new()) };
    let mut checks = Vec::new();
    if let Some(resource) = outdated_resource(record, change) {
        checks.push(Check::ResourceIsUnused(resource.clone()));
    }
    let placement = Placement::new(machine, files, record, change.name(), old)?;
    let going = parts_that_go(&placement, old, change.payload());
    if going != Parts::default() {
        checks.push(Check::PartsAreUnused(going));
    }
    Ok(checks)
}

/// The runtime's extended resource, if the change gives the runtime other files or removes it.
pub fn outdated_resource<'a>(record: &'a Record, change: &Change) -> Option<&'a ResourceName> {
    let old = record.runtimes.get(change.name())?;
    let resource = &old.device_plugin.as_ref()?.resource;
    change.payload().is_none_or(|new| new.revision() != old.revision()).then_some(resource)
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
