//! Why a command failed, and how it ends.

use std::io;
use std::path::PathBuf;

use console::style;
use shimwright_api::{ManifestError, Name};

/// An error of any type, kept as the source of another.
pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The exit status. Where several apply, the greatest wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exit {
    Success = 0,
    Error = 1,
    BadInput = 2,
    NotReady = 3,
    Stalled = 4,
}

/// Why a command failed. Each message includes its cause, so print only the error itself and not
/// its sources.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, #[source] io::Error),
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, #[source] io::Error),
    #[error("cannot print the result: {0}")]
    Print(#[from] io::Error),
    #[error("{0}: {1}")]
    Manifest(PathBuf, #[source] ManifestError),
    #[error("{0}: {1}; run `shimwright pin -f {0}`")]
    Unpinned(PathBuf, #[source] ManifestError),
    #[error("{0}: {1}")]
    Import(PathBuf, #[source] shimwright_import::Error),
    #[error("{0:?} is not a version such as 1.2.3")]
    Version(String),
    #[error(transparent)]
    Network(shimwright_artifact::Error),
    #[error("cannot find the digest of {0}: {1}")]
    Digest(String, #[source] Cause),
    #[error("{0}. With --offline, no digest is looked up")]
    Online(#[source] Box<Error>),
    #[error(
        "the digest of {0} has no place that is sure in this layout; add `digest: {1}` by hand"
    )]
    Unplaceable(String, String),
    #[error("cannot find a cluster: {0}; set KUBECONFIG, or give --kubeconfig or --context")]
    Kubeconfig(#[source] Cause),
    #[error("cannot reach {server}: {}; check the context, and that the cluster is up", root_cause(.cause.as_ref()))]
    Unreachable {
        server: String,
        #[source]
        cause: Box<kube::Error>,
    },
    #[error("the API server refused: {}", .0.message)]
    Refused(#[source] Box<kube::core::Status>),
    #[error("Shimwright is not installed in this cluster; install its chart, or check the context")]
    NotInstalled,
    #[error("there is no NodeRuntime {0}; `shimwright status` lists them")]
    NoRuntime(Name),
}

/// The innermost source of an error. The outer layers of kube's errors say only that a request
/// failed.
fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

impl Error {
    /// Prints the error, and returns the exit status for it.
    pub(crate) fn report(&self) -> Exit {
        // A closed pipe, as when the output goes to `head`, is not worth a message.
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
