//! Why there is no plan for a change.

use std::io;

use camino::Utf8PathBuf;
use shimwright_api::{AbsolutePath, Equipment, Name, Reason};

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
    Missing(Equipment),
    #[error(
        "{0} is there already, and is not this runtime's; remove whatever put it there, or choose another path"
    )]
    Taken(Utf8PathBuf),
    #[error(
        "{0} is there already, and a node with no service manager could not put it back after a failed proof; uninstall whatever put it there, or move it yourself"
    )]
    AdoptionWithNoUndo(Utf8PathBuf),
    #[error(
        "the runtimes {} and {} want {subject} at two values; make them agree, or take it out of one",
        runtimes[0],
        runtimes[1]
    )]
    Clash { subject: String, runtimes: [Name; 2] },
    #[error(
        "the default class would run {0}, which the installed revision lacks, so an undo would take it from new pods; roll the class out without `default` first, and then set that"
    )]
    NewDefault(Utf8PathBuf),
    #[error("file {link}: the link is inside {install_root}; choose a path outside it")]
    LinkInInstallRoot { link: Utf8PathBuf, install_root: Utf8PathBuf },
    #[error("the supplied containerd cannot be used: {0}")]
    Replacement(String),
    #[error("the module {module} {why}")]
    ModuleTaken { module: String, why: String },
    #[error(
        "{file} sets the sysctl {name} to {value}, and is read after Shimwright's file at boot; take it out of one of the two"
    )]
    SysctlOverridden { name: String, value: String, file: Utf8PathBuf },
    #[error(
        "the host file {path} would be written to {real}, which the node, its container runtime, its kubelet or Shimwright rests on; choose another path"
    )]
    ProtectedPath { path: AbsolutePath, real: Utf8PathBuf },
    #[error(
        "{0} is there, and is no plain text file of at most 1 MiB, so it could not be put back; move it, or choose another path"
    )]
    NotText(Utf8PathBuf),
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
            Self::Unmet(_) | Self::Missing(_) => Reason::RequirementUnmet,
            Self::LinkInInstallRoot { .. } | Self::Replacement(_) => Reason::BadArtifact,
            Self::ModuleTaken { .. } => Reason::ModuleFailed,
            Self::SysctlOverridden { .. } | Self::ProtectedPath { .. } | Self::NotText(_) => {
                Reason::ConfigRefused
            }
            Self::Taken(_)
            | Self::AdoptionWithNoUndo(_)
            | Self::Clash { .. }
            | Self::NewDefault(_)
            | Self::ContainerdConfig(_)
            | Self::CrioConfig(_) => Reason::ConfigRefused,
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
