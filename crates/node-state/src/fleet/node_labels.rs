//! Which of Shimwright's labels a Node has.
//!
//! A kubelet that starts admits its pods anew, and fails for good each one whose selector does not
//! match. So a label goes, or changes, only once no pod that is bound to the node selects it.

use std::collections::{BTreeMap, BTreeSet};

use shimwright_api::{NodeRuntimeSpec, State, labels};

use super::standing::Standing;
use super::subject::Subject;
use super::{BoundPod, Classes, Node, Reservations, Row};

/// What a runtime says of a label. One that no runtime speaks of is to go for good.
#[derive(Debug, Clone, Copy)]
enum Demand<'a> {
    /// The node is to have it, with this value.
    Value(&'a str),
    /// It stays as it is, such as while the node is proven again.
    Unchanged,
    /// What it promises does not hold for now.
    Lapsed,
}

/// For how long a node is to be without a label.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Loss {
    Temporary,
    ForGood,
}

/// The changes to one node's labels.
#[derive(Debug, Default)]
pub(super) struct LabelPlan {
    /// A `None` removes the key.
    pub(super) changes: BTreeMap<String, Option<String>>,
    /// The values that those changes take away.
    pub(super) released: BTreeMap<String, String>,
    /// The keys of the `nodeLabels` that are ours afterwards.
    pub(super) recorded: BTreeSet<String>,
    /// The labels that should go, and that pods select.
    pub(super) kept: BTreeMap<String, Loss>,
    /// Whether a label should go, and it is too early to say if it can.
    pub(super) is_undecided: bool,
}

impl LabelPlan {
    pub(super) fn of(
        row: &Row<'_, '_>,
        subjects: &[Subject<'_>],
        classes: &[Classes<'_>],
        reservations: &Reservations,
    ) -> Self {
        let node = row.node;
        let recorded = node.recorded_labels();
        let mut demands = Demands::default();
        for (index, standing) in row.each() {
            demands.add_runtime(node, &subjects[index], &classes[index], standing);
        }
        let lately_released = reservations.released_from(node.name);
        let mut keys: BTreeSet<&str> = node.labels.keys().filter(|key| is_class(key)).collect();
        keys.extend(&recorded);
        keys.extend(demands.0.keys().map(String::as_str));
        keys.extend(lately_released.into_iter().flatten().map(|(key, _)| key.as_str()));

        let mut plan = Self::default();
        for key in keys {
            let now = node.label(key);
            if now.is_some() && !is_class(key) && !recorded.contains(key) {
                continue;
            }
            let (wanted, loss) = match demands.0.get(key) {
                // Assignments that are on their way may take off what a new label would promise.
                Some(Demand::Value(_)) if row.reserved && is_class(key) => (now, Loss::Temporary),
                Some(Demand::Value(value)) => (Some(*value), Loss::ForGood),
                Some(Demand::Unchanged) => (now, Loss::Temporary),
                Some(Demand::Lapsed) => (None, Loss::Temporary),
                None => (None, Loss::ForGood),
            };
            let is_held = |value: &str, next: Option<&str>| {
                node.known_pods().iter().any(|pod| holds_label(pod, key, value, next, loss))
            };
            let before = lately_released.and_then(|labels| labels.get(key)).map(String::as_str);
            let next = match (now, before) {
                // The scheduler bound a pod just as the label went.
                (_, Some(before)) if is_held(before, now) => Some(before),
                (Some(value), _) if wanted != now => {
                    if is_held(value, wanted) {
                        plan.kept.insert(key.to_owned(), loss);
                        now
                    } else if node.current_pods().is_some() && reservations.can_release(node.name) {
                        plan.released.insert(key.to_owned(), value.to_owned());
                        wanted
                    } else {
                        plan.is_undecided = true;
                        now
                    }
                }
                _ => wanted,
            };
            if next != now {
                plan.changes.insert(key.to_owned(), next.map(str::to_owned));
            }
            if next.is_some() && !is_class(key) {
                plan.recorded.insert(key.to_owned());
            }
        }
        plan
    }

    pub(super) fn needs_pods(&self) -> bool {
        self.is_undecided || !self.kept.is_empty() || !self.released.is_empty()
    }
}

/// Whether a pod keeps the label `key` from going from `now` to `next`.
pub(super) fn holds_label(
    pod: &BoundPod,
    key: &str,
    now: &str,
    next: Option<&str>,
    loss: Loss,
) -> bool {
    // A DaemonSet's pod ends only once the label has gone, so to wait for it would be for ever.
    // That is not so of a label that its RuntimeClass gave it, which its controller does not see.
    let runs_under_class = is_class(key) && pod.class.is_some() && !pod.is_terminating;
    let follows_label = pod.is_of_daemon_set && loss == Loss::ForGood && !runs_under_class;
    pod.needs_label(key, now, next) && !follows_label
}

pub(super) fn is_class(key: &str) -> bool {
    key.starts_with(labels::CLASS_PREFIX)
}

#[derive(Default)]
struct Demands<'a>(BTreeMap<String, Demand<'a>>);

impl<'a> Demands<'a> {
    /// The first value that is asked for wins. Failing that, a label stays if any runtime says so.
    fn add(&mut self, key: String, demand: Demand<'a>) {
        let known = self.0.entry(key).or_insert(demand);
        if matches!((*known, demand), (Demand::Lapsed, _) | (Demand::Unchanged, Demand::Value(_))) {
            *known = demand;
        }
    }

    fn add_runtime(
        &mut self,
        node: &Node<'_>,
        subject: &Subject<'a>,
        classes: &Classes<'_>,
        standing: &Standing<'_>,
    ) {
        if standing.is_droppable {
            return;
        }
        let unproven = if standing.is_being_reproven { Demand::Unchanged } else { Demand::Lapsed };
        let Some(spec) = subject.spec else {
            // Which labels are this runtime's is not known, so all stay for as long as it does.
            let is_intact = !standing.is_wanted || subject.served(node).is_some();
            let demand = if is_intact { Demand::Unchanged } else { unproven };
            for key in node.recorded_labels() {
                self.add(key.to_owned(), demand);
            }
            if standing.is_wanted {
                for class in &classes.retained {
                    self.add(labels::class(class), demand);
                }
            }
            return;
        };
        let installing = standing.orders.filter(|orders| orders.state == State::Present);
        for (class, handler) in &classes.served {
            let is_ordered =
                installing.is_some_and(|orders| orders.payload.handler(handler.as_str()).is_some());
            // As after its NodeInstallation was deleted.
            let awaits_orders =
                standing.orders.is_none() && subject.selects_handler(node, handler.as_str());
            if subject.serves(node, handler) {
                // A node that is no longer selected keeps its label until its turn, and earns none.
                let is_selected =
                    standing.is_wanted && subject.selects_handler(node, handler.as_str());
                let demand =
                    if is_selected { Demand::Value(labels::READY) } else { Demand::Unchanged };
                self.add(labels::class(&class.name), demand);
            } else if is_ordered
                || awaits_orders
                || standing.is_being_reproven && !standing.is_clearing()
            {
                self.add(labels::class(&class.name), unproven);
            }
        }
        self.add_node_labels(spec, standing, subject.is_ready_on(node), unproven);
    }

    fn add_node_labels(
        &mut self,
        spec: &'a NodeRuntimeSpec,
        standing: &Standing<'_>,
        is_ready: bool,
        unproven: Demand<'a>,
    ) {
        for (key, value) in &spec.scheduling.node_labels {
            // A helper that selects these labels, such as an adaptor, must outlast the runtime's pods.
            let demand = if !standing.is_wanted {
                Demand::Unchanged
            } else if is_ready {
                Demand::Value(value.as_str())
            } else {
                unproven
            };
            self.add(key.to_string(), demand);
        }
    }
}
