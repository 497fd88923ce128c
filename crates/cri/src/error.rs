//! Why a call to the daemon failed.

use std::path::PathBuf;
use std::time::Duration;

use shimwright_grpc::{self as grpc, Cause};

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
    /// What a failed call says about the daemon.
    pub(crate) fn of_call(failure: grpc::Error) -> Self {
        match failure {
            grpc::Error::Unimplemented(_) => Self::NotServed,
            // containerd has no status code for "still starting", so only its message can tell.
            grpc::Error::Unavailable(words, _) | grpc::Error::Refused(words, _)
                if words.contains("not initialized yet") =>
            {
                Self::Starting
            }
            grpc::Error::Connect(socket, cause) => Self::Connect(socket, cause),
            grpc::Error::TimedOut(method, timeout) => Self::TimedOut(method, timeout),
            grpc::Error::NotFound(words) => Self::NotFound(words),
            grpc::Error::Unavailable(words, cause) => Self::Unavailable(words, cause),
            grpc::Error::Refused(words, cause) => Self::Refused(words, cause),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daemon_without_cri_is_told_from_one_that_is_still_starting() {
        let without_cri = grpc::Error::Unimplemented("unknown service".to_owned());
        assert!(matches!(Error::of_call(without_cri), Error::NotServed));
        let refused =
            |words: &str| Error::of_call(grpc::Error::Refused(words.to_owned(), words.into()));
        assert!(matches!(refused("server is not initialized yet"), Error::Starting));
        assert!(matches!(refused("shim died"), Error::Refused(..)));
    }
}
