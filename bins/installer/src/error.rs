//! Why a command has failed.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use shimwright_api::DryRunRequestError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, #[source] io::Error),
    #[error(transparent)]
    Inputs(#[from] shimwright_inputs::Error),
    #[error(transparent)]
    DryRunRequest(#[from] DryRunRequestError),
    #[error(transparent)]
    Host(#[from] shimwright_host::Error),
    #[error(transparent)]
    Start(#[from] shimwright_process::StartError),
    #[error(transparent)]
    Probe(#[from] crate::probe::Error),
    #[error("cannot print the result: {0}")]
    Print(#[from] io::Error),
}

impl Error {
    pub(crate) fn exit_code(&self) -> ExitCode {
        match self {
            Self::Read(..)
            | Self::Inputs(_)
            | Self::DryRunRequest(_)
            | Self::Host(shimwright_host::Error::Root(..) | shimwright_host::Error::Network(_)) => {
                2.into()
            }
            Self::Host(_) | Self::Start(_) | Self::Probe(_) | Self::Print(_) => ExitCode::FAILURE,
        }
    }
}
