//! The metrics, and the answers for the readiness and liveness probes.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use shimwright_api::{Name, NodeRuntimeStatus};

use crate::error::RequestError;
use crate::metrics::health::Health;

/// How long a leader may be unable to plan and still be ready. Lists take a few seconds in the
/// largest cluster.
const UNREADY_AFTER: Duration = Duration::from_secs(30);
/// How long a leader may be unable to plan before it is restarted, which frees the Lease for
/// another replica.
const UNHEALTHY_AFTER: Duration = Duration::from_secs(180);

type Labels = Vec<(&'static str, String)>;

/// The operator's metrics and its health. Clones share their values.
///
/// Display them for OpenMetrics' text format, or [`register`](Self::register) them beside your own.
#[derive(Debug, Clone, Default)]
pub struct Metrics {
    leader: Gauge,
    nodes: Family<Labels, Gauge>,
    ready_nodes: Family<Labels, Gauge>,
    conditions: Family<Labels, Gauge>,
    writes: Family<Labels, Counter>,
    plans: Counter,
    health: Arc<Mutex<Health>>,
}

/// The `planning` gauge. Its value depends on the time, so it is worked out at each scrape.
#[derive(Debug)]
struct Planning {
    metrics: Metrics,
}

impl EncodeMetric for Planning {
    fn encode(&self, encoder: MetricEncoder<'_>) -> fmt::Result {
        let can_plan = self.metrics.leader.get() == 1 && self.metrics.is_ready();
        ConstGauge::new(i64::from(can_plan)).encode(encoder)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut registry = Registry::with_prefix("shimwright");
        self.register(&mut registry);
        prometheus_client::encoding::text::encode(formatter, &registry)
    }
}

impl Metrics {
    /// Adds every metric to a registry of `prometheus-client`, under that registry's prefix.
    ///
    /// For the names that the operator has, pass `registry.sub_registry_with_prefix("shimwright")`.
    pub fn register(&self, registry: &mut Registry) {
        registry.register("leader", "Whether this replica leads", self.leader.clone());
        registry.register("runtime_nodes", "A runtime's nodes in each phase", self.nodes.clone());
        registry.register(
            "runtime_ready_nodes",
            "The nodes that take a runtime's pods",
            self.ready_nodes.clone(),
        );
        registry.register(
            "runtime_condition",
            "Whether a condition is true",
            self.conditions.clone(),
        );
        registry.register("api_writes", "Writes to the API server", self.writes.clone());
        registry.register("plans", "Plans for the whole cluster", self.plans.clone());
        registry.register(
            "planning",
            "Whether this replica leads, and can plan",
            Planning { metrics: self.clone() },
        );
    }

    /// For a readiness probe. False once this replica has led for 30 s without being able to plan.
    pub fn is_ready(&self) -> bool {
        self.health().stuck_for(Instant::now()) < UNREADY_AFTER
    }

    /// For a liveness probe. False once this replica has led for 3 minutes without being able to plan.
    pub fn is_healthy(&self) -> bool {
        self.health().stuck_for(Instant::now()) < UNHEALTHY_AFTER
    }

    pub(crate) fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes a change of leadership. Only the leader reports on runtimes, so their metrics are
    /// cleared.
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
                let holds = status
                    .conditions
                    .iter()
                    .any(|condition| condition.type_ == kind && condition.status == "True");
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

    pub(crate) fn count_write(&self, error: Option<&RequestError>) {
        let result = match error {
            None => "ok",
            Some(RequestError::Stale) => "stale",
            Some(_) => "failed",
        };
        self.writes.get_or_create(&vec![("result", result.to_owned())]).inc();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(text: &str) -> Vec<&str> {
        text.lines().filter(|line| !line.starts_with('#')).collect()
    }

    #[test]
    fn the_operators_own_metrics_have_its_prefix() {
        let text = Metrics::default().to_string();
        assert_eq!(
            samples(&text),
            ["shimwright_leader 0", "shimwright_plans_total 0", "shimwright_planning 0"]
        );
        assert!(text.contains("# TYPE shimwright_planning gauge\n"), "{text}");
    }

    #[test]
    fn a_programs_registry_shows_the_values_of_the_moment_of_each_scrape() {
        let metrics = Metrics::default();
        let mut registry = Registry::with_prefix("acme");
        metrics.register(&mut registry);
        let scrape = || {
            let mut text = String::new();
            prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
            text
        };
        metrics.set_leading(true);
        metrics.count_plan();
        assert_eq!(samples(&scrape()), ["acme_leader 1", "acme_plans_total 1", "acme_planning 1"]);
        metrics.health().note_listing(Instant::now() - UNREADY_AFTER);
        assert_eq!(samples(&scrape())[2], "acme_planning 0");
    }
}
