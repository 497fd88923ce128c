//! Follows redirects, so that each hop gets only what is meant for its own origin.

use reqwest::header::LOCATION;
use reqwest::{RequestBuilder, Response};
use url::Url;

use super::failure::Failure;
use crate::error::Error;

const MAX_HOPS: usize = 10;

/// Requests `first`, and then each URL that a redirect names. `request` builds the request for each
/// hop.
pub(super) async fn follow(
    first: &Url,
    request: impl Fn(&Url) -> RequestBuilder,
) -> Result<Response, Failure> {
    let mut url = first.clone();
    for _ in 0..MAX_HOPS {
        let response = request(&url).send().await?;
        let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
        match response.headers().get(LOCATION) {
            Some(location) if is_redirect => {
                url = resolve(&url, &String::from_utf8_lossy(location.as_bytes()))?;
            }
            _ => return Ok(response),
        }
    }
    Err(Error::Declined(format!("with more than {MAX_HOPS} redirects")).into())
}

/// Resolves a redirect, link or token realm that the server at `from` gave. A step from HTTPS to
/// plain HTTP is refused.
pub(super) fn resolve(from: &Url, reference: &str) -> Result<Url, Error> {
    let to = from.join(reference).map_err(|cause| Error::BadAddress(Some(cause)))?;
    match (from.scheme(), to.scheme()) {
        (_, "https") | ("http", "http") => Ok(to),
        (_, "http") => Err(Error::Downgrade(to.host_str().unwrap_or_default().to_owned())),
        _ => Err(Error::BadAddress(None)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_step_leaves_tls() {
        let step = |from: &str, to: &str| resolve(&from.parse().unwrap(), to);
        assert_eq!(step("https://a.example/b/c", "d").unwrap().as_str(), "https://a.example/b/d");
        assert!(step("http://a.example", "https://b.example").is_ok());
        let refusal = step("https://a.example", "http://b.example/?signature=hunter2").unwrap_err();
        assert!(matches!(&refusal, Error::Downgrade(host) if host == "b.example"), "{refusal}");
        assert!(step("http://a.example", "file:///etc/shadow").is_err());
    }
}
