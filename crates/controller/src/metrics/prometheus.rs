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
use crate::metrics::turn_durations::TurnDurations;
use crate::metrics::turn_timer::ProvenTurn;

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
    version_nodes: Family<Labels, Gauge>,
    proven: Family<Labels, Gauge>,
    conditions: Family<Labels, Gauge>,
    reasons: Family<Labels, Gauge>,
    turn_durations: TurnDurations,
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
        registry.register(
            "runtime_reason",
            "The reason of a runtime's Ready condition",
            self.reasons.clone(),
        );
        registry.register(
            "runtime_proven",
            "Whether a rollout has proven any revision of a runtime",
            self.proven.clone(),
        );
        registry.register(
            "runtime_version_nodes",
            "The nodes that serve each revision of a runtime",
            self.version_nodes.clone(),
        );
        registry.register(
            "runtime_turn_duration_seconds",
            "The time from a node's turn to its proof",
            self.turn_durations.histograms.clone(),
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
        // `rate` misses the first failures unless their counter was scraped at zero.
        drop(self.writes.get_or_create(&vec![("result", "failed".to_owned())]));
    }

    pub(crate) fn set_statuses(&self, statuses: &[(Name, NodeRuntimeStatus)]) {
        let of_runtimes = [
            &self.nodes,
            &self.ready_nodes,
            &self.version_nodes,
            &self.proven,
            &self.conditions,
            &self.reasons,
        ];
        of_runtimes.into_iter().for_each(Family::clear);
        self.turn_durations.set_runtimes(statuses.iter().map(|(name, _)| name.clone()).collect());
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
            for count in &status.versions {
                let version = count.version.as_ref().map(ToString::to_string).unwrap_or_default();
                let revision = count.revision.to_string();
                self.version_nodes
                    .get_or_create(&vec![runtime(), ("version", version), ("revision", revision)])
                    .set(count.nodes.into());
            }
            self.proven
                .get_or_create(&vec![runtime()])
                .set(status.proven_revision.is_some().into());
            let ready = status.conditions.iter().find(|condition| condition.type_ == "Ready");
            if let Some(ready) = ready {
                self.reasons
                    .get_or_create(&vec![runtime(), ("reason", ready.reason.clone())])
                    .set(1);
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

    pub(crate) fn count_turn(&self, turn: &ProvenTurn) {
        self.turn_durations.observe(turn);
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
    use serde_json::{Value, json};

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
        let no_failure = r#"acme_api_writes_total{result="failed"} 0"#;
        assert_eq!(
            samples(&scrape()),
            ["acme_leader 1", no_failure, "acme_plans_total 1", "acme_planning 1"]
        );
        metrics.health().note_listing(Instant::now() - UNREADY_AFTER);
        assert_eq!(samples(&scrape())[3], "acme_planning 0");
    }

    fn report(metrics: &Metrics, status: Value) {
        metrics.set_statuses(&[("vm".parse().unwrap(), serde_json::from_value(status).unwrap())]);
    }

    /// The samples whose names start with `shimwright_runtime_` and `name`, without that start.
    fn series(metrics: &Metrics, name: &str) -> Vec<String> {
        let start = format!("shimwright_runtime_{name}");
        let text = metrics.to_string();
        text.lines().filter_map(|line| line.strip_prefix(&start)).map(str::to_owned).collect()
    }

    #[test]
    fn a_version_that_no_node_serves_any_more_has_no_series() {
        let metrics = Metrics::default();
        report(&metrics, json!({"versions": [{"revision": "0000000000000001", "nodes": 3}]}));
        assert_eq!(
            series(&metrics, "version_nodes"),
            [r#"{runtime="vm",version="",revision="0000000000000001"} 3"#]
        );
        let next = json!({"revision": "0000000000000002", "version": "2 \"rc\"", "nodes": 3});
        report(&metrics, json!({"versions": [next]}));
        assert_eq!(
            series(&metrics, "version_nodes"),
            [r#"{runtime="vm",version="2 \"rc\"",revision="0000000000000002"} 3"#]
        );
    }

    #[test]
    fn a_runtime_has_one_reason_and_says_whether_it_was_ever_proven() {
        let metrics = Metrics::default();
        let ready = |reason: &str| {
            json!({"type": "Ready", "status": "False", "reason": reason, "message": "",
                "lastTransitionTime": "2026-01-01T00:00:00Z"})
        };
        report(&metrics, json!({"conditions": [ready("Installing")]}));
        assert_eq!(series(&metrics, "proven"), [r#"{runtime="vm"} 0"#]);
        let paused = json!({"conditions": [ready("Paused")], "provenRevision": "0000000000000001"});
        report(&metrics, paused);
        assert_eq!(series(&metrics, "proven"), [r#"{runtime="vm"} 1"#]);
        assert_eq!(series(&metrics, "reason"), [r#"{runtime="vm",reason="Paused"} 1"#]);
    }

    #[test]
    fn a_histogram_starts_at_zero_outlasts_plans_and_goes_with_its_runtime() {
        let metrics = Metrics::default();
        let turn = ProvenTurn { runtime: "vm".parse().unwrap(), duration: Duration::from_secs(7) };
        report(&metrics, json!({}));
        assert_eq!(series(&metrics, "turn_duration_seconds_count"), [r#"{runtime="vm"} 0"#]);
        metrics.count_turn(&turn);
        report(&metrics, json!({}));
        assert_eq!(series(&metrics, "turn_duration_seconds_count"), [r#"{runtime="vm"} 1"#]);
        metrics.set_statuses(&[]);
        metrics.count_turn(&turn);
        assert!(series(&metrics, "").is_empty(), "{metrics}");
    }
}
