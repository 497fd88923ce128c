//! Whether a trial is fair to a new runtime, which runs there without the rest of its change.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Binary, Handler, Options};

use super::succession::Succession;
use crate::node_plan::NodePlan;
use crate::paths::CURRENT;
use crate::record::{Record, Step, Swap};

/// What follows if a new runtime cannot even run a container of its own, while its predecessor can.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OwnFailure {
    /// The change fails.
    Refuse,
    /// The runtime may lack something that the switch brings, so only the proof can tell.
    LeaveToProof,
}

impl OwnFailure {
    /// A failure is left to the proof if `plan` also brings a kernel module, a service, a sysctl, a
    /// host file, a link to another of the runtime's files, other options, or a shim's environment.
    /// `resolved_after` says where a path leads after the switch.
    pub fn of(
        record: &Record,
        plan: &NodePlan,
        successions: &[Succession],
        resolved_after: impl Fn(&Utf8Path) -> Option<Utf8PathBuf>,
    ) -> Self {
        let leads_to_successor = |link: &Utf8Path| {
            let Some(target) = resolved_after(link) else { return false };
            successions.iter().any(|succession| succession.successor.file.starts_with(&target))
        };
        let is_other_link = |swap: &Swap| match swap {
            Swap::Link { path, after: Some(_), .. } => {
                !path.ends_with(CURRENT) && !leads_to_successor(path)
            }
            _ => false,
        };
        let prepares_node = plan.steps.iter().any(may_serve_a_runtime);
        let may_lack_something = |class: &Handler| {
            // A default class gets no benefit of the doubt for steps: any new pod would meet it at once.
            let may_need_steps = prepares_node && !class.default;
            may_need_steps || has_other_options(record, class) || has_shim_environment(class)
        };
        let mut classes = successions.iter().flat_map(|succession| &succession.classes);
        if plan.changes_modules()
            || plan.links.iter().any(is_other_link)
            || classes.any(may_lack_something)
        {
            Self::LeaveToProof
        } else {
            Self::Refuse
        }
    }
}

/// Whether an OCI runtime may need what the step does. A snapshotter is there only for containerd.
fn may_serve_a_runtime(step: &Step) -> bool {
    match step {
        Step::Service(change) => change.service.as_snapshotter().is_none(),
        Step::Swap(swap) => matches!(swap, Swap::HostFile { .. }),
        Step::Sysctl(_) => true,
        Step::Modules(_) | Step::NodeModules(_) | Step::RestartDaemon(_) => false,
    }
}

/// Whether the class's options change. The trial has only those that the daemon has loaded.
fn has_other_options(record: &Record, class: &Handler) -> bool {
    let old = record.runtimes.values().find_map(|payload| payload.handler(class.name.as_str()));
    old.map(options_of).unwrap_or_default() != options_of(class)
}

fn options_of(class: &Handler) -> [Options; 2] {
    [class.containerd.options.clone(), class.crio.options.clone()]
}

/// The trial calls gVisor's runsc itself, and so misses what the launcher of its shim sets.
fn has_shim_environment(class: &Handler) -> bool {
    class.has_environment() && matches!(class.binary, Binary::Shim(_))
}
