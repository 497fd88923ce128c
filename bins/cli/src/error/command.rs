//! Why a command failed, and how it ends.

use std::io;
use std::path::PathBuf;

use console::style;
use shimwright_api::{ManifestError, Name};

use super::history::HistoryError;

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
    #[error(transparent)]
    Inputs(#[from] shimwright_inputs::Error),
    /// The files cannot be used as the command was asked to. The cause names them.
    #[error("{0}")]
    Files(#[source] Cause),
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
        "{0} cannot be edited without changing another field too, as where a YAML alias shares a value; no file was changed, so set these by hand:{1}"
    )]
    Unplaceable(PathBuf, String),
    #[error("cannot copy {0}: {1}. Another run skips what has been copied")]
    Copy(String, #[source] Cause),
    #[error(
        "the copies are made, but the manifest for them would be refused: {0}; check --to and --secret-ref"
    )]
    Mirrored(#[source] ManifestError),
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
    #[error(
        "the node {node} has no report on {runtime}; `shimwright nodes {runtime}` lists its nodes"
    )]
    NoReport { node: String, runtime: Name },
    #[error(transparent)]
    History(#[from] HistoryError),
    #[error("the plan was interrupted; no node was changed")]
    PlanInterrupted,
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
            | Self::Inputs(_)
            | Self::Files(_)
            | Self::Import(..)
            | Self::Version(_)
            | Self::Network(_) => Exit::BadInput,
            Self::History(error) if error.is_bad_usage() => Exit::BadInput,
            _ => Exit::Error,
        }
    }
}
