//! Prometheus metrics.

use std::fmt;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use shimwright_api::{Name, NodeRuntimeStatus};

use crate::write::WriteError;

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
        it
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        prometheus_client::encoding::text::encode(formatter, &self.registry)
    }
}

impl Metrics {
    /// Only the leader reports on runtimes.
    pub(crate) fn set_leading(&self, is_leading: bool) {
        self.leader.set(is_leading.into());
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
            for kind in ["Ready", "Reconciling", "Stalled"] {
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
