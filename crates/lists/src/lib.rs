//! Lists and watches that end, back off, and honour `Retry-After`.
//!
//! kube gives a list no deadline, starts it over at one refused page, and forgets its back-off each
//! time that it does. So a dead connection hangs it for good, and a busy API server is asked every second.

use std::fmt::Debug;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use http::header::RETRY_AFTER;
use http::{Method, Request, Response};
use kube::client::Body;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use tower::BoxError;

/// The API server's own limit for a request is a minute.
const DEADLINE: Duration = Duration::from_secs(65);
/// How often one page is asked for while the API server says to wait.
const TRIES: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_millis(800);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// A client whose reads have a deadline, and wait where the API server says to. Writes are as before.
pub fn patient(client: &Client) -> Client {
    let (inner, namespace) = (client.clone(), client.default_namespace().to_owned());
    Client::new(tower::service_fn(move |request| send(inner.clone(), request)), namespace)
}

async fn send(client: Client, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    if request.method() != Method::GET {
        return Ok(client.send(request).await?);
    }
    let (head, _) = request.into_parts();
    let mut tries = 0;
    loop {
        let reading = read(&client, Request::from_parts(head.clone(), Body::empty()));
        let response = timeout(DEADLINE, reading)
            .await
            .map_err(|_| "the API server did not answer in time")??;
        tries += 1;
        match asked_wait(&response) {
            Some(wait) if tries < TRIES => sleep(jittered(wait)).await,
            _ => return Ok(response),
        }
    }
}

/// All of an answer, or the head of a watch's.
async fn read(client: &Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let mut parameters = request.uri().query().unwrap_or_default().split('&');
    let is_watch = parameters.any(|parameter| parameter == "watch=true");
    let response = client.send(request).await?;
    if is_watch {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    Ok(Response::from_parts(head, body.collect_bytes().await?.into()))
}

fn asked_wait(response: &Response<Body>) -> Option<Duration> {
    let header = response.headers().get(RETRY_AFTER).filter(|_| !response.status().is_success())?;
    Some(Duration::from_secs(header.to_str().ok()?.parse().ok()?).min(DEADLINE))
}

/// Up to a quarter longer, so that thousands of nodes do not come back together.
fn jittered(wait: Duration) -> Duration {
    wait.mul_f64(1.0 + fastrand::f64() / 4.0)
}

/// kube's watcher, with a wait after each failure that doubles until a list has ended or a watch
/// has news. `api` should be of a [`patient`] client.
pub fn watch<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<Event<K>>> + Send
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let start = (watcher::watcher(api, config).boxed(), Backoff::default());
    stream::unfold(start, async |(mut events, mut backoff)| {
        backoff.wait().await;
        let event = events.next().await?;
        match &event {
            Err(_) => backoff.fail(),
            Ok(Event::Init | Event::InitApply(_)) => {}
            Ok(_) => backoff = Backoff::default(),
        }
        Some((event, (events, backoff)))
    })
}

/// The wait before a list or a watch is tried again.
#[derive(Debug, Default)]
pub struct Backoff {
    last: Option<Duration>,
    is_due: bool,
}

impl Backoff {
    /// Notes a failure.
    pub fn fail(&mut self) {
        self.last = Some(self.last.map_or(FIRST_WAIT, |last| (last * 2).min(LONGEST_WAIT)));
        self.is_due = true;
    }

    /// Waits once for each failure.
    pub async fn wait(&mut self) {
        if let Some(wait) = self.last.filter(|_| std::mem::take(&mut self.is_due)) {
            sleep(jittered(wait)).await;
        }
    }
}

#[cfg(test)]
mod tests;
