//! What a batch of changes comes to on one node.

use camino::Utf8PathBuf;
use shimwright_api::Name;
use shimwright_containerd_config as containerd;
use shimwright_crio_config as crio;

use crate::check::Check;
use crate::paths::CURRENT;
use crate::record::{DaemonBinary, Record, Step, Swap};

/// What a batch of changes comes to on one node.
#[derive(Default)]
#[non_exhaustive]
pub struct NodePlan {
    /// The record once the changes are made.
    pub next: Record,
    /// What is to be done. A restart is among them only after [`crate::restart::add`].
    pub steps: Vec<Step>,
    /// What must be out of use first.
    pub checks: Vec<Check>,
    /// The paths that the plan rests on. While none of them changes, neither does the plan.
    pub watch: Vec<Utf8PathBuf>,
    /// Those of the steps that move the runtimes' own links, and so change which programs pods run.
    pub links: Vec<Swap>,
    /// `None` if the changes do not concern the daemon's config.
    pub config: Option<ConfigEdit>,
    /// The containerd that is to run, if that is another than runs now.
    pub successor: Option<DaemonBinary>,
    /// Whether any step changes a setting of the node itself, such as a sysctl. Such a step is
    /// guarded, also at boot, whether or not a daemon is in play.
    pub changes_settings: bool,
}

/// The part of a plan that the daemon loads when it starts.
#[derive(Default)]
#[non_exhaustive]
pub struct ConfigEdit {
    /// Those of the plan's steps that change the daemon's config, or its command.
    pub swaps: Vec<Swap>,
    /// The files that the edit rests on, with the main config first.
    pub sources: Vec<Utf8PathBuf>,
    /// `None` for a removal from a generated config that is not there to be loaded.
    pub rehearsal: Option<RehearsalInput>,
    /// Whether the settings of a handler that was already there change.
    pub(crate) outdates_daemon: bool,
    /// Our handlers before the changes, and after them.
    pub(crate) old_handlers: Vec<HandlerBinary>,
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
    /// Those before the edit.
    pub replaced: Vec<crio::Setting>,
    /// Those after it.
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

    /// Whether the node would be in danger if the installer died between the steps. Without a
    /// daemon in play, files alone can wait for the next installer.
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

    /// For the plan of a payload that is installed: how the node has drifted from it, if it has.
    pub fn drift(&self) -> Option<String> {
        // A changed file may be why a service is down, so the lowest rank is the one that is told.
        let ranked = self.steps.iter().map(Step::drift);
        match ranked.min_by_key(|drift| drift.rank) {
            Some(drift) => Some(drift.how),
            None => Some(format!("the daemon that runs is not {}", self.successor.as_ref()?.path)),
        }
    }
}
