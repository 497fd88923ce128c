//! The steps of a change, written down before the first is taken.

use serde::{Deserialize, Serialize};

use super::daemon::Service;
use super::modules::{ModuleChange, NodeModuleChange};
use super::service_change::{ServiceChange, SnapshotterChange};
use super::step::{Step, Swap};
use super::sysctl::SysctlChange;

/// The steps of one change. While the journal is on disk, its change is not confirmed, and whoever
/// finds it undoes it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Journal {
    /// The steps. Those of one kind are in the order in which they are taken, and
    /// [`sequence`](crate::sequence) decides the order of the kinds.
    pub steps: Vec<Step>,
}

/// The journal as its file has it, with a list for each kind of step.
#[derive(Default, Serialize, Deserialize)]
struct Stored {
    swaps: Vec<Swap>,
    restart: Option<Service>,
    /// Only release 0.1.0 filled this list.
    #[serde(default)]
    snapshotters: Vec<SnapshotterChange>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    services: Vec<ServiceChange>,
    #[serde(default)]
    modules: Vec<ModuleChange>,
    #[serde(default, rename = "nodeModules", skip_serializing_if = "Vec::is_empty")]
    node_modules: Vec<NodeModuleChange>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sysctls: Vec<SysctlChange>,
}

impl From<Stored> for Journal {
    fn from(stored: Stored) -> Self {
        let Stored { swaps, restart, snapshotters, services, modules, node_modules, sysctls } =
            stored;
        let mut steps: Vec<Step> = swaps.into_iter().map(Step::Swap).collect();
        steps.extend(modules.into_iter().map(Step::Modules));
        steps.extend(node_modules.into_iter().map(Step::NodeModules));
        steps.extend(sysctls.into_iter().map(Step::Sysctl));
        let of_snapshotters = snapshotters.into_iter().flat_map(SnapshotterChange::into_steps);
        steps.extend(of_snapshotters.chain(services).map(Step::Service));
        steps.extend(restart.map(Step::RestartDaemon));
        Self { steps }
    }
}

impl From<Journal> for Stored {
    fn from(journal: Journal) -> Self {
        let mut stored = Self::default();
        for step in journal.steps {
            match step {
                Step::Swap(swap) => stored.swaps.push(swap),
                Step::Modules(change) => stored.modules.push(change),
                Step::NodeModules(change) => stored.node_modules.push(change),
                Step::Sysctl(change) => stored.sysctls.push(change),
                Step::Service(change) => stored.services.push(change),
                Step::RestartDaemon(service) => stored.restart = Some(service),
            }
        }
        stored
    }
}

impl Journal {
    /// The files and links that change, in order.
    pub fn swaps(&self) -> impl Iterator<Item = &Swap> {
        self.steps.iter().filter_map(Step::as_swap)
    }

    /// The daemon's service, if the change restarts it.
    pub fn restart(&self) -> Option<&Service> {
        self.steps.iter().find_map(|step| match step {
            Step::RestartDaemon(service) => Some(service),
            _ => None,
        })
    }

    /// Whether the change may load a kernel module, which can panic the kernel.
    pub fn loads_modules(&self) -> bool {
        let loads = |step: &Step| match step {
            Step::Modules(change) => !change.after.is_empty(),
            Step::NodeModules(change) => !change.load.is_empty(),
            _ => false,
        };
        self.steps.iter().any(loads)
    }

    /// The same change, for an undo that has no daemon to restart: the daemon is down, or it never
    /// loaded the change.
    #[must_use]
    pub fn without_restart(mut self) -> Self {
        self.steps.retain(|step| !matches!(step, Step::RestartDaemon(_)));
        self
    }
}
