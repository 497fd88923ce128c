//! An API server for tests, whose answers a script gives. It needs no socket, so the clock can pause.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tower::BoxError;

/// A request that the server has received.
#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) query: String,
    /// Null if the request has no body.
    pub(crate) body: Value,
    /// When the request came, in seconds since the server was made.
    pub(crate) second: u64,
}

pub(crate) enum Reply {
    /// An HTTP status and a body.
    Json(u16, Value),
    /// A watch that shows one event after this long, and then ends.
    WatchEvent(Duration, Value),
    /// The connection breaks.
    Lost,
    /// The request hangs.
    Never,
}

impl Reply {
    pub(crate) fn failure(code: u16, reason: &str) -> Self {
        let status = json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason});
        Self::Json(code, status)
    }

    async fn send(self) -> Result<Response<Body>, BoxError> {
        let (code, body) = match self {
            Self::Json(code, body) => (code, body),
            Self::WatchEvent(delay, event) => {
                sleep(delay).await;
                (200, event)
            }
            Self::Lost => return Err("the connection was reset".into()),
            Self::Never => std::future::pending().await,
        };
        Ok(Response::builder().status(code).body(format!("{body}\n").into_bytes().into())?)
    }
}

pub(crate) struct Server {
    pub(crate) client: Client,
    calls: Arc<Mutex<Vec<Call>>>,
    start: Instant,
}

impl Server {
    pub(crate) fn new(script: impl FnMut(&Call) -> Reply + Send + 'static) -> Self {
        let start = Instant::now();
        let script = Arc::new(Mutex::new(script));
        let calls = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&calls);
        let serve = move |request: Request<Body>| {
            let script = Arc::clone(&script);
            let log = Arc::clone(&log);
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect_bytes().await?;
                let call = Call {
                    method: head.method.to_string(),
                    path: head.uri.path().to_owned(),
                    query: head.uri.query().unwrap_or_default().to_owned(),
                    body: serde_json::from_slice(&body).unwrap_or_default(),
                    second: start.elapsed().as_secs(),
                };
                let reply = script.lock().unwrap()(&call);
                log.lock().unwrap().push(call);
                reply.send().await
            }
        };
        Self { client: Client::new(tower::service_fn(serve), "default"), calls, start }
    }

    pub(crate) fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    /// The second at which each request with this method came.
    pub(crate) fn seconds_of(&self, method: &str) -> Vec<u64> {
        self.calls().iter().filter(|call| call.method == method).map(|call| call.second).collect()
    }

    /// The seconds since the server was made.
    pub(crate) fn now(&self) -> u64 {
        self.start.elapsed().as_secs()
    }
}
