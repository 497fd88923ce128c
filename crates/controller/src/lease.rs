//! Leader election. The lease also carries the leader's reservations to its successor.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use shimwright_node_state::fleet::Reservations;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use crate::write::WriteError;

const NAME: &str = "shimwright-operator";
const RESERVATIONS: &str = "shimwright.dev/reservations";
/// These three are client-go's defaults.
const DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_EVERY: Duration = Duration::from_secs(2);
/// A request that hangs must leave time for another before the deadline.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

/// One time in office.
pub(crate) struct Term {
    api: Api<Lease>,
    lease: Lease,
    identity: String,
    /// When it ends, unless it is renewed.
    deadline: Instant,
    pub(crate) reservations: Reservations,
}

impl Term {
    /// Waits until the lease is free, and takes it. `on_answer` is called whenever it could be read.
    pub(crate) async fn acquire(
        api: &Api<Lease>,
        identity: &str,
        mut on_answer: impl AsyncFnMut(),
    ) -> Self {
        // Its age is timed here, since the holder's clock may differ from ours.
        let mut seen = (None, Instant::now());
        loop {
            let attempt = async {
                let found = WriteError::in_time(api.get_opt(NAME)).await?;
                on_answer().await;
                let lease = found.unwrap_or_default();
                if lease.resource_version() != seen.0 {
                    seen = (lease.resource_version(), Instant::now());
                }
                let holder = lease.spec.as_ref().and_then(|it| it.holder_identity.as_deref());
                if holder.is_some_and(|it| it != identity) && seen.1.elapsed() < DURATION {
                    return Ok(None);
                }
                let mut term = Self::taking(api.clone(), lease, identity);
                term.renew().await.map(|()| Some(term))
            };
            match attempt.await {
                Ok(Some(term)) => return term,
                Ok(None) | Err(WriteError::Stale) => {}
                Err(error) => tracing::warn!(%error, "cannot take the lease"),
            }
            sleep(RETRY_EVERY).await;
        }
    }

    fn taking(api: Api<Lease>, mut lease: Lease, identity: &str) -> Self {
        let transitions = lease.spec.as_ref().and_then(|it| it.lease_transitions);
        lease.metadata.name = Some(NAME.to_owned());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(identity.to_owned()),
            acquire_time: Some(MicroTime(Timestamp::now())),
            lease_duration_seconds: DURATION.as_secs().try_into().ok(),
            lease_transitions: Some(transitions.map_or(0, |it| it.saturating_add(1))),
            ..LeaseSpec::default()
        });
        let inherited =
            lease.annotations().get(RESERVATIONS).and_then(|it| serde_json::from_str(it).ok());
        Self {
            api,
            lease,
            identity: identity.to_owned(),
            deadline: Instant::now() + RENEW_DEADLINE,
            reservations: inherited.unwrap_or_default(),
        }
    }

    /// Stores the reservations too. It fails for good once anyone else has taken the lease.
    pub(crate) async fn renew(&mut self) -> Result<(), WriteError> {
        match self.store().await {
            // The last renewal may have been stored, and its answer lost.
            Err(WriteError::Stale) => {
                let stored = self.in_time(self.api.get(NAME)).await?;
                if !is_same_term(&stored, &self.lease, &self.identity) {
                    return Err(WriteError::Stale);
                }
                self.lease.metadata = stored.metadata;
                self.store().await
            }
            result => result,
        }
    }

    async fn store(&mut self) -> Result<(), WriteError> {
        let started = Instant::now();
        self.lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        let reservations = serde_json::to_string(&self.reservations).unwrap_or_default();
        self.lease.annotations_mut().insert(RESERVATIONS.to_owned(), reservations);
        let params = PostParams::default();
        let store = async {
            match self.lease.resource_version() {
                Some(_) => self.api.replace(NAME, &params, &self.lease).await,
                None => self.api.create(&params, &self.lease).await,
            }
        };
        self.lease = self.in_time(store).await?;
        self.deadline = started + RENEW_DEADLINE;
        Ok(())
    }

    async fn in_time(
        &self,
        request: impl Future<Output = kube::Result<Lease>>,
    ) -> Result<Lease, WriteError> {
        let deadline = self.deadline.min(Instant::now() + REQUEST_TIMEOUT);
        timeout_at(deadline, WriteError::in_time(request))
            .await
            .unwrap_or(Err(WriteError::TimedOut))
    }

    /// Renews the lease, and ends when it is lost.
    pub(crate) async fn keep(term: &Mutex<Self>) {
        loop {
            sleep(RETRY_EVERY).await;
            let mut term = term.lock().await;
            match term.renew().await {
                Ok(()) => {}
                Err(error)
                    if matches!(error, WriteError::Stale) || Instant::now() >= term.deadline =>
                {
                    return tracing::warn!(%error, "lost the lease");
                }
                Err(error) => tracing::warn!(%error, "cannot renew the lease"),
            }
        }
    }

    /// Lets another replica take over at once.
    pub(crate) async fn release(mut self) {
        self.lease.spec.get_or_insert_default().holder_identity = None;
        if let Err(error) = self.renew().await {
            tracing::warn!(%error, "cannot release the lease");
        }
    }
}

/// Whether nobody has taken the lease since we did, not even a later process of our name.
fn is_same_term(stored: &Lease, ours: &Lease, identity: &str) -> bool {
    let (Some(stored), Some(ours)) = (&stored.spec, &ours.spec) else { return false };
    let acquired =
        |spec: &LeaseSpec| spec.acquire_time.as_ref().map(|time| time.0.as_microsecond());
    stored.holder_identity.as_deref() == Some(identity)
        && stored.lease_transitions == ours.lease_transitions
        && acquired(stored) == acquired(ours)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::{TcpListener, TcpStream};

    use serde_json::{Value, json};

    use super::*;

    /// The body of one HTTP request, which is null if it has none.
    fn read_request(stream: &TcpStream) -> Value {
        let (mut reader, mut length) = (BufReader::new(stream), 0);
        for line in (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()) {
            if let Some(value) = line.strip_prefix("content-length: ") {
                length = value.parse().unwrap();
            }
        }
        let mut body = vec![0; length];
        reader.read_exact(&mut body).unwrap();
        serde_json::from_slice(&body).unwrap_or_default()
    }

    /// Keeps one Lease as an API server does, but stores its second version without answering.
    fn serve_losing_an_answer(listener: &TcpListener) {
        let (mut stored, mut version) = (Value::Null, 0);
        for mut stream in listener.incoming().map(Result::unwrap) {
            let sent = read_request(&stream);
            let is_current =
                sent["metadata"]["resourceVersion"] == stored["metadata"]["resourceVersion"];
            let (code, answer) = if sent.is_null() {
                (200, stored.clone())
            } else if is_current {
                (stored, version) = (sent, version + 1);
                stored["metadata"]["resourceVersion"] = json!(version.to_string());
                if version == 2 {
                    continue;
                }
                (200, stored.clone())
            } else {
                (409, json!({"kind": "Status", "status": "Failure", "code": 409}))
            };
            write!(stream, "HTTP/1.0 {code} Answer\r\n\r\n{answer}").unwrap();
        }
    }

    #[tokio::test]
    async fn a_renewal_whose_answer_is_lost_does_not_depose_the_leader() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || serve_losing_an_answer(&listener));
        let mut config = kube::Config::new(url.parse().unwrap());
        config.default_retry = false;
        let api = Api::namespaced(config.try_into().unwrap(), "shimwright");

        let mut term = Term::taking(api, Lease::default(), "a");
        term.renew().await.unwrap();
        assert!(matches!(term.renew().await, Err(WriteError::Failed(_))));
        term.renew().await.unwrap();
        assert_eq!(term.lease.resource_version().as_deref(), Some("3"));
    }

    #[test]
    fn a_lease_is_still_ours_only_if_nobody_has_taken_it_since() {
        let lease = |holder: &str, transitions: i32, renewed: &str| -> Lease {
            let spec = json!({
                "holderIdentity": holder,
                "leaseTransitions": transitions,
                "acquireTime": "2026-01-01T00:00:00.000001Z",
                "renewTime": format!("2026-01-01T00:00:{renewed}.000000Z"),
            });
            serde_json::from_value(json!({"spec": spec})).unwrap()
        };
        let ours = lease("a", 3, "02");
        assert!(is_same_term(&lease("a", 3, "04"), &ours, "a"));
        assert!(!is_same_term(&lease("b", 3, "04"), &ours, "a"));
        assert!(!is_same_term(&lease("a", 4, "04"), &ours, "a"));
    }
}
