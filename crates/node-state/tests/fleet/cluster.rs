//! A cluster of plain values, which takes the planner's writes at once. Each test writes the
//! installers' reports itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use shimwright_api::{
    Assignment, NodeInstallation, NodeInstallationSpec, NodeRuntimeStatus, Phase, Proven, Reason,
    RuntimeReport, State, Text, Unreadable, labels,
};
use shimwright_node_state::fleet::{
    BoundPod, Evictions, HoldingPods, JobState, Node, NodePatch, NodePods, PresentClass,
    PresentJob, ProvenRevision, Refusal, Reservations, Runtime, ServedClass, plan,
};

/// The ready label of the class `vm`.
pub(crate) const READY: &str = "class.shimwright.dev/vm";

#[derive(Default)]
pub(crate) struct Machine {
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) taints: Vec<Taint>,
    /// Whether the API server refuses to lift a taint, as AKS does for those of a node pool.
    pub(crate) refuses_lifts: bool,
    refused_lift: Option<Refusal>,
    pub(crate) is_cordoned: bool,
    pub(crate) is_not_ready: bool,
    pub(crate) is_unreachable: bool,
    pub(crate) boot: &'static str,
    pub(crate) container_runtime: &'static str,
    /// When the Node was created, if it is not older than every revision.
    pub(crate) created: Option<Timestamp>,
    pub(crate) installation: Option<NodeInstallation>,
    pub(crate) pods: Vec<BoundPod>,
    pub(crate) hides_pods: bool,
    pub(crate) unreadable: Vec<Unreadable>,
    pub(crate) refusals: Vec<Refusal>,
}

impl Machine {
    pub(crate) fn assignment(&self) -> Option<&Assignment> {
        self.installation.as_ref()?.spec.runtimes.first()
    }

    pub(crate) fn report(&mut self) -> &mut RuntimeReport {
        &mut self.installation.as_mut().unwrap().status.as_mut().unwrap().runtimes[0]
    }

    pub(crate) fn has(&self, label: &str) -> bool {
        self.labels.contains_key(label)
    }

    /// The effect of Shimwright's taint.
    pub(crate) fn steering(&self) -> Option<&str> {
        let taint = self.taints.iter().find(|taint| taint.key == labels::UNAVAILABLE)?;
        Some(&taint.effect)
    }

    fn has_turn(&self) -> bool {
        let report = (self.installation.iter())
            .flat_map(|installation| &installation.status)
            .find_map(|status| status.runtimes.first());
        self.assignment().is_some_and(|assignment| {
            assignment.hold.is_none()
                && report
                    .is_none_or(|report| report.finished_turn.as_ref() != Some(&assignment.turn))
        })
    }

    /// Reports that the installer is at work on its turn.
    pub(crate) fn start(&mut self) {
        let assignment = self.assignment().unwrap().clone();
        let is_present = assignment.state == State::Present;
        let phase = if is_present { Phase::Installing } else { Phase::Uninstalling };
        let status = self.installation.as_mut().unwrap().status.get_or_insert_default();
        let mut report = RuntimeReport::new(&assignment, phase);
        report.proof = status.runtimes.last().and_then(|earlier| earlier.proof.clone());
        report.proven = status.runtimes.pop().and_then(|earlier| earlier.proven);
        status.runtimes = vec![report];
        status.boot_id = self.boot.parse().ok();
    }

    /// Reports that the installer has carried its assignment out.
    pub(crate) fn finish(&mut self) {
        self.start();
        let assignment = self.assignment().unwrap().clone();
        let report = self.report();
        report.finished_turn = Some(assignment.turn.clone());
        report.proven = None;
        if assignment.state == State::Present {
            report.phase = Phase::Installed;
            report.proven = Some(Proven::of(&assignment.payload));
        }
    }

    /// Reports that the turn has failed or met pods, which leaves the node with what it had.
    pub(crate) fn stop(&mut self, phase: Phase, reason: Reason) -> &mut RuntimeReport {
        self.start();
        let turn = self.assignment().unwrap().turn.clone();
        let report = self.report();
        report.phase = phase;
        report.reason = Some(reason);
        report.finished_turn = Some(turn);
        report
    }

    fn take(&mut self, name: &str, assignments: Option<Vec<Assignment>>, patch: NodePatch) {
        if patch.is_lift && self.refuses_lifts {
            let message = "the pool's taints are managed".to_owned();
            self.refused_lift = Some(Refusal { runtime: None, message, retry_at: Timestamp::MAX });
            return;
        }
        if let Some(assignments) = assignments {
            let status = self.installation.take().and_then(|earlier| earlier.status);
            let new = NodeInstallation::new(name, NodeInstallationSpec::new(assignments));
            self.installation =
                (!new.spec.runtimes.is_empty()).then_some(NodeInstallation { status, ..new });
        }
        for (key, value) in patch.labels {
            set(&mut self.labels, key, value);
        }
        for (key, value) in patch.annotations {
            set(&mut self.annotations, key.to_owned(), value);
        }
        if let Some(is_cordoned) = patch.unschedulable {
            self.is_cordoned = is_cordoned;
        }
        if let Some(taints) = patch.taints {
            self.taints = taints;
        }
    }
}

fn set(map: &mut BTreeMap<String, String>, key: String, value: Option<String>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

/// A running pod with this spec.
pub(crate) fn pod(spec: Value) -> BoundPod {
    let status = json!({"conditions": [{"type": "PodReadyToStartContainers", "status": "True"}]});
    let pod = json!({"metadata": {"namespace": "default", "name": "app"}, "spec": spec, "status": status});
    BoundPod::of(&serde_json::from_value(pod).unwrap()).unwrap()
}

/// A running pod, as admission leaves one of this class.
pub(crate) fn pod_of(class: &str) -> BoundPod {
    let label = format!("{}{class}", labels::CLASS_PREFIX);
    pod(json!({"runtimeClassName": class, "nodeSelector": {label: "ready"}}))
}

/// A cluster with one runtime, which starts with one class. Both are named `vm`.
pub(crate) struct Cluster {
    pub(crate) spec: Value,
    pub(crate) deleted: Option<Timestamp>,
    pub(crate) has_finalizer: bool,
    pub(crate) retry: Option<Text>,
    pub(crate) promote: Option<Text>,
    /// The pods that `holdForPods` selects. `None` while they cannot be listed.
    pub(crate) holding_pods: Option<HoldingPods>,
    pub(crate) watches_holding_pods: bool,
    /// When the last plan asked for the next.
    pub(crate) deadline: Option<Timestamp>,
    proven: Option<ProvenRevision>,
    pub(crate) nodes: BTreeMap<&'static str, Machine>,
    /// The handler of each RuntimeClass.
    pub(crate) classes: BTreeMap<String, String>,
    /// The names of the RuntimeClasses that are someone else's.
    pub(crate) foreign_classes: Vec<&'static str>,
    pub(crate) watched: BTreeSet<String>,
    pub(crate) evictions: BTreeMap<String, Evictions>,
    /// The Jobs of the runtime's own `jobs`, by name.
    pub(crate) jobs: BTreeMap<String, PresentJob>,
    pub(crate) status: NodeRuntimeStatus,
    pub(crate) is_released: bool,
    pub(crate) now: Timestamp,
    reservations: Reservations,
}

impl Cluster {
    /// A cluster with the runtime on every node. Each node has the label `name`.
    pub(crate) fn installed(names: &[&'static str], mut spec: Value) -> Self {
        if spec["classes"].is_null() {
            spec["classes"] = json!([{"name": "vm", "ociRuntime": {"path": "/vm"}}]);
        }
        let machine = |name: &str| Machine {
            labels: [("kubernetes.io/os", "linux"), ("name", name)]
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .into(),
            boot: "first",
            ..Machine::default()
        };
        let mut cluster = Self {
            spec,
            deleted: None,
            has_finalizer: true,
            retry: None,
            promote: None,
            holding_pods: Some(HoldingPods::default()),
            watches_holding_pods: false,
            deadline: None,
            proven: None,
            nodes: names.iter().map(|name| (*name, machine(name))).collect(),
            classes: BTreeMap::new(),
            foreign_classes: Vec::new(),
            watched: BTreeSet::new(),
            evictions: BTreeMap::new(),
            jobs: BTreeMap::new(),
            status: NodeRuntimeStatus::default(),
            is_released: false,
            now: Timestamp::UNIX_EPOCH,
            reservations: Reservations::default(),
        };
        cluster.roll_out();
        assert_eq!(cluster.readiness().0, "Proven");
        cluster
    }

    /// Adds a Linux node with more labels, and plans nothing yet.
    pub(crate) fn add(&mut self, name: &'static str, more: &[(&str, &str)]) -> &mut Machine {
        let labels = [("kubernetes.io/os", "linux")].iter().chain(more);
        let labels = labels.map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
        self.nodes.entry(name).or_insert(Machine { labels, boot: "first", ..Machine::default() })
    }

    pub(crate) fn node(&mut self, name: &str) -> &mut Machine {
        self.nodes.get_mut(name).unwrap()
    }

    /// The names of the nodes for which `holds` is true, joined into one string.
    pub(crate) fn those(&self, holds: impl Fn(&Machine) -> bool) -> String {
        self.nodes.iter().filter(|(_, node)| holds(node)).map(|(name, _)| *name).collect()
    }

    pub(crate) fn turns(&self) -> String {
        self.those(Machine::has_turn)
    }

    pub(crate) fn labelled(&self) -> String {
        self.those(|node| node.has(READY))
    }

    /// The reason and the message of the Ready condition.
    pub(crate) fn readiness(&self) -> (&str, &str) {
        (&self.status.conditions[0].reason, &self.status.conditions[0].message)
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.type_ == "Stalled")
    }

    /// Gives the runtime a new revision.
    pub(crate) fn upgrade(&mut self, content: &str) {
        self.spec["files"] = json!([{"path": "version", "content": content}]);
        self.settle();
    }

    pub(crate) fn wait_minutes(&mut self, minutes: i64) {
        self.now += SignedDuration::from_mins(minutes);
        self.settle();
    }

    /// Plans, and lets every live node that has a turn succeed, until none has.
    pub(crate) fn roll_out(&mut self) {
        loop {
            self.settle();
            let mut working = (self.nodes.values_mut())
                .filter(|node| node.has_turn() && !node.is_not_ready)
                .peekable();
            if working.peek().is_none() {
                return;
            }
            working.for_each(Machine::finish);
        }
    }

    /// Plans until nothing more follows.
    pub(crate) fn settle(&mut self) {
        assert!((0..50).any(|_| !self.plan_once()), "the planner never comes to rest");
    }

    /// Plans once and takes the writes. Says whether anything changed.
    fn plan_once(&mut self) -> bool {
        let spec = serde_json::from_value(self.spec.clone()).map_err(|error| error.to_string());
        let mut runtime = Runtime::new("vm".parse().unwrap(), spec);
        runtime.has_finalizer = self.has_finalizer;
        runtime.deleted = self.deleted;
        runtime.retry = self.retry.clone();
        runtime.promote = self.promote.clone();
        runtime.approvals = self.status.approvals.clone();
        runtime.proven = self.proven.clone();
        if self.watches_holding_pods {
            runtime.holding_pods = self.holding_pods.clone().map(Arc::new);
        }
        runtime.silenced = self.status.silenced.clone();
        runtime.jobs.present = self.jobs.clone();
        runtime.jobs.prepared_by = self.status.prepared_by.clone();
        runtime.jobs.needs_cleanup = self.status.needs_cleanup;
        let runtimes = [runtime];
        let pods: BTreeMap<_, _> = (self.nodes.iter())
            .filter(|(name, node)| self.watched.contains(**name) && !node.hides_pods)
            .map(|(name, node)| (*name, NodePods::current(node.pods.clone())))
            .collect();
        let mut nodes = Vec::new();
        let built_for = ["amd64".to_owned()];
        for (name, machine) in &self.nodes {
            let mut node = Node::new(name, &machine.labels, !machine.is_not_ready, machine.boot);
            node.annotations = &machine.annotations;
            node.created = machine.created.unwrap_or(Timestamp::MIN);
            node.container_runtime = machine.container_runtime;
            node.taints = &machine.taints;
            node.unschedulable = machine.is_cordoned;
            node.installation = machine.installation.as_ref();
            node.pods = pods.get(name);
            node.unreadable = &machine.unreadable;
            node.refusals = &machine.refusals;
            node.refused_lift = machine.refused_lift.as_ref();
            node.image_architectures = &built_for;
            node.is_unreachable = machine.is_unreachable;
            nodes.push(node);
        }
        let present: Vec<_> = (self.classes.iter())
            .map(|(name, handler)| PresentClass::new(name, handler, Some("vm")))
            .chain(self.foreign_classes.iter().map(|name| PresentClass::new(name, name, None)))
            .collect();
        self.reservations.settle(|_, _| Some(1), self.now);
        let plan = plan(&runtimes, &nodes, &present, &self.reservations, self.now);

        let own = &plan.runtimes[0];
        let mut classes = self.classes.clone();
        classes.retain(|name, _| own.classes.retained.iter().any(|kept| *kept == name.as_str()));
        for ServedClass { class, handler, .. } in &own.classes.served {
            for name in class.names().filter(|name| !own.classes.withheld.contains(name)) {
                classes.insert(name.to_string(), handler.to_string());
            }
        }
        let changes_jobs = own.jobs.create.is_some() || !own.jobs.delete.is_empty();
        self.jobs.retain(|name, _| !own.jobs.delete.contains(&name.as_str()));
        if let Some(request) = &own.jobs.create {
            let job = PresentJob { state: JobState::Running(None), retry: self.retry.clone() };
            self.jobs.insert(request.name.clone(), job);
        }
        let changes_input =
            own.newly_proven.is_some() || own.needs_holding_pods != self.watches_holding_pods;
        if let Some(hashed) = own.newly_proven {
            self.proven = Some(ProvenRevision { hashed: hashed.clone(), recorded: self.now });
        }
        self.watches_holding_pods = own.needs_holding_pods;
        self.deadline = plan.deadline;
        self.status = own.status.to_api(Some(&self.status), None, &Time(self.now));
        self.is_released = own.finished_deletion.is_some();
        self.evictions =
            plan.evictions.into_iter().map(|(node, pods)| (node.to_owned(), pods)).collect();
        let watched = plan.pod_watches.into_iter().map(str::to_owned).collect();
        let writes: Vec<_> = (plan.nodes.into_iter())
            .map(|node| (node.name.to_owned(), node.assignments, node.patch, node.released))
            .collect();
        let has_changed = !writes.is_empty() || watched != self.watched || classes != self.classes;
        self.watched = watched;
        self.classes = classes;
        for (name, assignments, patch, released) in writes {
            if !released.is_empty() {
                assert!(self.reservations.release(&name, &released, Some(0), self.now));
            }
            self.node(&name).take(&name, assignments, patch.unwrap_or_default());
        }
        has_changed
            || changes_jobs
            || changes_input
            || self.status.approvals != runtimes[0].approvals
    }
}
