//! Why a request failed, and whether to wait and ask again.

use std::time::{Duration, SystemTime};

use reqwest::Response;
use reqwest::header::RETRY_AFTER;

use crate::Error;

/// The waits between tries that get no further. After the last, the caller's back-off takes over.
const WAITS: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(2)];
/// A longer wait that a server asks for is left to the caller, who may have other work.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// For a server that says that we ask too often, and not for how long to stop.
const USUAL_LIMIT: Duration = Duration::from_secs(60);
/// Docker Hub's window is six hours. A longer time is taken for a mistake.
const LONGEST_LIMIT: Duration = Duration::from_secs(6 * 3600);

pub(super) enum Failure {
    /// Another try may end otherwise.
    Passing(String),
    /// The server wants fewer requests, and may have said for how long.
    Limited(Option<Duration>),
    Lasting(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

/// The outer layers of a client error only say that a request failed.
impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let is_passing = !(error.is_builder() || error.is_connect() && error.is_timeout());
        let first = std::error::Error::source(&error);
        let causes = std::iter::successors(first, |cause| cause.source());
        let cause = causes.last().map_or("the request failed".to_owned(), ToString::to_string);
        match cause {
            _ if cause.contains("alert") && cause.contains("Certificate") => {
                Error::IdentityRefused(cause).into()
            }
            _ if cause.contains("certificate") => Error::Untrusted(cause).into(),
            _ if cause.contains("InvalidContentType") => Error::NoTls.into(),
            _ if is_passing => Self::Passing(cause),
            _ => Error::Download(cause).into(),
        }
    }
}

impl Failure {
    /// Waits before another try, or gives up.
    pub(super) async fn outlast(self, tries: &mut usize) -> Result<(), Error> {
        let (cause, wait) = match (self, WAITS.get(*tries).copied()) {
            (Self::Lasting(error), _) => return Err(error),
            (Self::Passing(cause), None) => return Err(Error::Download(cause)),
            (Self::Passing(cause), Some(wait)) => (cause, wait),
            (Self::Limited(asked), Some(wait)) if asked <= Some(LONGEST_WAIT) => {
                ("a rate limit".to_owned(), asked.unwrap_or_default().max(wait))
            }
            (Self::Limited(asked), _) => {
                return Err(Error::RateLimited(jittered(asked.unwrap_or(USUAL_LIMIT))));
            }
        };
        tracing::warn!(cause, "a download failed; trying again");
        *tries += 1;
        tokio::time::sleep(jittered(wait)).await;
        Ok(())
    }
}

/// Up to a quarter longer, so that nodes which were turned away together do not come back together.
fn jittered(wait: Duration) -> Duration {
    wait.mul_f64(1.0 + fastrand::f64() / 4.0)
}

pub(super) fn accepted(response: Response) -> Result<Response, Failure> {
    let (status, asked) = (response.status(), retry_after(&response));
    match status.as_u16() {
        200..300 => Ok(response),
        429 => Err(Failure::Limited(asked)),
        // GitHub answers 403 to a client that asks too often.
        403 | 503 if asked.is_some() => Err(Failure::Limited(asked)),
        401 | 403 => Err(Error::Refused(status.to_string()).into()),
        404 => Err(Error::NotFound.into()),
        408 | 500.. => Err(Failure::Passing(format!("the server answered {status}"))),
        _ => Err(Error::Declined(status.to_string()).into()),
    }
}

/// The header has a number of seconds, or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let date = httpdate::parse_http_date(text).ok()?;
            date.duration_since(SystemTime::now()).unwrap_or_default()
        }
    };
    Some(wait.min(LONGEST_LIMIT))
}
