//! Asks a server whether it is a registry that the node's daemon can speak to.

use std::error::Error as StdError;
use std::time::Duration;

use super::source::Source;
use crate::access::network::NodeNetwork;
use crate::error::{Cause, Error};
use crate::http::ping::ping;
use crate::http::route::Route;

/// How long a server has to answer, with all retries. It is longer than the wait for a connection.
const TIMEOUT: Duration = Duration::from_secs(20);

/// Why a server gave no registry's answer. A message is written to follow the server's address.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum PingError {
    #[error("does not answer ({0}); check its address, and that the node can reach it")]
    Down(#[source] Cause),
    #[error(
        "has a name that the node cannot resolve ({0}); check its spelling, and the node's DNS"
    )]
    UnknownName(#[source] Cause),
    #[error("has a certificate that the node does not trust ({0}); check caBundle")]
    Untrusted(#[source] Cause),
    #[error("does not speak TLS; check its scheme and its port")]
    NoTls,
    #[error("answers {0} at the root of the registry API; check its scheme and its path")]
    NoRegistry(String),
    #[error("cannot be used: {0}")]
    Unusable(#[source] Error),
}

impl From<Error> for PingError {
    fn from(error: Error) -> Self {
        match error {
            Error::Download(cause) if is_failed_lookup(cause.as_ref()) => Self::UnknownName(cause),
            Error::Download(cause) => Self::Down(cause),
            Error::RateLimited(_) => Self::Down("it asks to be tried later".into()),
            Error::Untrusted(cause) => Self::Untrusted(cause),
            Error::NoTls => Self::NoTls,
            Error::NotFound => Self::NoRegistry("404 Not Found".to_owned()),
            Error::Refused(status) | Error::Declined(status) => Self::NoRegistry(status),
            other => Self::Unusable(other),
        }
    }
}

fn is_failed_lookup(error: &(dyn StdError + 'static)) -> bool {
    std::iter::successors(Some(error), |&cause| cause.source())
        .filter_map(|cause| cause.downcast_ref::<reqwest::Error>())
        .any(reqwest::Error::is_dns)
}

/// Asks for the root of the registry API at `source`, as the daemon of `node` would: on its network,
/// through its proxy, and with no CA certificate but the node's and the source's. No login is sent, so
/// a challenge for one counts as an answer.
///
/// # Errors
///
/// If the server cannot be reached, is not trusted, or has no registry at that path.
///
/// # Cancellation
///
/// It may be dropped at any time.
pub async fn ping_registry(node: &NodeNetwork, source: &Source) -> Result<(), PingError> {
    let client = Route::of_node(node).client(&source.tls)?;
    let url = source.api_root()?;
    match tokio::time::timeout(TIMEOUT, ping(&client, &url)).await {
        Ok(answer) => Ok(answer?),
        Err(_) => Err(PingError::Down(format!("{} s have passed", TIMEOUT.as_secs()).into())),
    }
}
