//! The services that a runtime has on a node, whether each is up, and which a change must stop.
//!
//! They come from a payload's `snapshotters` and from its `services`.

use camino::Utf8PathBuf;
use shimwright_api::{HostService, Name, Payload};

use crate::change::Change;
use crate::facts::Machine;
use crate::files::NodeFiles;
use crate::needs::files_of;
use crate::placement::Placement;
use crate::program::Program;
use crate::record::{Record, ServiceId, salvaged};
use crate::refusal::Refusal;

/// The services of a payload that `record` has under `runtime`.
pub fn installed(record: &Record, runtime: &Name, payload: &Payload) -> Vec<ServiceId> {
    let supplied = payload.snapshotters.iter().map(|own| ServiceId::Snapshotter(own.name.clone()));
    let listed = payload.services.iter().map(|own| ServiceId::new(runtime, &own.name));
    supplied.chain(listed).filter(|service| has_unit(record, service)).collect()
}

/// Whether the node has a unit for the service. A node with CRI-O runs no snapshotter, whatever its
/// payloads say.
fn has_unit(record: &Record, service: &ServiceId) -> bool {
    service.as_snapshotter().is_none_or(|name| record.snapshotters.contains_key(name))
}

/// The path that shows whether a service is up. With it a plan need not ask systemd, and inotify
/// can tell when the service goes down.
pub(crate) fn sign_of_life(record: &Record, service: &ServiceId) -> Option<Utf8PathBuf> {
    match service {
        ServiceId::Listed { .. } => Some(service.runtime_directory()),
        ServiceId::Snapshotter(name) => record.snapshotters.get(name).cloned(),
    }
}

/// Whether a service is up. A snapshotter is up only while it listens on its socket.
pub fn is_up(files: &dyn NodeFiles, record: &Record, service: &ServiceId) -> bool {
    sign_of_life(record, service).is_some_and(|path| match service {
        ServiceId::Listed { .. } => files.has(&path),
        ServiceId::Snapshotter(_) => files.is_listened_on(&path),
    })
}

/// A service as one revision runs it. It must be restarted if any of this changes.
#[derive(PartialEq)]
pub(crate) struct PlacedService<'a> {
    pub(crate) id: ServiceId,
    pub(crate) program: Program,
    pub(crate) definition: Definition<'a>,
}

/// What makes a service's unit, beside its program.
#[derive(PartialEq)]
pub(crate) enum Definition<'a> {
    Listed { runtime: &'a Name, service: &'a HostService },
    Snapshotter { name: &'a Name, socket: Utf8PathBuf },
}

impl PlacedService<'_> {
    fn comes_after(&self, earlier: &Self) -> bool {
        match (&self.definition, &earlier.id) {
            (Definition::Listed { service, .. }, ServiceId::Listed { name, .. }) => {
                service.after.contains(name)
            }
            _ => false,
        }
    }
}

/// What one change does to its runtime's services. Each list is in the order in which they start.
pub(crate) struct Transition<'a> {
    /// The services that must stop: those that go, those that change or run from a revision that
    /// does, and those that come `after` one of these.
    pub(crate) outdated: Vec<PlacedService<'a>>,
    /// The services that the runtime has, and that need not stop.
    pub(crate) staying: Vec<ServiceId>,
    /// The services of the new payload.
    pub(crate) wanted: Vec<PlacedService<'a>>,
}

impl<'a> Transition<'a> {
    pub(crate) fn of(
        record: &'a Record,
        machine: &Machine,
        files: &dyn NodeFiles,
        change: &'a Change,
    ) -> Result<Self, Refusal> {
        let runtime = change.name();
        let place = |payload: Option<&'a Payload>| -> Result<Vec<PlacedService<'a>>, Refusal> {
            match payload {
                Some(payload)
                    if !(payload.services.is_empty() && payload.snapshotters.is_empty()) =>
                {
                    let placement = Placement::new(machine, files, record, runtime, payload)?;
                    Ok(placed(runtime, payload, &placement))
                }
                _ => Ok(Vec::new()),
            }
        };
        let (old, new) = (record.runtimes.get(runtime), change.payload());
        // A salvaged payload lacks its services' commands, so they cannot be compared. If it stands
        // for the same revision, they are the same.
        let is_same_revision = old.zip(new).is_some_and(|(old, new)| {
            salvaged::is_salvaged(old) && files_of(old).is_some() && files_of(old) == files_of(new)
        });
        let wanted = place(new)?;
        let mut outdated: Vec<PlacedService<'a>> = Vec::new();
        let mut staying = Vec::new();
        for service in place(old)?.into_iter().filter(|service| has_unit(record, &service.id)) {
            let follows_one = outdated.iter().any(|earlier| service.comes_after(earlier));
            let is_same = |successor: &PlacedService<'a>| {
                if is_same_revision { successor.id == service.id } else { *successor == service }
            };
            if wanted.iter().any(is_same) && !follows_one {
                staying.push(service.id);
            } else {
                outdated.push(service);
            }
        }
        Ok(Self { outdated, staying, wanted })
    }
}

fn placed<'a>(
    runtime: &'a Name,
    payload: &'a Payload,
    placement: &Placement,
) -> Vec<PlacedService<'a>> {
    let supplied = payload.snapshotters.iter().map(|snapshotter| PlacedService {
        id: ServiceId::Snapshotter(snapshotter.name.clone()),
        program: placement.program(&snapshotter.command, &snapshotter.env),
        definition: Definition::Snapshotter {
            name: &snapshotter.name,
            socket: placement.inside(snapshotter.socket.as_str()),
        },
    });
    let listed = payload.services.iter().map(|service| PlacedService {
        id: ServiceId::new(runtime, &service.name),
        program: placement.program(&service.command, &service.env),
        definition: Definition::Listed { runtime, service },
    });
    supplied.chain(listed).collect()
}
