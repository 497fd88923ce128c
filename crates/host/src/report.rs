//! What the host tells its caller. These are also the installer's JSON output.

use camino::Utf8PathBuf;
use serde::Serialize;
use shimwright_api::{HandlerProof, Name, Proven, Revision};

use crate::journal::Swap;

/// What a change does to a runtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Action {
    /// It was not on the node.
    Install,
    /// It was there at another revision.
    Upgrade,
    /// It was there at this revision. Anything of it that has gone missing is put back.
    Keep,
    /// It is taken off.
    Remove,
    /// It is to be taken off, and is not there.
    Nothing,
}

/// A change that was made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcome {
    /// What it was.
    pub action: Action,
    /// Whether the daemon was restarted.
    pub restarted: bool,
    /// Whether it was checked on the running daemon. In a root at rest, it is only rehearsed.
    pub proven: bool,
    /// What was run under each of its handlers and, if the node was changed, under the default one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub proof: Vec<HandlerProof>,
    /// What the node has now: the revision with its images pinned, and the handlers that it got.
    #[serde(skip)]
    pub installed: Option<Proven>,
    /// The handlers that it did not get.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
}

/// A runtime that is on the node, and has just passed a proof.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Served {
    /// Its revision and its handlers.
    pub proven: Proven,
    /// What was run under each.
    pub proof: Vec<HandlerProof>,
}

/// A handler whose `requires` the node fails.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LeftOut {
    /// Its name.
    pub handler: Name,
    /// What the node lacks.
    pub why: String,
}

impl LeftOut {
    /// All of them, in one line.
    pub fn describe(all: &[Self]) -> String {
        Vec::from_iter(all.iter().map(Self::to_string)).join("; ")
    }
}

impl std::fmt::Display for LeftOut {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} is left out, since {}", self.handler, self.why)
    }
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
    /// What had to be assumed.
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
    /// The revision that it would have, unless a tag is still to be resolved.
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
    pub(crate) fn of(swap: &Swap) -> Option<Self> {
        let Swap::File { path, before, after, .. } = swap else { return None };
        let [(old_name, old), (new_name, new)] = [before, after]
            .map(|text| text.as_deref().map_or(("/dev/null", ""), |text| (path.as_str(), text)));
        let diff = similar::TextDiff::from_lines(old, new);
        Some(Self {
            path: path.clone(),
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
