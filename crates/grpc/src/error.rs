//! Why a call failed.

use std::path::PathBuf;
use std::time::Duration;

use tonic::Code;

/// A cause whose type belongs to the gRPC client, which is no part of this crate's API.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a call failed. A message is complete without its source's message.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No server listens on the socket.
    #[error("nothing answers on {0}")]
    Connect(PathBuf, #[source] Cause),
    /// The method got no answer in this time.
    #[error("{0} got no answer in {seconds} s", seconds = .1.as_secs())]
    TimedOut(&'static str, Duration),
    /// The server has no such service or method.
    #[error("{0}")]
    Unimplemented(String),
    /// The server has no such object.
    #[error("{0}")]
    NotFound(String),
    /// The server, or a service behind it, cannot be reached just now.
    #[error("{0}")]
    Unavailable(String, #[source] Cause),
    /// The call failed for any other reason.
    #[error("{0}")]
    Refused(String, #[source] Cause),
}

impl Error {
    /// Sorts the status that a call failed with by its code, and keeps the server's message.
    pub(crate) fn of_status(status: tonic::Status) -> Self {
        let message = status.message().trim().to_owned();
        match status.code() {
            // Only the server sends these two codes, so the status holds no cause that is worth
            // keeping as a source.
            Code::Unimplemented => Self::Unimplemented(message),
            Code::NotFound => Self::NotFound(message),
            Code::Unavailable => Self::Unavailable(message, status.into()),
            _ => Self::Refused(message, status.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tonic::Status;

    use super::*;

    #[test]
    fn a_service_that_is_down_is_told_by_its_code_and_not_by_its_words() {
        let down = Error::of_status(Status::unavailable("dial unix /run/remote.sock"));
        assert!(matches!(down, Error::Unavailable(..)), "{down:?}");
        assert!(std::error::Error::source(&down).is_some_and(|source| source.is::<Status>()));
        let other = Error::of_status(Status::unknown("connection limit is not valid"));
        assert!(matches!(other, Error::Refused(..)), "{other:?}");
    }

    #[test]
    fn any_other_failure_keeps_the_servers_words() {
        let missing = Error::of_status(Status::not_found("no such sandbox\n"));
        assert!(matches!(missing, Error::NotFound(words) if words == "no such sandbox"));
        let refused = Error::of_status(Status::unknown(" shim died\n"));
        assert!(matches!(refused, Error::Refused(words, _) if words == "shim died"));
    }
}
