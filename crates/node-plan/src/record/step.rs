//! The steps that change a node. Each holds enough to be undone.

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_containerd_config::FileChange;

use super::daemon::Service;
use super::modules::{ModuleChange, NodeModuleChange};
use super::service_change::{ServiceAction, ServiceChange};
use super::service_id::ServiceId;
use super::sysctl::SysctlChange;
use crate::file_state::FileState;

/// One change to a node.
///
/// The compiler shows each place that a new kind of step must be given: its wording and its guard
/// here, the journal's format, both orders, and the host's executor.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// Replaces a file or a link.
    Swap(Swap),
    /// Loads and unloads one runtime's kernel modules.
    Modules(ModuleChange),
    /// Loads and unloads the node's own kernel modules.
    NodeModules(NodeModuleChange),
    /// Sets a sysctl in the running kernel.
    Sysctl(SysctlChange),
    /// Starts or stops one of a runtime's services or snapshotters.
    Service(ServiceChange),
    /// Restarts the daemon, on the way there and again on the way back.
    RestartDaemon(Service),
}

/// One file or link, before and after a change. `None` means that nothing is there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "kind")]
#[allow(missing_docs, reason = "the variants say what their fields are")]
pub enum Swap {
    /// A file's text.
    File {
        path: Utf8PathBuf,
        before: Option<String>,
        after: Option<String>,
        #[serde(rename = "scratch")]
        draft: DraftPlace,
    },
    /// A symbolic link's target.
    Link { path: Utf8PathBuf, before: Option<Utf8PathBuf>, after: Option<Utf8PathBuf> },
    /// Someone else's file or folder is renamed, to make way for a link.
    #[serde(rename = "aside")]
    MoveAside { path: Utf8PathBuf, to: Utf8PathBuf },
    /// A host file, which is replaced whole, with its mode and its owner.
    HostFile { path: Utf8PathBuf, before: Option<FileState>, after: Option<FileState> },
}

/// Where a file's temporary copies go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DraftPlace {
    /// In the file's own folder.
    Beside,
    /// One folder up, because a daemon reads or watches every file in the file's own folder.
    Above,
}

impl Swap {
    /// The swap that makes an edit of containerd's config.
    pub fn of_edit(change: &FileChange, draft: DraftPlace) -> Self {
        Self::File {
            path: change.path.clone(),
            before: change.before.clone(),
            after: change.after.clone(),
            draft,
        }
    }

    /// The file or link that is changed.
    pub fn path(&self) -> &Utf8Path {
        let (Self::File { path, .. }
        | Self::Link { path, .. }
        | Self::MoveAside { path, .. }
        | Self::HostFile { path, .. }) = self;
        path
    }

    /// Whether the node is any different afterwards.
    pub fn changes_anything(&self) -> bool {
        match self {
            Self::File { before, after, .. } => before != after,
            Self::Link { before, after, .. } => before != after,
            Self::MoveAside { .. } => true,
            Self::HostFile { before, after, .. } => before != after,
        }
    }
}

/// What it means that an installed payload's plan has a step.
pub(crate) struct Drift {
    /// Lower for what may be the cause of another.
    pub(crate) rank: u8,
    pub(crate) how: String,
}

impl Step {
    /// The swap, if the step is one.
    pub fn as_swap(&self) -> Option<&Swap> {
        if let Self::Swap(swap) = self { Some(swap) } else { None }
    }

    /// Whether the node would be in danger if the installer died after this step.
    pub(crate) fn needs_guard(&self, has_daemon: bool) -> bool {
        match self {
            Self::Modules(_) | Self::NodeModules(_) | Self::Sysctl(_) => true,
            Self::Swap(_) | Self::Service(_) | Self::RestartDaemon(_) => has_daemon,
        }
    }

    /// What a dry run says of this step, beside the diffs of files.
    pub(crate) fn effects(&self, is_live: bool) -> Vec<String> {
        match self {
            Self::Swap(Swap::HostFile { path, before, after: Some(after) })
                if before.as_ref().is_none_or(|before| before.mode != after.mode) =>
            {
                vec![format!("{path} would get the mode {:04o}", after.mode)]
            }
            Self::NodeModules(change) => {
                let unloaded = change.unload.iter().chain(&change.release).map(|module| {
                    format!("the module {module} would be unloaded, unless it is in use")
                });
                let loaded = change
                    .load
                    .iter()
                    .chain(&change.restore)
                    .map(|module| format!("the node's own module {module} would be loaded"));
                unloaded.chain(loaded).collect()
            }
            Self::Sysctl(change) => {
                let now = change.before.as_deref().unwrap_or("nothing");
                vec![format!("the sysctl {} would go from {now} to {}", change.name, change.after)]
            }
            Self::Service(_) if !is_live => Vec::new(),
            Self::Service(change) => {
                let done = match change.action {
                    ServiceAction::Stop | ServiceAction::StopLast => "stopped",
                    ServiceAction::Start | ServiceAction::Revive => "started",
                };
                vec![match &change.service {
                    service @ ServiceId::Listed { runtime, .. } => {
                        format!("{service} of {runtime} would be {done}")
                    }
                    snapshotter @ ServiceId::Snapshotter(_) => {
                        format!("{snapshotter} would be {done}")
                    }
                }]
            }
            // A dry run shows files as diffs, and names the restart by itself. It takes a runtime's
            // own modules from the payload, since their files are not staged yet.
            Self::Swap(_) | Self::Modules(_) | Self::RestartDaemon(_) => Vec::new(),
        }
    }

    /// How a node has drifted, if it takes this step to put an installed payload back.
    pub(crate) fn drift(&self) -> Drift {
        let (rank, how) = match self {
            Self::Swap(swap) => (0, format!("{} was removed or changed", swap.path())),
            Self::Service(change) => (1, format!("{} is not running", change.service)),
            Self::Modules(change) if change.changes_only_surroundings() => (
                2,
                "a replaced module is loaded again, or the firmware path has changed".to_owned(),
            ),
            Self::Modules(change) => {
                let names = Vec::from_iter(change.after.iter().map(|module| module.name.as_str()));
                (2, format!("not all of the modules {} are loaded", names.join(", ")))
            }
            Self::NodeModules(change) if change.unload.is_empty() => {
                (2, format!("not all of the modules {} are loaded", change.load.join(", ")))
            }
            Self::NodeModules(change) => (
                2,
                format!("the kernel has loaded {}, despite the block", change.unload.join(", ")),
            ),
            Self::Sysctl(change) => {
                (2, format!("the sysctl {} is no longer {}", change.name, change.after))
            }
            Self::RestartDaemon(service) => (3, format!("{} has not loaded it", service.name)),
        };
        Drift { rank, how }
    }
}
