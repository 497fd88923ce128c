//! Why `upgrade` cannot be sure what to change.

use std::path::{Path, PathBuf};

use shimwright_api::Name;

use crate::error::Error;

/// Why the files, taken together, cannot be upgraded.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the files have no NodeRuntime {0}; check --runtime")]
    NoSuchRuntime(Name),
    #[error(
        "no entry of the catalog is like {0}, so the version to move to is not known; give --version"
    )]
    NotInCatalog(String),
    #[error("one --version cannot suit {0}; choose one with --runtime, or give only its file")]
    SeveralProjects(String),
    #[error(
        "{file}: NodeRuntime {name}: {cause}. No file was changed; you can also edit it by hand, and then run `shimwright pin --update`"
    )]
    Unsure {
        file: PathBuf,
        name: String,
        #[source]
        cause: Box<Doubt>,
    },
}

/// What is unclear about one runtime.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Doubt {
    #[error("it has no artifact, so nothing in it has a version")]
    NoArtifact,
    #[error("which of its artifacts are the runtime's own cannot be told")]
    WhichArtifacts,
    #[error(
        "it is not from the catalog and has no spec.version; set that to the version it has now"
    )]
    NoStatedVersion,
    #[error("{0} does not show one clear version")]
    NoVersion(String),
    #[error("{address} has the version {found}, but {other} has {expected}; make them agree")]
    TwoVersions { address: String, found: String, other: String, expected: String },
    #[error("the module image {0} has a digest, which cannot be renewed; remove the digest")]
    PinnedModuleImage(String),
}

impl Doubt {
    pub(super) fn about(self, file: &Path, name: &str) -> Refusal {
        Refusal::Unsure { file: file.to_owned(), name: name.to_owned(), cause: Box::new(self) }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Files(refusal.into())
    }
}
