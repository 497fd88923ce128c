//! Reads a response: its status, the headers that matter, and a small body.

use std::time::{Duration, SystemTime};

use reqwest::Response;
use reqwest::header::{LINK, RETRY_AFTER};

use super::failure::Failure;
use crate::error::Error;

/// The largest document that is read into memory. Registries accept no larger manifest.
pub(crate) const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
/// The longest wait that `Retry-After` can ask for. Docker Hub's rate limit has a window of six
/// hours, so a longer wait is taken for a mistake.
const LONGEST_RATE_LIMIT: Duration = Duration::from_secs(6 * 3600);

/// Passes a successful response on, and classes any other by its status.
pub(super) fn ensure_success(response: Response) -> Result<Response, Failure> {
    let status = response.status();
    let asked = retry_after(&response);
    match status.as_u16() {
        200..300 => Ok(response),
        429 => Err(Failure::RateLimited(asked)),
        // GitHub answers 403 to a client that asks too often.
        403 | 503 if asked.is_some() => Err(Failure::RateLimited(asked)),
        401 | 403 => Err(Error::Refused(status.to_string()).into()),
        404 => Err(Error::NotFound.into()),
        408 | 500.. => Err(Failure::Transient(format!("the server answered {status}").into())),
        _ => Err(Error::Declined(status.to_string()).into()),
    }
}

/// The wait that `Retry-After` asks for. That header holds a number of seconds, or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let date = httpdate::parse_http_date(text).ok()?;
            date.duration_since(SystemTime::now()).unwrap_or_default()
        }
    };
    Some(wait.min(LONGEST_RATE_LIMIT))
}

/// The whole body of a successful response.
pub(super) async fn read_body(response: Response) -> Result<Vec<u8>, Failure> {
    let mut response = ensure_success(response)?;
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend(chunk);
        if bytes.len() as u64 > MAX_DOCUMENT_BYTES {
            return Err(
                Error::BadImage("a document of it is past the limit of 4 MiB".to_owned()).into()
            );
        }
    }
    Ok(bytes)
}

/// The address of the next page, from the `Link` header. A registry puts no other link there.
pub(super) fn next_page(response: &Response) -> Option<&str> {
    let (target, relation) = response.headers().get(LINK)?.to_str().ok()?.split_once('>')?;
    if relation.contains("next") { target.strip_prefix('<') } else { None }
}
