//! Why a command failed, and how it ends.

use std::io;
use std::path::PathBuf;

use console::style;
use shimwright_api::{ManifestError, Name};

/// The exit status. Of several, the greatest counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exit {
    Success = 0,
    Error = 1,
    BadInput = 2,
    NotReady = 3,
    Stalled = 4,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, io::Error),
    #[error("cannot print the result: {0}")]
    Print(#[from] io::Error),
    #[error("{0}: {1}")]
    Manifest(PathBuf, ManifestError),
    #[error("{0}: {1}; run `shimwright pin -f {0}`")]
    Unpinned(PathBuf, ManifestError),
    #[error("{0}: {1}")]
    Import(PathBuf, shimwright_import::Error),
    #[error("{0:?} is not a version such as 1.2.3")]
    Version(String),
    #[error(transparent)]
    Network(shimwright_artifact::Error),
    #[error("cannot find the digest of {0}: {1}")]
    Digest(String, String),
    #[error("{0}. With --offline, no digest is looked up")]
    Online(Box<Error>),
    #[error(
        "the digest of {0} has no place that is sure in this layout; add `digest: {1}` by hand"
    )]
    Unplaceable(String, String),
    #[error("cannot find a cluster: {0}; set KUBECONFIG, or give --kubeconfig or --context")]
    Kubeconfig(String),
    #[error("cannot reach {0}: {1}; check the context, and that the cluster is up")]
    Unreachable(String, String),
    #[error("the API server refused: {0}")]
    Refused(String),
    #[error("Shimwright is not installed in this cluster; install its chart, or check the context")]
    NotInstalled,
    #[error("there is no NodeRuntime {0}; `shimwright status` lists them")]
    NoRuntime(Name),
}

impl Error {
    pub(crate) fn report(&self) -> Exit {
        // As when the output goes to `head`.
        if !matches!(self, Self::Print(cause) if cause.kind() == io::ErrorKind::BrokenPipe) {
            eprintln!("{} {self}", style("error:").for_stderr().red().bold());
        }
        match self {
            Self::Read(..)
            | Self::Manifest(..)
            | Self::Unpinned(..)
            | Self::Import(..)
            | Self::Version(_)
            | Self::Network(_) => Exit::BadInput,
            _ => Exit::Error,
        }
    }
}
