//! Why a call to the daemon failed.

use std::path::PathBuf;
use std::time::Duration;

use tonic::Code;

/// A cause whose type belongs to the gRPC client, which is no part of this crate's API.
type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a call failed. A message is complete without its source's message.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("nothing answers on {0}")]
    Connect(PathBuf, #[source] Cause),
    #[error("the daemon is running, but its CRI plugin is not")]
    NotServed,
    #[error("the daemon is still loading its pods")]
    Starting,
    #[error("{0} got no answer in {seconds} s", seconds = .1.as_secs())]
    TimedOut(&'static str, Duration),
    /// The daemon has no such object. The text is the daemon's.
    #[error("{0}")]
    NotFound(String),
    /// The daemon, or a service behind it such as a snapshotter, cannot be reached just now.
    #[error("{0}")]
    Unavailable(String, #[source] Cause),
    /// The call failed for any other reason.
    #[error("{0}")]
    Refused(String, #[source] Cause),
    #[error("CRI-O did not give its config: {0}")]
    CrioConfig(#[source] std::io::Error),
    #[error("the daemon does not list its handlers as containerd and CRI-O 1.30 do: {0}")]
    UnknownStatus(#[source] serde_json::Error),
}

impl Error {
    /// Classes the status that a call failed with.
    pub(crate) fn of_status(status: tonic::Status) -> Self {
        let message = status.message().trim().to_owned();
        match status.code() {
            Code::Unimplemented => Self::NotServed,
            Code::NotFound => Self::NotFound(message),
            // containerd has no status code for this, so only its words can tell.
            _ if message.contains("not initialized yet") => Self::Starting,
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
    fn a_daemon_without_cri_is_told_from_one_that_is_still_starting() {
        let without_cri = Status::unimplemented("unknown service runtime.v1.RuntimeService");
        assert!(matches!(Error::of_status(without_cri), Error::NotServed));
        let starting = Status::unknown("server is not initialized yet");
        assert!(matches!(Error::of_status(starting), Error::Starting));
    }

    #[test]
    fn a_service_that_is_down_is_told_by_its_code_and_not_by_its_words() {
        let down = Error::of_status(Status::unavailable("dial unix /run/remote.sock"));
        assert!(matches!(down, Error::Unavailable(..)), "{down:?}");
        assert!(std::error::Error::source(&down).is_some_and(|source| source.is::<Status>()));
        let other = Error::of_status(Status::unknown("connection limit is not valid"));
        assert!(matches!(other, Error::Refused(..)), "{other:?}");
    }

    #[test]
    fn any_other_failure_keeps_the_daemons_words() {
        let missing = Error::of_status(Status::not_found("no such sandbox\n"));
        assert!(matches!(missing, Error::NotFound(words) if words == "no such sandbox"));
        let refused = Error::of_status(Status::unknown(" shim died\n"));
        assert!(matches!(refused, Error::Refused(words, _) if words == "shim died"));
    }
}
