//! Why there is no plan for a change.

use std::io;

use camino::Utf8PathBuf;
use shimwright_api::{AbsolutePath, Reason};

/// Why a change cannot be planned on this node.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Refusal {
    #[error("cannot {action} {path}: {cause}")]
    File {
        action: &'static str,
        path: Utf8PathBuf,
        #[source]
        cause: io::Error,
    },
    #[error("{path} cannot be understood: {cause}")]
    Stored {
        path: Utf8PathBuf,
        #[source]
        cause: Unreadable,
    },
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    Unmet(String),
    #[error("the node has no {0}")]
    MissingDevice(AbsolutePath),
    #[error(
        "{0} is there already, and is not this runtime's; remove whatever put it there, or choose another path"
    )]
    Taken(Utf8PathBuf),
    #[error("file {link}: the link is inside {install_root}; choose a path outside it")]
    LinkInInstallRoot { link: Utf8PathBuf, install_root: Utf8PathBuf },
    #[error("the supplied containerd cannot be used: {0}")]
    Replacement(String),
    #[error("the module {module} {why}")]
    ModuleTaken { module: String, why: String },
    #[error(transparent)]
    ContainerdConfig(#[from] shimwright_containerd_config::Error),
    #[error(transparent)]
    CrioConfig(#[from] shimwright_crio_config::Error),
}

/// Why a file that an installer has stored cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Unreadable {
    #[error("it is damaged: {0}")]
    Damaged(#[source] serde_json::Error),
    #[error("it has format {0}, from a newer Shimwright; use that one")]
    Format(u32),
    #[error("it has the unknown field {0}, from a newer Shimwright; use that one")]
    Field(String),
    #[error("it is damaged, or from a newer Shimwright: {0}")]
    Value(#[source] serde_json::Error),
}

impl Refusal {
    /// The kind of failure, as a status reports it.
    pub fn reason(&self) -> Reason {
        match self {
            Self::File { .. } | Self::Stored { .. } => Reason::NodeError,
            Self::Unsupported(_) => Reason::Unsupported,
            Self::Unmet(_) | Self::MissingDevice(_) => Reason::RequirementUnmet,
            Self::LinkInInstallRoot { .. } | Self::Replacement(_) => Reason::BadArtifact,
            Self::ModuleTaken { .. } => Reason::ModuleFailed,
            Self::Taken(_) | Self::ContainerdConfig(_) | Self::CrioConfig(_) => {
                Reason::ConfigRefused
            }
        }
    }

    /// Whether this refusal of a runtime that is installed shows that someone has changed the node.
    /// The others say only that the node could not be examined.
    pub fn shows_drift(&self) -> bool {
        matches!(
            self.reason(),
            Reason::ConfigRefused | Reason::ModuleFailed | Reason::RequirementUnmet
        )
    }
}
