//! Prometheus metrics.

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use shimwright_api::{Name, NodeRuntimeStatus};

use crate::health::Health;
use crate::write::WriteError;

/// Lists take a few seconds in the largest cluster.
const UNREADY_AFTER: Duration = Duration::from_secs(30);
/// A restart frees the lease for another replica.
const UNHEALTHY_AFTER: Duration = Duration::from_secs(180);

type Labels = Vec<(&'static str, String)>;

/// The operator's metrics. They are displayed in OpenMetrics' text format.
#[derive(Debug)]
pub struct Metrics {
    registry: Registry,
    leader: Gauge,
    nodes: Family<Labels, Gauge>,
    ready_nodes: Family<Labels, Gauge>,
    conditions: Family<Labels, Gauge>,
    writes: Family<Labels, Counter>,
    plans: Counter,
    planning: Gauge,
    health: Mutex<Health>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut it = Self {
            registry: Registry::with_prefix("shimwright"),
            leader: Gauge::default(),
            nodes: Family::default(),
            ready_nodes: Family::default(),
            conditions: Family::default(),
            writes: Family::default(),
            plans: Counter::default(),
            planning: Gauge::default(),
            health: Mutex::default(),
        };
        it.registry.register("leader", "Whether this replica leads", it.leader.clone());
        it.registry.register("runtime_nodes", "A runtime's nodes in each phase", it.nodes.clone());
        it.registry.register(
            "runtime_ready_nodes",
            "The nodes that take a runtime's pods",
            it.ready_nodes.clone(),
        );
        it.registry.register(
            "runtime_condition",
            "Whether a condition is true",
            it.conditions.clone(),
        );
        it.registry.register("api_writes", "Writes to the API server", it.writes.clone());
        it.registry.register("plans", "Plans for the whole cluster", it.plans.clone());
        it.registry.register(
            "planning",
            "Whether this replica leads, and can plan",
            it.planning.clone(),
        );
        it
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.planning.set((self.leader.get() == 1 && self.is_ready()).into());
        prometheus_client::encoding::text::encode(formatter, &self.registry)
    }
}

impl Metrics {
    /// For a readiness probe. False once this replica has led for 30 s without being able to plan.
    pub fn is_ready(&self) -> bool {
        self.health().stuck_for(Instant::now()) < UNREADY_AFTER
    }

    /// For a liveness probe. False once that has lasted for 3 minutes.
    pub fn is_healthy(&self) -> bool {
        self.health().stuck_for(Instant::now()) < UNHEALTHY_AFTER
    }

    pub(crate) fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Only the leader reports on runtimes.
    pub(crate) fn set_leading(&self, is_leading: bool) {
        self.leader.set(is_leading.into());
        *self.health() = Health::default();
        self.set_statuses(&[]);
    }

    pub(crate) fn set_statuses(&self, statuses: &[(Name, NodeRuntimeStatus)]) {
        [&self.nodes, &self.ready_nodes, &self.conditions].into_iter().for_each(Family::clear);
        for (name, status) in statuses {
            let runtime = || ("runtime", name.to_string());
            self.ready_nodes
                .get_or_create(&vec![runtime()])
                .set(status.nodes.unwrap_or_default().ready.into());
            for summary in &status.phases {
                self.nodes
                    .get_or_create(&vec![runtime(), ("phase", summary.phase.to_string())])
                    .set(summary.count.into());
            }
            for kind in ["Ready", "Reconciling", "Stalled", "NodesStuck"] {
                let holds =
                    status.conditions.iter().any(|it| it.type_ == kind && it.status == "True");
                self.conditions
                    .get_or_create(&vec![runtime(), ("condition", kind.to_owned())])
                    .set(holds.into());
            }
        }
    }

    pub(crate) fn count_plan(&self) {
        self.plans.inc();
        self.health().note_plan();
    }

    pub(crate) fn count_write(&self, error: Option<&WriteError>) {
        let result = match error {
            None => "ok",
            Some(WriteError::Stale) => "stale",
            Some(_) => "failed",
        };
        self.writes.get_or_create(&vec![("result", result.to_owned())]).inc();
    }
}
