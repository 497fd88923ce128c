//! Why `history` or `rollback` failed.

use shimwright_api::{Name, ObjectName};

/// Why an earlier spec cannot be shown or put back. The NodeRuntime is then as it was.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HistoryError {
    #[error(
        "the history of {name} has no number, version or revision {wanted:?}; `shimwright history {name}` lists them"
    )]
    NoMatch { name: Name, wanted: String },
    #[error(
        "{wanted:?} fits several entries in the history of {name}; give one of their revisions: {revisions}"
    )]
    Ambiguous { name: Name, wanted: String, revisions: String },
    #[error(
        "the history of {0} has no other revision that was proven, so nothing was changed; apply a corrected manifest, or give --to an entry of `shimwright history {0}`"
    )]
    NothingProven(Name),
    #[error(
        "the ControllerRevision {object}, which held that spec, is not in the namespace {namespace}; check --namespace, or use the manifest of that time"
    )]
    SpecGone { object: ObjectName, namespace: String },
    #[error("the ControllerRevision {0} holds no spec: {1}; use the manifest of that time")]
    SpecUnreadable(ObjectName, #[source] serde_json::Error),
    #[error("{0} is being deleted, so nothing was changed; once it is gone, apply its manifest")]
    BeingDeleted(Name),
    #[error(
        "someone has edited {0} meanwhile, so nothing was changed; see `shimwright history {0}`, and try again"
    )]
    Edited(Name),
}

impl HistoryError {
    /// Whether the command line is at fault.
    pub(crate) fn is_bad_usage(&self) -> bool {
        matches!(self, Self::NoMatch { .. } | Self::Ambiguous { .. })
    }
}
