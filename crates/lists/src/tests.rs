//! An API server that is busy or dead, on a clock that skips the waits.

use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use tokio::time::Instant;

use super::*;

/// The requests so far, each with the second at which it came.
type Log = Arc<Mutex<Vec<Call>>>;

#[derive(Debug, Clone)]
struct Call {
    query: String,
    second: u64,
}

/// `answer` gets the number of the request, from 0, and gives `None` to leave it unanswered.
fn nodes(answer: fn(usize) -> Option<Response<Body>>) -> (Api<Node>, Log) {
    let log = Log::default();
    let start = Instant::now();
    let seen = Arc::clone(&log);
    let serve = move |request: Request<Body>| {
        let mut seen = seen.lock().unwrap();
        let response = answer(seen.len());
        let query = request.uri().query().unwrap().to_owned();
        seen.push(Call { query, second: start.elapsed().as_secs() });
        async move {
            match response {
                Some(response) => Ok::<_, BoxError>(response),
                None => std::future::pending().await,
            }
        }
    };
    (Api::all(patient(&Client::new(tower::service_fn(serve), "default"))), log)
}

fn page(next: &str) -> Option<Response<Body>> {
    let list = json!({"metadata": {"resourceVersion": "1", "continue": next}, "items": []});
    Some(Response::new(list.to_string().into_bytes().into()))
}

/// A refusal like those of API Priority and Fairness: plain text, with the wait in a header.
fn refusal(status: u16, wait: Option<&str>) -> Option<Response<Body>> {
    let mut response = Response::builder().status(status);
    if let Some(wait) = wait {
        response = response.header(RETRY_AFTER, wait);
    }
    response.body(b"Too many requests, please try again later.\n".to_vec().into()).ok()
}

async fn until_listed(api: Api<Node>) {
    let mut events = watch(api, watcher::Config::default()).boxed();
    let listed = async { while !matches!(events.next().await, Some(Ok(Event::InitDone))) {} };
    timeout(Duration::from_secs(3600), listed).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_refused_page_is_asked_for_again_when_the_server_says() {
    let (api, log) = nodes(|number| match number {
        0 => page("second"),
        1 => refusal(429, Some("8")),
        _ => page(""),
    });
    until_listed(api).await;
    let Call { query, second } = log.lock().unwrap()[2].clone();
    assert!(query.contains("continue=second") && (8..=10).contains(&second), "{query} {second}");
}

#[tokio::test(start_paused = true)]
async fn a_list_that_is_never_answered_is_started_again() {
    let (api, log) = nodes(|number| if number == 0 { None } else { page("") });
    until_listed(api).await;
    assert!((65..=66).contains(&log.lock().unwrap()[1].second));
}

#[tokio::test(start_paused = true)]
async fn lists_that_keep_failing_come_further_and_further_apart() {
    let (api, log) = nodes(|number| if number < 8 { refusal(500, None) } else { page("") });
    until_listed(api).await;
    let log = log.lock().unwrap();
    assert!(log[1].second <= 1 && (30..=38).contains(&(log[8].second - log[7].second)), "{log:?}");
}
