//! Kubernetes lists and watches that time out, back off, and honour `Retry-After`.
//!
//! kube gives a list no deadline, starts a list over when one page is refused, and forgets its
//! back-off each time that it does. So without this crate a dead connection hangs a list for good,
//! and a busy API server is asked again every second.

use std::fmt::Debug;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use http::header::RETRY_AFTER;
use http::{Method, Request, Response};
use kube::api::ListParams;
use kube::client::Body;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use tower::BoxError;

/// How long one read may take. The API server's own limit for a request is a minute.
const DEADLINE: Duration = Duration::from_secs(65);
/// How many times one page is asked for while the API server says to wait.
const TRIES: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_millis(800);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Wraps a client so that its reads have a deadline, and wait where the API server says to. Writes
/// pass through unchanged.
pub fn patient(client: &Client) -> Client {
    let inner = client.clone();
    let namespace = client.default_namespace().to_owned();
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
        // The timeout's own error does not say what timed out, so it is replaced.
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

/// Reads a whole response, so that the deadline covers its body. A watch's body has no end, so only
/// its headers are read.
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
    if response.status().is_success() {
        return None;
    }
    let header = response.headers().get(RETRY_AFTER)?;
    Some(Duration::from_secs(header.to_str().ok()?.parse().ok()?).min(DEADLINE))
}

/// Makes a wait up to a quarter longer, so that thousands of nodes do not come back together.
fn jittered(wait: Duration) -> Duration {
    wait.mul_f64(1.0 + fastrand::f64() / 4.0)
}

/// Lists once, in pages of `params.limit`, and gives each object to `visit`.
///
/// # Errors
///
/// Fails if the API server does not give a page. The earlier pages have been visited by then.
///
/// # Cancellation
///
/// Nothing is written, so the future can be dropped at any moment.
pub async fn for_each<K>(
    api: &Api<K>,
    mut params: ListParams,
    mut visit: impl FnMut(K),
) -> kube::Result<()>
where
    K: Clone + Debug + DeserializeOwned,
{
    loop {
        let page = api.list(&params).await?;
        page.items.into_iter().for_each(&mut visit);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// kube's watcher, with a wait after each failure. The wait doubles until a list has ended or a
/// watch has shown a change. `api` should come from a [`patient`] client.
///
/// # Errors
///
/// Each failed list or watch is an item of the stream, which goes on after it.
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

/// Like [`watch`], but each failure is followed by a new list. A watch that resumes does not say
/// when it has caught up, so this is for a caller that must know whether its view is current: it is
/// from [`Event::InitDone`] until the next failure or [`Event::Init`].
///
/// # Errors
///
/// Each failed list or watch is an item of the stream, which goes on after it.
pub fn watch_relisting<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<Event<K>>> + Send
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let list_anew = move || watcher::watcher(api.clone(), config.clone()).boxed();
    let start = (list_anew(), Backoff::default());
    stream::unfold(start, move |(mut events, mut backoff)| {
        let list_anew = list_anew.clone();
        async move {
            backoff.wait().await;
            let event = events.next().await?;
            match &event {
                Err(_) => {
                    backoff.fail();
                    events = list_anew();
                }
                Ok(Event::InitDone) => backoff = Backoff::default(),
                Ok(_) => {}
            }
            Some((event, (events, backoff)))
        }
    })
}

/// The wait before a list or a watch is tried again.
#[derive(Debug, Default)]
struct Backoff {
    last: Option<Duration>,
    is_due: bool,
}

impl Backoff {
    /// Notes a failure, so that the next [`wait`](Self::wait) sleeps, for twice as long as the
    /// last.
    fn fail(&mut self) {
        self.last = Some(self.last.map_or(FIRST_WAIT, |last| (last * 2).min(LONGEST_WAIT)));
        self.is_due = true;
    }

    /// Sleeps if there has been a failure since the last call, and otherwise returns at once.
    ///
    /// # Cancellation
    ///
    /// A wait that is dropped counts as done, so the next call does not sleep.
    async fn wait(&mut self) {
        if std::mem::take(&mut self.is_due)
            && let Some(wait) = self.last
        {
            sleep(jittered(wait)).await;
        }
    }
}

#[cfg(test)]
mod tests;
