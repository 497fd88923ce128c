//! One request that only shows whether a registry is there.

use reqwest::{Client, Response};
use url::Url;

use super::failure::Failure;
use super::redirects;
use super::response::ensure_success;
use crate::error::Error;

/// Succeeds if a registry answers at `url`, whether or not it would let us in.
pub(crate) async fn ping(client: &Client, url: &Url) -> Result<(), Error> {
    let mut retries = 0;
    loop {
        let answer = redirects::follow(url, |hop| client.get(hop.clone())).await;
        match answer.and_then(ensure_from_registry) {
            Ok(()) => return Ok(()),
            Err(failure) => failure.wait_for_retry(&mut retries).await?,
        }
    }
}

fn ensure_from_registry(response: Response) -> Result<(), Failure> {
    match response.status().as_u16() {
        401 | 429 => Ok(()),
        // Some registries refuse a client that has no login in place of challenging it. Over plain
        // HTTP the same status may be a proxy's, which has not let the request through.
        403 if response.url().scheme() == "https" => Ok(()),
        _ => ensure_success(response).map(drop),
    }
}
