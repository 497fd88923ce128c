//! What the host tells its caller. These are also the installer's JSON output.

use camino::Utf8PathBuf;
use serde::Serialize;
use shimwright_api::{HandlerProof, Name, Proven, Revision};
use shimwright_node_plan::Action;
use shimwright_node_plan::blocker::Blocker;
use shimwright_node_plan::eligibility::LeftOut;
use shimwright_node_plan::record::Swap;

use super::error::Error;

/// How one change has ended.
#[derive(Debug)]
pub enum ChangeResult {
    /// The change was made.
    Done(Outcome),
    /// The change is in order, and must wait for these pods. The node is as it was, unless it has
    /// [got its own defaults back](crate::Settings::gives_defaults_back).
    Blocked(Blocker),
    /// The change was not made. [`Error::class`] says what to do next.
    Failed(Error),
}

impl ChangeResult {
    /// Turns this into a `Result`, for a caller that does not wait for pods.
    ///
    /// # Errors
    ///
    /// If the change was not made. A wait for pods is [`Error::Blocked`].
    pub fn into_result(self) -> Result<Outcome, Error> {
        match self {
            Self::Done(outcome) => Ok(outcome),
            Self::Blocked(blocker) => Err(Error::Blocked(blocker)),
            Self::Failed(error) => Err(error),
        }
    }
}

/// What was printed at a failure. What looks like a secret has been taken out, and so has all that
/// could drive a terminal.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Logs {
    /// What was done for the runtime, step by step.
    pub installer: String,
    /// The daemon's warnings and errors, and its lines about the proof's Pods and containers.
    pub daemon: String,
    /// The output of the runtime's program, hook, service, check or probe that has failed.
    pub runtime: String,
}

/// How a repair has ended, if it has not failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Repair {
    /// The runtime is on the node as it was recorded.
    InPlace(Served),
    /// The repair must wait for these pods.
    Blocked(Blocker),
    /// The node's record does not have the runtime.
    NotRecorded,
}

/// Whether a dead installer had left a change behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// There was a change that was never confirmed, and it was undone.
    Undone,
    /// There was no unconfirmed change.
    NothingToUndo,
}

/// A change that was made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcome {
    /// What was done to the runtime.
    pub action: Action,
    /// Whether the daemon was restarted.
    pub restarted: bool,
    /// Whether the change was checked on the running daemon. In a root at rest, it is only
    /// rehearsed.
    pub proven: bool,
    /// What was run under each of the runtime's handlers and, if the node was changed, under the
    /// default one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub proof: Vec<HandlerProof>,
    /// What the node has now: the revision with its images pinned, and the handlers that it got.
    #[serde(skip)]
    pub installed: Option<Proven>,
    /// The handlers that the node did not get.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
    /// What could not be put back, and is left to a person.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// A runtime that is on the node, and has just passed a proof.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Served {
    /// Its revision and its handlers.
    pub proven: Proven,
    /// What was run under each handler.
    pub proof: Vec<HandlerProof>,
}

/// What a set of changes would do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// Each runtime, in the order given.
    pub runtimes: Vec<PlannedRuntime>,
    /// The config files that would change.
    pub files: Vec<FileDiff>,
    /// The service that would be restarted.
    pub restart: Option<String>,
    /// What had to be assumed, and what would happen that no diff shows.
    pub warnings: Vec<String>,
}

/// What would happen to one runtime.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PlannedRuntime {
    /// Its name.
    pub name: Name,
    /// What would be done.
    pub action: Action,
    /// The revision that the runtime would have, unless a tag is still to be resolved.
    pub revision: Option<Revision>,
}

/// A change to one file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FileDiff {
    /// The file, as the node sees it.
    pub path: Utf8PathBuf,
    /// A unified diff.
    pub diff: String,
}

impl FileDiff {
    /// The diff of a swap. `None` for one that writes no text, such as that of a link.
    pub(crate) fn of(swap: &Swap) -> Option<Self> {
        let (before, after) = match swap {
            Swap::File { before, after, .. } => (before.as_deref(), after.as_deref()),
            Swap::HostFile { before, after, .. } => (
                before.as_ref().map(|file| file.text.as_str()),
                after.as_ref().map(|file| file.text.as_str()),
            ),
            Swap::Link { .. } | Swap::MoveAside { .. } => return None,
        };
        let path = swap.path();
        let old_name = if before.is_some() { path.as_str() } else { "/dev/null" };
        let new_name = if after.is_some() { path.as_str() } else { "/dev/null" };
        let old = before.unwrap_or_default();
        let new = after.unwrap_or_default();
        let diff = similar::TextDiff::from_lines(old, new);
        Some(Self {
            path: path.to_owned(),
            diff: diff.unified_diff().header(old_name, new_name).to_string(),
        })
    }
}

/// A runtime that is on the node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RuntimeStatus {
    /// Its name.
    pub name: Name,
    /// Its revision.
    pub revision: Revision,
    /// Its directory, if it has files.
    pub directory: Option<Utf8PathBuf>,
    /// Its handlers.
    pub handlers: Vec<HandlerStatus>,
}

/// A handler of a runtime that is on the node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HandlerStatus {
    /// Its name.
    pub name: Name,
    /// Whether the running daemon has it. `None` if no daemon answers.
    pub loaded: Option<bool>,
}
