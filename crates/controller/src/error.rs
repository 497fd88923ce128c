//! Why a request to the API server failed, classed by what happens next.

use std::time::Duration;

use kube::core::Status;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestError {
    /// The object has changed or gone since the write was planned. The watch will show that, and
    /// the next plan starts from it.
    #[error("the object has changed since it was read")]
    Stale,
    /// The write has not been stored, and would not be if it were sent again as it is.
    #[error("{}", .0.message)]
    Refused(#[source] Box<Status>),
    /// The API server, or a disruption budget, has no room for the request now.
    #[error("{}", first_cause(.0))]
    TooManyRequests(#[source] Box<Status>),
    /// The request may or may not have been carried out.
    #[error(transparent)]
    Failed(Box<kube::Error>),
    #[error("the API server did not answer in time")]
    TimedOut,
}

impl RequestError {
    /// Puts a deadline on a request, and classes its failure.
    pub(crate) async fn in_time<T>(
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Self> {
        match tokio::time::timeout(TIMEOUT, request).await {
            Ok(answer) => answer.map_err(Self::from),
            Err(_elapsed) => Err(Self::TimedOut),
        }
    }
}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 404 | 409) => Self::Stale,
            kube::Error::Api(status) if is_refusal(&status) => Self::Refused(status),
            kube::Error::Api(status) if status.code == 429 => Self::TooManyRequests(status),
            other => Self::Failed(other.into()),
        }
    }
}

/// Whether an error is a refusal. The API server passes on etcd's limits, and a webhook that is
/// down, as internal errors that only their text tells apart.
fn is_refusal(status: &Status) -> bool {
    let causes = ["request is too large", "larger than max", "failed calling webhook"];
    matches!(status.code, 400 | 403 | 413 | 422)
        || status.code == 500 && causes.iter().any(|cause| status.message.contains(cause))
}

/// The most specific message in a status, which is that of its first cause. A disruption budget
/// names itself only there.
fn first_cause(status: &Status) -> &str {
    let cause = status.details.as_ref().and_then(|details| details.causes.first());
    cause.map_or(&status.message, |cause| &cause.message)
}

#[cfg(test)]
mod tests {
    use std::error::Error;

    use super::*;

    fn answered(code: u16, message: &str) -> RequestError {
        let status = Status { code, message: message.to_owned(), ..Status::default() };
        kube::Error::Api(status.into()).into()
    }

    #[test]
    fn an_answer_is_classed_by_whether_sending_the_write_again_could_help() {
        assert!(matches!(answered(404, ""), RequestError::Stale));
        assert!(matches!(answered(409, ""), RequestError::Stale));
        assert!(matches!(answered(403, ""), RequestError::Refused(_)));
        assert!(matches!(answered(500, "failed calling webhook"), RequestError::Refused(_)));
        assert!(matches!(answered(429, ""), RequestError::TooManyRequests(_)));
        assert!(matches!(answered(500, "etcd has no leader"), RequestError::Failed(_)));
    }

    #[test]
    fn a_refusal_shows_the_api_servers_words_and_keeps_its_status() {
        for code in [403, 429] {
            let error = answered(code, "denied");
            assert_eq!(error.to_string(), "denied");
            assert!(error.source().is_some(), "{code}");
        }
    }
}
