//! The steps that change a node. Each holds enough to be undone.

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_containerd_config::FileChange;

use super::daemon::Service;
use super::modules::{ModuleChange, NodeModuleChange};
use super::service_change::ServiceChange;
use super::sysctl::SysctlChange;
use crate::file_state::FileState;

/// One change to a node.
///
/// A new variant does not compile until it has its wording and its guard here, its list in the
/// journal, its place in both orders, and its arm in the host's executor.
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

/// How a node has drifted, as shown by one step in the plan for an installed payload.
pub(crate) struct Drift {
    /// The rank is lower for drift that may be the cause of other drift. The lowest is reported.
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
            Self::NodeModules(change) => change.effects(),
            Self::Sysctl(change) => vec![change.effect()],
            Self::Service(_) if !is_live => Vec::new(),
            Self::Service(change) => vec![change.effect()],
            // A dry run shows files as diffs, and names the restart by itself. It takes a runtime's
            // own modules from the payload, since their files are not staged yet.
            Self::Swap(_) | Self::Modules(_) | Self::RestartDaemon(_) => Vec::new(),
        }
    }

    /// How a node has drifted, if it takes this step to put an installed payload back.
    pub(crate) fn drift(&self) -> Drift {
        let (rank, how) = match self {
            Self::Swap(swap) => (0, format!("{} was removed or changed", swap.path())),
            Self::Service(change) => (1, change.drift()),
            Self::Modules(change) => (2, change.drift()),
            Self::NodeModules(change) => (2, change.drift()),
            Self::Sysctl(change) => (2, change.drift()),
            Self::RestartDaemon(service) => (3, format!("{} has not loaded it", service.name)),
        };
        Drift { rank, how }
    }
}
