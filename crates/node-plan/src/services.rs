//! What a runtime's services are called on a node, and which of them a change must stop.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{HostService, Name, Payload};

use crate::facts::Machine;
use crate::files::NodeFiles;
use crate::needs::files_of;
use crate::placement::Placement;
use crate::record::{Record, salvaged};
use crate::refusal::Refusal;

const PREFIX: &str = "shimwright-service-";

/// One service of one runtime. No name holds a dot, so two runtimes never share a unit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServiceId {
    /// The runtime that has the service.
    pub runtime: Name,
    /// The service's name within the runtime.
    pub name: Name,
}

impl ServiceId {
    /// The service `name` of `runtime`.
    pub fn new(runtime: &Name, name: &Name) -> Self {
        Self { runtime: runtime.clone(), name: name.clone() }
    }

    /// The service that has this unit, if it is one of ours.
    pub fn of_unit(unit: &str) -> Option<Self> {
        let (runtime, name) =
            unit.strip_prefix(PREFIX)?.strip_suffix(".service")?.split_once('.')?;
        Some(Self { runtime: runtime.parse().ok()?, name: name.parse().ok()? })
    }

    /// The name of the service's unit.
    pub fn unit(&self) -> String {
        format!("{}.service", self.stem())
    }

    /// The unit's `RuntimeDirectory`, which systemd keeps from the service's start to its end. So a
    /// plan sees without asking whether the service is up, and inotify tells when it goes down.
    pub fn runtime_directory(&self) -> Utf8PathBuf {
        Utf8Path::new("/run").join(self.stem())
    }

    pub(crate) fn stem(&self) -> String {
        format!("{PREFIX}{}.{}", self.runtime, self.name)
    }
}

/// A payload, and where it is on the node.
pub(crate) struct Placed<'a> {
    pub(crate) payload: &'a Payload,
    pub(crate) placement: Placement,
}

impl<'a> Placed<'a> {
    pub(crate) fn new(
        machine: &Machine,
        files: &dyn NodeFiles,
        record: &Record,
        runtime: &Name,
        payload: &'a Payload,
    ) -> Result<Self, Refusal> {
        Ok(Self { payload, placement: Placement::new(machine, files, record, runtime, payload)? })
    }
}

/// The services of `old` that must stop on the way to `new`, in their order: those that go, those
/// that change or run from a revision that does, and those that come `after` one of these.
pub(crate) fn outdated<'a>(old: &Placed<'a>, new: Option<&Placed<'_>>) -> Vec<&'a HostService> {
    let Some(new) = new else { return old.payload.services.iter().collect() };
    // A salvaged payload lacks the commands, but its revision shows that they are the same.
    let is_same_revision = salvaged::is_salvaged(old.payload)
        && files_of(old.payload).is_some_and(|found| Some(found) == files_of(new.payload));
    let mut outdated: Vec<&HostService> = Vec::new();
    if is_same_revision {
        return outdated;
    }
    for service in &old.payload.services {
        let program = |side: &Placed<'_>| side.placement.program(&service.command, &service.env);
        let stays = new.payload.services.contains(service) && program(old) == program(new);
        if !stays || outdated.iter().any(|earlier| service.after.contains(&earlier.name)) {
            outdated.push(service);
        }
    }
    outdated
}
