//! Why something cannot be copied into a registry.

use crate::error::Error;

/// Why an image or a file cannot be copied. A message is written to follow the original's name,
/// and is complete without its source's.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CopyError {
    /// The copy would have a name that registries do not allow.
    #[error(
        "its copy would be {0}, which is no valid name of a repository: that has at most 255 lower-case letters, digits and separators"
    )]
    BadName(String),
    /// The original cannot be had, or is not what its digest says.
    #[error(transparent)]
    Read(Error),
    /// The repository of this name does not take the copy.
    #[error("cannot push to {}: {}", .0, explain_push(.1))]
    Push(String, #[source] Error),
}

/// Words a failure for someone who pushes. An [`Error`]'s own advice is for a download.
fn explain_push(error: &Error) -> String {
    match error {
        Error::Refused(status) => {
            format!("the registry answered {status}; log in to it as a user who may push there")
        }
        Error::NotFound => {
            "the registry answered 404 Not Found; create that repository, or the project that holds it"
                .to_owned()
        }
        Error::Declined(answer) => format!("the registry answered {answer}"),
        Error::Download(cause) => {
            format!("{cause}; check the address, and that this machine can reach it")
        }
        other => other.to_string(),
    }
}
