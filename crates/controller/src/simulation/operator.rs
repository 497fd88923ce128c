//! One operator: the real caches and the real pass, behind watches that may lag.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Event;
use serde::Serialize;
use serde::de::DeserializeOwned;
use shimwright_node_state::fleet::{
    BoundPod, EvictionProgress, Evictions, HoldingPods, NodePods, Reservations,
};

use super::api::{Kind, Server};
use super::machine::{Machine, Machines};
use crate::reconcile::observations::Observations;
use crate::reconcile::pass;
use crate::settings::Settings;
use crate::watch::cluster::{Cluster, WatchEvent};
use crate::write::evictable::{Spared, must_go};
use crate::write::request::Chain;

const NAMESPACE: &str = "shimwright";

#[derive(Default)]
pub(super) struct Lease {
    term: usize,
    reservations: Reservations,
}

impl Lease {
    pub(super) fn is_held_by(&self, operator: &Operator) -> bool {
        self.term == operator.term
    }
}

/// What an operator had been shown of one node's pods.
#[derive(Clone, Copy)]
pub(super) struct PodsShown {
    /// The moment that the list is from.
    pub(super) moment: u64,
    pub(super) any_is_waiting: bool,
}

pub(super) struct Operator {
    pub(super) term: usize,
    pub(super) cluster: Cluster,
    reservations: Reservations,
    observations: Observations,
    /// For each kind, the version of each object that its watch has shown.
    watches: [BTreeMap<String, u64>; 6],
    pod_watches: BTreeSet<String>,
    pub(super) pods_shown: BTreeMap<String, PodsShown>,
    hold_watches: BTreeSet<String>,
    /// The nodes that pods held when the operator was last shown them. `None` until it has been.
    pub(super) held_shown: Option<BTreeSet<&'static str>>,
    evictions: BTreeMap<String, Evictions>,
}

impl Operator {
    /// Takes the lease, whether or not its holder still runs, and then lists.
    pub(super) fn elect(lease: &mut Lease, server: &Server) -> Self {
        lease.term += 1;
        let mut operator = Self {
            term: lease.term,
            cluster: Cluster::default(),
            reservations: lease.reservations.clone(),
            observations: Observations::default(),
            watches: Default::default(),
            pod_watches: BTreeSet::new(),
            pods_shown: BTreeMap::new(),
            hold_watches: BTreeSet::new(),
            held_shown: None,
            evictions: BTreeMap::new(),
        };
        operator.watch_objects(server, &mut || true);
        operator
    }

    /// Shows the operator the objects that `is_shown` picks, as they are now. The rest stay as they
    /// were.
    pub(super) fn watch_objects(&mut self, server: &Server, is_shown: &mut dyn FnMut() -> bool) {
        let [runtimes, nodes, installations, classes, revisions, specs] = &mut self.watches;
        let events = [
            changes(&server.runtimes, runtimes, is_shown, WatchEvent::Runtime),
            changes(&server.nodes, nodes, is_shown, WatchEvent::Node),
            changes(&server.installations, installations, is_shown, WatchEvent::Installation),
            changes(&server.classes, classes, is_shown, WatchEvent::Class),
            changes(&server.revisions, revisions, is_shown, WatchEvent::Revision),
            changes(&server.specs, specs, is_shown, WatchEvent::Spec),
        ];
        for event in events.into_iter().flatten() {
            self.cluster.observe(event);
        }
    }

    /// Shows the operator the pods of those of its watched nodes that `is_shown` picks.
    pub(super) fn watch_pods(
        &mut self,
        machines: &Machines,
        moment: u64,
        is_shown: &mut dyn FnMut() -> bool,
    ) {
        for node in &self.pod_watches {
            if !is_shown() {
                continue;
            }
            let pods = machines.get(node.as_str()).map_or(&[][..], |machine| &machine.pods);
            let bound = pods.iter().filter_map(|pod| BoundPod::of(&pod.object()));
            self.observations.pods.insert(node.clone(), NodePods::current(bound));
            let any_is_waiting = pods.iter().any(|pod| !pod.has_sandbox);
            self.pods_shown.insert(node.clone(), PodsShown { moment, any_is_waiting });
        }
        // Every runtime's `holdForPods` is the same, so there is at most one such watch.
        if let Some(selector) = self.hold_watches.first()
            && is_shown()
        {
            let mut holding = HoldingPods::default();
            let mut held = BTreeSet::new();
            for (node, machine) in machines {
                for pod in machine.pods.iter().filter(|pod| pod.holds_its_node()) {
                    holding.insert(node, pod.name());
                    held.insert(*node);
                }
            }
            self.observations.holding_pods.insert(selector.clone(), Arc::new(holding));
            self.held_shown = Some(held);
        }
    }

    /// Runs one pass, and gives its writes. A deposed leader cannot store its reservations, and so
    /// sends nothing that needs one.
    pub(super) fn pass(&mut self, lease: &mut Lease, now: Timestamp) -> Vec<Chain> {
        let settings = Settings::new(NAMESPACE, "simulated");
        self.reservations.settle(|kind, node| self.cluster.version(kind, node), now);
        let mut pass =
            pass::pass(&settings, &self.cluster, &mut self.reservations, &self.observations, now);
        if lease.is_held_by(self) && !pass.guarded.is_empty() {
            lease.reservations = self.reservations.clone();
            pass.chains.append(&mut pass.guarded);
        }
        self.observations
            .evicting
            .retain(|node, begun| pass.evictions.get(node) == Some(&begun.evictions));
        self.observations.pods.retain(|node, _| pass.pod_watches.contains(node));
        self.pods_shown.retain(|node, _| pass.pod_watches.contains(node));
        if pass.hold_watches.is_empty() {
            self.observations.holding_pods.clear();
            self.held_shown = None;
        }
        self.hold_watches = pass.hold_watches;
        self.evictions = pass.evictions;
        self.pod_watches = pass.pod_watches;
        pass.chains.retain(|chain| !chain.is_empty());
        pass.chains
    }

    /// Evicts what the last pass asked for. The operator sees those pods gone only the next time.
    pub(super) fn evict(&mut self, machines: &mut Machines) {
        let spared = Spared::of(&Settings::new(NAMESPACE, "simulated"));
        for (node, evictions) in &self.evictions {
            let Some(Machine { pods, .. }) = machines.get_mut(node.as_str()) else { continue };
            let gone = pods.extract_if(.., |pod| must_go(&pod.object(), evictions, &spared));
            let left = gone.map(|pod| pod.name()).collect();
            self.observations
                .evicting
                .insert(node.clone(), EvictionProgress { evictions: evictions.clone(), left });
        }
    }
}

fn changes<K: Serialize, Cached: DeserializeOwned>(
    kind: &Kind<K>,
    shown: &mut BTreeMap<String, u64>,
    is_shown: &mut dyn FnMut() -> bool,
    wrap: fn(Event<Cached>) -> WatchEvent,
) -> Vec<WatchEvent> {
    let mut events = Vec::new();
    for (name, stored) in &kind.stored {
        if shown.get(name) != Some(&stored.version) && is_shown() {
            shown.insert(name.clone(), stored.version);
            events.push(wrap(stored.event()));
        }
    }
    events
}
