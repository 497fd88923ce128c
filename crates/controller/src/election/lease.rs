//! The Lease. Besides naming the leader, it carries the leader's reservations to its successor,
//! and shows a preview which architectures the leader plans with.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use shimwright_node_state::fleet::Reservations;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use crate::election::readiness::ReadySignal;
use crate::error::RequestError;
use crate::settings::Settings;

const RESERVATIONS: &str = "shimwright.dev/reservations";
/// The leader's `Settings::architectures`, with commas between them. They may come from the
/// environment of its image, which no object of the cluster shows.
const ARCHITECTURES: &str = "shimwright.dev/architectures";
/// How long a Lease holds without a renewal. This and the next two are client-go's defaults.
const DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_EVERY: Duration = Duration::from_secs(2);
/// A request that hangs must leave time for another before the deadline.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

/// One unbroken time as the leader.
pub(crate) struct Leadership {
    api: Api<Lease>,
    lease: Lease,
    name: String,
    identity: String,
    params: PostParams,
    /// When the leadership ends, unless the Lease is renewed.
    deadline: Instant,
    pub(crate) reservations: Reservations,
}

impl Leadership {
    /// Waits until the Lease is free, and takes it. A replica that only waits counts as ready too,
    /// so `ready` is tried after each successful read of the Lease.
    pub(crate) async fn acquire(
        client: &Client,
        settings: &Settings,
        ready: &mut ReadySignal<impl FnOnce()>,
    ) -> Self {
        let api = Api::<Lease>::namespaced(client.clone(), &settings.namespace);
        // The Lease's age is timed here, since the holder's clock may differ from ours.
        let mut seen_version = None;
        let mut unchanged_since = Instant::now();
        loop {
            let attempt = async {
                let found = RequestError::in_time(api.get_opt(&settings.names.lease)).await?;
                ready.send_if_ready(client).await;
                let lease = found.unwrap_or_default();
                if lease.resource_version() != seen_version {
                    seen_version = lease.resource_version();
                    unchanged_since = Instant::now();
                }
                let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref());
                let is_anothers = holder.is_some_and(|holder| holder != settings.identity);
                if is_anothers && unchanged_since.elapsed() < DURATION {
                    return Ok(None);
                }
                let mut leadership = Self::taking(api.clone(), lease, settings);
                leadership.renew().await.map(|()| Some(leadership))
            };
            match attempt.await {
                Ok(Some(leadership)) => return leadership,
                Ok(None) | Err(RequestError::Stale) => {}
                Err(error) => tracing::warn!(%error, "cannot take the lease"),
            }
            sleep(RETRY_EVERY).await;
        }
    }

    fn taking(api: Api<Lease>, mut lease: Lease, settings: &Settings) -> Self {
        let Settings { identity, names, .. } = settings;
        let transitions = lease.spec.as_ref().and_then(|spec| spec.lease_transitions);
        lease.metadata.name = Some(names.lease.clone());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(identity.to_owned()),
            acquire_time: Some(MicroTime(Timestamp::now())),
            lease_duration_seconds: DURATION.as_secs().try_into().ok(),
            lease_transitions: Some(transitions.map_or(0, |count| count.saturating_add(1))),
            ..LeaseSpec::default()
        });
        lease.annotations_mut().insert(ARCHITECTURES.to_owned(), settings.architectures.join(","));
        let inherited = lease
            .annotations()
            .get(RESERVATIONS)
            .and_then(|stored| serde_json::from_str(stored).ok());
        Self {
            api,
            lease,
            name: names.lease.clone(),
            identity: identity.to_owned(),
            params: PostParams {
                field_manager: names.field_manager.clone(),
                ..PostParams::default()
            },
            deadline: Instant::now() + RENEW_DEADLINE,
            reservations: inherited.unwrap_or_default(),
        }
    }

    /// Renews the Lease, and stores the reservations in it. Once anyone else has taken the Lease,
    /// this fails for good.
    pub(crate) async fn renew(&mut self) -> Result<(), RequestError> {
        match self.store().await {
            // A conflict need not mean another leader: our last renewal may have been stored, and
            // its answer lost.
            Err(RequestError::Stale) => {
                let stored = self.in_time(self.api.get(&self.name)).await?;
                if !is_same_leadership(&stored, &self.lease, &self.identity) {
                    return Err(RequestError::Stale);
                }
                self.lease.metadata = stored.metadata;
                self.store().await
            }
            result => result,
        }
    }

    async fn store(&mut self) -> Result<(), RequestError> {
        let started = Instant::now();
        self.lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        let reservations = serde_json::to_string(&self.reservations).unwrap_or_default();
        self.lease.annotations_mut().insert(RESERVATIONS.to_owned(), reservations);

        let store = async {
            match self.lease.resource_version() {
                Some(_) => self.api.replace(&self.name, &self.params, &self.lease).await,
                None => self.api.create(&self.params, &self.lease).await,
            }
        };
        self.lease = self.in_time(store).await?;
        self.deadline = started + RENEW_DEADLINE;
        Ok(())
    }

    async fn in_time(
        &self,
        request: impl Future<Output = kube::Result<Lease>>,
    ) -> Result<Lease, RequestError> {
        let deadline = self.deadline.min(Instant::now() + REQUEST_TIMEOUT);
        timeout_at(deadline, RequestError::in_time(request))
            .await
            .unwrap_or(Err(RequestError::TimedOut))
    }

    /// Keeps renewing the Lease, and ends when it is lost.
    pub(crate) async fn keep(leadership: &Mutex<Self>) {
        loop {
            sleep(RETRY_EVERY).await;
            let mut leadership = leadership.lock().await;
            match leadership.renew().await {
                Ok(()) => {}
                Err(error)
                    if matches!(error, RequestError::Stale)
                        || Instant::now() >= leadership.deadline =>
                {
                    return tracing::warn!(%error, "lost the lease, and stops leading until it gets it again");
                }
                Err(error) => tracing::warn!(%error, "cannot renew the lease"),
            }
        }
    }

    /// Lets another replica take over at once.
    pub(crate) async fn release(mut self) {
        self.lease.spec.get_or_insert_default().holder_identity = None;
        if let Err(error) = self.renew().await {
            tracing::warn!(%error, "cannot release the lease, so the next leader waits for it to expire");
        }
    }
}

/// The architectures of Shimwright's image, as the last leader knew them. The list is empty if they
/// are not known.
pub(crate) fn image_architectures(lease: &Lease) -> Vec<String> {
    let listed = lease.annotations().get(ARCHITECTURES).map_or("", String::as_str);
    listed.split_terminator(',').map(str::to_owned).collect()
}

/// Whether nobody has taken the lease since we did, not even a later process of our name.
fn is_same_leadership(stored: &Lease, ours: &Lease, identity: &str) -> bool {
    let (Some(stored), Some(ours)) = (&stored.spec, &ours.spec) else { return false };
    let acquired =
        |spec: &LeaseSpec| spec.acquire_time.as_ref().map(|time| time.0.as_microsecond());
    stored.holder_identity.as_deref() == Some(identity)
        && stored.lease_transitions == ours.lease_transitions
        && acquired(stored) == acquired(ours)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
        assert!(is_same_leadership(&lease("a", 3, "04"), &ours, "a"));
        assert!(!is_same_leadership(&lease("b", 3, "04"), &ours, "a"));
        assert!(!is_same_leadership(&lease("a", 4, "04"), &ours, "a"));
    }
}
