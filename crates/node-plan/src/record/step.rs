//! The steps that change a node. Each holds enough to be undone.

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_api::Name;
use shimwright_containerd_config::FileChange;

use super::daemon::Service;
use super::modules::{ModuleChange, NodeModuleChange};
use super::service_change::ServiceChange;
use super::sysctl::SysctlChange;
use crate::file_state::FileState;

/// One change to a node.
///
/// The compiler shows each place that a new kind of
/// step must be given: the journal's format, both orders, drift, and the host's executor.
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
    /// Starts, restarts or stops a snapshotter.
    Snapshotter(SnapshotterChange),
    /// Starts or stops one of a runtime's services.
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

/// A snapshotter that a change starts, restarts or stops.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SnapshotterChange {
    /// The snapshotter.
    pub name: Name,
    /// Whether it has a unit before the change.
    #[serde(rename = "before")]
    pub had_unit: bool,
    /// Whether it has a unit after the change.
    #[serde(rename = "after")]
    pub has_unit: bool,
    /// Whether it served before the change, so that an undo must see it serve again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_up: bool,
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

impl Step {
    /// The swap, if the step is one.
    pub fn as_swap(&self) -> Option<&Swap> {
        if let Self::Swap(swap) = self { Some(swap) } else { None }
    }
}
