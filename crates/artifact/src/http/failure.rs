//! Why a request failed, and whether to wait and ask again.

use std::error::Error as StdError;
use std::time::Duration;
use std::{fmt, io};

use rustls::{AlertDescription, InvalidMessage};

use crate::error::{Cause, Error};

/// The waits between tries that make no progress. After the last, the caller's back-off takes over.
const WAITS: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(2)];
/// The longest rate limit that is waited out here. A longer wait is left to the caller, who may
/// have other work.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// How long a rate limit is taken to last if the server does not say.
const DEFAULT_RATE_LIMIT: Duration = Duration::from_secs(60);
/// The TLS alerts with which a server rejects a client certificate, or the lack of one.
const CERTIFICATE_ALERTS: [AlertDescription; 10] = [
    AlertDescription::NoCertificate,
    AlertDescription::BadCertificate,
    AlertDescription::UnsupportedCertificate,
    AlertDescription::CertificateRevoked,
    AlertDescription::CertificateExpired,
    AlertDescription::CertificateUnknown,
    AlertDescription::CertificateUnobtainable,
    AlertDescription::BadCertificateStatusResponse,
    AlertDescription::BadCertificateHashValue,
    AlertDescription::CertificateRequired,
];

/// A failed request, classed by what happens next.
pub(super) enum Failure {
    /// Another try may succeed.
    Transient(Cause),
    /// The server wants fewer requests, and may have said for how long.
    RateLimited(Option<Duration>),
    /// Another try at once would not help.
    Permanent(Error),
}

/// An error of the HTTP client, without its URL. It is displayed as its innermost cause, because
/// the outer layers only say that a request failed.
#[derive(Debug, thiserror::Error)]
struct RequestError(#[source] reqwest::Error);

impl RequestError {
    /// The causes, from the outermost to the innermost.
    fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        std::iter::successors(self.0.source(), |&cause| cause.source())
    }
}

impl fmt::Display for RequestError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.causes().last() {
            Some(innermost) => write!(formatter, "{innermost}"),
            None => formatter.write_str("the request failed"),
        }
    }
}

/// The rustls error that `error` is, or wraps in I/O errors. `source` does not lead to that error,
/// because an I/O error skips the one that it wraps.
fn as_tls_error<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a rustls::Error> {
    match error.downcast_ref::<io::Error>() {
        Some(wrapper) => as_tls_error(wrapper.get_ref()?),
        None => error.downcast_ref(),
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let is_permanent = error.is_builder() || (error.is_connect() && error.is_timeout());
        let error = RequestError(error.without_url());
        let tls_error = error.causes().find_map(as_tls_error).cloned();
        match tls_error {
            Some(rustls::Error::AlertReceived(alert)) if CERTIFICATE_ALERTS.contains(&alert) => {
                Error::IdentityRefused(error.into()).into()
            }
            Some(
                rustls::Error::InvalidCertificate(_)
                | rustls::Error::InvalidCertRevocationList(_)
                | rustls::Error::NoCertificatesPresented,
            ) => Error::Untrusted(error.into()).into(),
            // This is how rustls sees an answer in plain HTTP.
            Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => {
                Error::NoTls.into()
            }
            _ if is_permanent => Error::Download(error.into()).into(),
            _ => Self::Transient(error.into()),
        }
    }
}

impl Failure {
    /// Waits until the next try is due, and counts it in `retries`. Fails if there is to be none.
    pub(super) async fn wait_for_retry(self, retries: &mut usize) -> Result<(), Error> {
        let (cause, wait) = match (self, WAITS.get(*retries).copied()) {
            (Self::Permanent(error), _) => return Err(error),
            (Self::Transient(cause), None) => return Err(Error::Download(cause)),
            (Self::Transient(cause), Some(wait)) => (cause.to_string(), wait),
            (Self::RateLimited(asked), Some(wait))
                if asked.is_none_or(|asked| asked <= LONGEST_WAIT) =>
            {
                ("a rate limit".to_owned(), asked.unwrap_or_default().max(wait))
            }
            (Self::RateLimited(asked), _) => {
                return Err(Error::RateLimited(jittered(asked.unwrap_or(DEFAULT_RATE_LIMIT))));
            }
        };
        tracing::warn!(cause, "a download failed; trying again");
        *retries += 1;
        tokio::time::sleep(jittered(wait)).await;
        Ok(())
    }
}

/// Lengthens a wait by up to a quarter, so that nodes which were turned away together do not come
/// back together.
fn jittered(wait: Duration) -> Duration {
    wait.mul_f64(1.0 + fastrand::f64() / 4.0)
}
