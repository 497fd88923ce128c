//! The plan for a batch of changes on one node.

use camino::Utf8PathBuf;
use shimwright_api::Name;
use shimwright_containerd_config as containerd;
use shimwright_crio_config as crio;

use crate::check::Check;
use crate::mirrors::NewRegistry;
use crate::paths::CURRENT;
use crate::record::{DaemonBinary, Record, Step, Swap};

/// The steps that make a batch of changes on one node, with the checks before them and the record
/// after them.
#[derive(Default)]
#[non_exhaustive]
pub struct NodePlan {
    /// The record once the changes are made.
    pub next: Record,
    /// What is to be done. A restart is among them only after [`crate::restart::add`].
    pub steps: Vec<Step>,
    /// What no running pod may use when the steps are taken.
    pub checks: Vec<Check>,
    /// The paths that the host watches for drift, since a change to any of them may change the
    /// plan.
    pub watch: Vec<Utf8PathBuf>,
    /// Those of the steps that move the runtimes' own links, and so change which programs pods run.
    pub links: Vec<Swap>,
    /// The edit of the daemon's config. `None` if the changes do not concern that config.
    pub config: Option<ConfigEdit>,
    /// The containerd that is to run, if it is not the one that runs now.
    pub successor: Option<DaemonBinary>,
    /// Whether any step changes a setting of the node itself, such as a sysctl. Such a change gets
    /// the guard and its boot service, even if it does not concern the daemon.
    pub changes_settings: bool,
    /// The registries whose mirrors must be asked.
    pub new_registries: Vec<NewRegistry>,
}

/// The part of a plan that the daemon loads when it starts.
#[derive(Default)]
#[non_exhaustive]
pub struct ConfigEdit {
    /// Those of the plan's steps that change the daemon's config, or its command.
    pub swaps: Vec<Swap>,
    /// The files that the edit rests on, with the main config first.
    pub sources: Vec<Utf8PathBuf>,
    /// What the rehearsal needs. `None` for a removal from a distribution that is not running,
    /// whose generated config may not be there to load.
    pub rehearsal: Option<RehearsalInput>,
    /// Whether the running daemon has other settings than the edited config, in ways that its list
    /// of handlers does not show. It must then be restarted.
    pub(crate) outdates_daemon: bool,
    /// Our handlers before the changes.
    pub(crate) old_handlers: Vec<HandlerBinary>,
    /// Our handlers after the changes.
    pub(crate) new_handlers: Vec<HandlerBinary>,
}

/// A handler, and the shim or OCI runtime that the config gives it.
#[derive(PartialEq)]
pub(crate) struct HandlerBinary {
    pub(crate) name: Name,
    pub(crate) binary: Utf8PathBuf,
}

/// What a rehearsal needs in order to tell whether the daemon reads the edit as it is meant.
#[allow(missing_docs, reason = "the variants say what their fields are")]
pub enum RehearsalInput {
    /// The config before the edit, what was ours in it, and the edit.
    Containerd {
        before: Box<containerd::Config>,
        ours: containerd::Footprint,
        edit: Box<containerd::Edit>,
    },
    /// The flags that name CRI-O's config, and our handlers and settings before and after the edit.
    Crio {
        flags: Vec<String>,
        replaced: Vec<crio::Handler>,
        wanted: Vec<crio::Handler>,
        settings: CrioSettingsChange,
    },
}

/// Our settings of CRI-O itself.
pub struct CrioSettingsChange {
    /// The settings before the edit.
    pub replaced: Vec<crio::Setting>,
    /// The settings after the edit.
    pub wanted: Vec<crio::Setting>,
}

impl NodePlan {
    /// Every file and link that changes, in order.
    pub fn swaps(&self) -> impl Iterator<Item = &Swap> {
        self.steps.iter().filter_map(Step::as_swap)
    }

    /// The files that change and that the daemon loads.
    pub fn config_swaps(&self) -> &[Swap] {
        self.config.as_ref().map_or(&[], |config| &config.swaps)
    }

    /// Whether any kernel module is loaded or unloaded.
    pub fn changes_modules(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Modules(_) | Step::NodeModules(_)))
    }

    /// Whether the node would be in danger if the installer died between the steps. If the change
    /// concerns no daemon and no setting of the node, its files can wait for the next installer to
    /// undo them.
    pub fn needs_guard(&self, has_daemon: bool) -> bool {
        self.changes_settings || self.steps.iter().any(|step| step.needs_guard(has_daemon))
    }

    /// What the plan does that no diff of a file shows, for a dry run. Services are started and
    /// stopped only on a node that `is_live`.
    pub fn effects_beyond_files(&self, is_live: bool) -> Vec<String> {
        let mut effects = Vec::new();
        for swap in self.links.iter().filter(|swap| !swap.path().ends_with(CURRENT)) {
            match swap {
                Swap::Link { path, after: Some(target), .. } => {
                    effects.push(format!("{path} would become a link to {target}"))
                }
                Swap::MoveAside { path, to } => {
                    effects.push(format!("{path} would be renamed to {to}"))
                }
                Swap::Link { .. } | Swap::File { .. } | Swap::HostFile { .. } => {}
            }
        }
        effects.extend(self.steps.iter().flat_map(|step| step.effects(is_live)));
        if let Some(successor) = &self.successor {
            effects.push(format!("the node would run {}", successor.path));
        }
        effects
    }

    /// How the node has drifted, if it has. Call this on the plan for a payload that is already
    /// installed, where any step means drift.
    pub fn drift(&self) -> Option<String> {
        // Only the likeliest cause is reported. A changed file may be why a service is down, so
        // files have the lowest rank.
        let ranked = self.steps.iter().map(Step::drift);
        match ranked.min_by_key(|drift| drift.rank) {
            Some(drift) => Some(drift.how),
            None => Some(format!("the daemon that runs is not {}", self.successor.as_ref()?.path)),
        }
    }
}
