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

/// One time in office.
pub(crate) struct Term {
    api: Api<Lease>,
    lease: Lease,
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
            deadline: Instant::now() + RENEW_DEADLINE,
            reservations: inherited.unwrap_or_default(),
        }
    }

    /// Stores the reservations too. It fails for good once anyone else has written the lease.
    pub(crate) async fn renew(&mut self) -> Result<(), WriteError> {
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
        let stored = timeout_at(self.deadline, WriteError::in_time(store)).await;
        self.lease = stored.unwrap_or(Err(WriteError::TimedOut))?;
        self.deadline = started + RENEW_DEADLINE;
        Ok(())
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
