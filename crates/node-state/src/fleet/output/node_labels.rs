//! Which of Shimwright's labels a Node has.
//!
//! A kubelet that starts admits its pods anew, and fails for good each one whose selector does not
//! match. So a label goes, or changes, only once no pod that is bound to the node selects it.

use std::collections::{BTreeMap, BTreeSet};

use shimwright_api::{NodeRuntimeSpec, State, labels};

use crate::fleet::input::pods::{Loss, holds_label, is_class};
use crate::fleet::input::reservations::Reservations;
use crate::fleet::output::classes::{Classes, ClassesByRuntime, ServedClass};
use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;

/// What a runtime asks for one label. A label that no runtime asks for is to go for good.
#[derive(Debug, Clone, Copy)]
enum Demand<'a> {
    /// The node is to have the label, with this value.
    Value(&'a str),
    /// The label stays as it is, such as while the node is being proven again.
    Unchanged,
    /// What the label promises does not hold for now, so the label goes unless a pod selects it.
    Lapsed,
}

/// The changes to one node's labels.
#[derive(Debug, Default)]
pub(crate) struct LabelPlan {
    /// The labels to set. A `None` removes the key.
    pub(crate) changes: BTreeMap<String, Option<String>>,
    /// The labels that `changes` removes or replaces, with their old values.
    pub(crate) released: BTreeMap<String, String>,
    /// The keys of the `nodeLabels` that count as set by Shimwright after the changes.
    pub(crate) recorded: BTreeSet<String>,
    /// The labels that should go, and that stay because pods select them.
    pub(crate) kept: BTreeMap<String, Loss>,
    /// Whether a label that should go has to wait: the node's pods are not known yet, or the
    /// reservations have no room for it.
    pub(crate) is_undecided: bool,
}

impl LabelPlan {
    pub(crate) fn of(
        view: &NodeView<'_, '_>,
        classes: &ClassesByRuntime<'_>,
        reservations: &Reservations,
    ) -> Self {
        let node = view.node;
        let recorded = node.recorded_labels();
        let mut demands = Demands::default();
        for state in &view.runtimes {
            demands.add_runtime(state, &classes[&state.runtime.name]);
        }
        let lately_released = reservations.released_from(node.name);
        let mut keys: BTreeSet<&str> = node.labels.keys().filter(|key| is_class(key)).collect();
        keys.extend(&recorded);
        keys.extend(demands.by_key.keys().map(String::as_str));
        keys.extend(lately_released.into_iter().flatten().map(|(key, _)| key.as_str()));

        let mut plan = Self::default();
        for key in keys {
            let now = node.label(key);
            if now.is_some() && !is_class(key) && !recorded.contains(key) {
                continue;
            }
            let (wanted, loss) = match demands.by_key.get(key) {
                // No ready label is added while a turn may be on its way, since that turn could
                // remove the handler.
                Some(Demand::Value(_)) if view.reserved && is_class(key) => (now, Loss::Temporary),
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
                // The scheduler bound a pod just as the label went, so the label is put back.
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

    pub(crate) fn needs_pods(&self) -> bool {
        self.is_undecided || !self.kept.is_empty() || !self.released.is_empty()
    }
}

#[derive(Default)]
struct Demands<'a> {
    by_key: BTreeMap<String, Demand<'a>>,
}

impl<'a> Demands<'a> {
    /// Merges one runtime's demand for a label with the others'. The first `Value` wins, and
    /// `Unchanged` wins over `Lapsed`.
    fn add(&mut self, key: String, demand: Demand<'a>) {
        let known = self.by_key.entry(key).or_insert(demand);
        if matches!((*known, demand), (Demand::Lapsed, _) | (Demand::Unchanged, Demand::Value(_))) {
            *known = demand;
        }
    }

    fn add_runtime(&mut self, state: &RuntimeOnNode<'a>, classes: &Classes<'_>) {
        let RuntimeOnNode { runtime, node, .. } = *state;
        if state.is_droppable {
            return;
        }
        let unproven = if state.is_being_reproven { Demand::Unchanged } else { Demand::Lapsed };
        let Some(spec) = runtime.spec else {
            // Without a spec, it is not known which labels are this runtime's. So the demand covers
            // every label that Shimwright has set.
            let is_intact = !state.is_wanted || runtime.served(node).is_some();
            let demand = if is_intact { Demand::Unchanged } else { unproven };
            for key in node.recorded_labels() {
                self.add(key.to_owned(), demand);
            }
            if state.is_wanted {
                for class in &classes.retained {
                    self.add(labels::class(class), demand);
                }
            }
            return;
        };
        let installing = state.assignment.filter(|assignment| assignment.state == State::Present);
        for ServedClass { class, handler } in &classes.served {
            let is_assigned = installing
                .is_some_and(|assignment| assignment.payload.handler(handler.as_str()).is_some());
            // A node has no assignment for a moment after its NodeInstallation was deleted.
            let awaits_assignment =
                state.assignment.is_none() && runtime.selects_handler(node, handler.as_str());
            if runtime.serves(node, handler) {
                // A node that is no longer selected keeps its label until its turn, and gets no new
                // one.
                let is_selected =
                    state.is_wanted && runtime.selects_handler(node, handler.as_str());
                let demand =
                    if is_selected { Demand::Value(labels::READY) } else { Demand::Unchanged };
                self.add(labels::class(&class.name), demand);
            } else if is_assigned
                || awaits_assignment
                || state.is_being_reproven && !state.is_clearing()
            {
                self.add(labels::class(&class.name), unproven);
            }
        }
        self.add_node_labels(spec, state, runtime.is_ready_on(node), unproven);
    }

    fn add_node_labels(
        &mut self,
        spec: &'a NodeRuntimeSpec,
        state: &RuntimeOnNode<'_>,
        is_ready: bool,
        unproven: Demand<'a>,
    ) {
        for (key, value) in &spec.scheduling.node_labels {
            // A departing runtime leaves these labels as they are. A helper pod that selects them,
            // such as Kata's Cloud API Adaptor, must outlast the runtime's pods.
            let demand = if !state.is_wanted {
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
