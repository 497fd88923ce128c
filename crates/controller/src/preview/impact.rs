//! What a change means for one node: the payload that it would be assigned, and the pods that would
//! be in its way.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use shimwright_api::{
    Drain, Name, NodeRuntimeSpec, Payload, PodPolicy, PodSelector, Proven, RemovalPolicy, State,
    labels,
};
use shimwright_node_state::fleet::{
    self, BoundPod, Disturbance, Evictions, ExpectedChange, Forecast, PresentClass,
};

use crate::write::evictable::{Spared, must_go};

/// What a change to one runtime means for one node.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct NodeImpact {
    /// The node.
    pub node: String,
    /// What the node would be assigned. `None` if the runtime would be removed.
    pub payload: Option<Arc<Payload>>,
    /// What the node serves now, of every runtime.
    pub installed: BTreeMap<Name, Proven>,
    rules: Arc<PodRules>,
    /// The evictions of the node's drain, which any of its runtimes may ask for.
    drain: Evictions,
}

/// A pod that a change cannot be made under.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Obstacle {
    /// Why the pod is in the way.
    pub cause: ObstacleCause,
    /// Whether the operator would evict the pod. If not, the node waits for the pod to end.
    pub is_evicted: bool,
}

/// Why a pod is in the way of a change.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ObstacleCause {
    /// `rollout.holdForPods` selects the pod.
    HoldForPods,
    /// The pod's class has this handler, which the node would lose.
    HandlerGoes(String),
    /// The pod's class has this handler, which would lose a path.
    PathChanges(String),
    /// The pod may need a service or a snapshotter that would be stopped.
    ServiceStops,
    /// The pod has this resource of the runtime's device plugin.
    ResourceInUse(String),
    /// The pod has no class, and the runtime would give the node its own defaults back.
    DefaultGoes,
    /// The node would be drained.
    Drain,
}

impl ObstacleCause {
    /// The cause's name, for programs.
    pub fn name(&self) -> &'static str {
        match self {
            Self::HoldForPods => "holdForPods",
            Self::HandlerGoes(_) => "handlerGoes",
            Self::PathChanges(_) => "pathChanges",
            Self::ServiceStops => "serviceStops",
            Self::ResourceInUse(_) => "resourceInUse",
            Self::DefaultGoes => "defaultGoes",
            Self::Drain => "drain",
        }
    }
}

impl fmt::Display for ObstacleCause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HoldForPods => write!(out, "rollout.holdForPods holds the node"),
            Self::HandlerGoes(handler) => write!(out, "the handler {handler} is removed"),
            Self::PathChanges(handler) => {
                write!(out, "the handler {handler} loses the path of a program, a config or a link")
            }
            Self::ServiceStops => {
                write!(out, "a service or a snapshotter of the runtime is stopped")
            }
            Self::ResourceInUse(resource) => {
                write!(out, "the files behind the resource {resource} change or go")
            }
            Self::DefaultGoes => {
                write!(out, "any pod that started under the runtime's default must be replaced")
            }
            Self::Drain => write!(out, "the node is drained"),
        }
    }
}

/// The cluster as it would be with the manifests applied.
pub(super) struct Fleet<'a> {
    pub(super) runtimes: &'a [fleet::Runtime],
    pub(super) nodes: &'a [fleet::Node<'a>],
    pub(super) classes: &'a [PresentClass<'a>],
    pub(super) spared: Spared,
}

/// What all the nodes with one [`ExpectedChange`] have in common.
#[derive(Clone)]
struct SharedImpact {
    payload: Option<Arc<Payload>>,
    rules: Arc<PodRules>,
}

impl Fleet<'_> {
    /// The impact of each change in a runtime's forecast, but for those that leave the node as it is.
    pub(super) fn impacts(&self, runtime: &fleet::Runtime, forecast: &Forecast) -> Vec<NodeImpact> {
        let (Some(spec), Some(target)) = (runtime.spec(), runtime.target()) else {
            return Vec::new();
        };
        let nodes = BTreeMap::from_iter(self.nodes.iter().map(|node| (node.name, node)));
        // The forecast gives equal changes one allocation, so its address stands for the change.
        let mut known = BTreeMap::new();
        let mut impacts = Vec::new();
        for change in &forecast.changes {
            let Some(node) = nodes.get(change.node.as_str()) else { continue };
            let expected = &change.expected;
            if expected.new.is_none() && spec.removal.policy == RemovalPolicy::Orphan {
                continue;
            }
            let shared = known.entry(Arc::as_ptr(expected)).or_insert_with(|| {
                // The forecast's own payload has made-up digests for the tags that are not resolved.
                let payload = expected.new.as_ref().map(|new| {
                    let whole = target.payload.clone();
                    whole.selecting(|handler| new.handler(handler.name.as_str()).is_some())
                });
                let rules = self.rules(spec, expected, change.gives_defaults_back);
                SharedImpact { payload: payload.map(Arc::new), rules: Arc::new(rules) }
            });
            let SharedImpact { payload, rules } = shared.clone();
            let status = node.installation.and_then(|installation| installation.status.as_ref());
            let reports = status.into_iter().flat_map(|status| &status.runtimes);
            impacts.push(NodeImpact {
                node: change.node.clone(),
                payload,
                installed: reports
                    .filter_map(|report| Some((report.name.clone(), report.proven.clone()?)))
                    .collect(),
                rules,
                drain: self.drain_of(node, expected),
            });
        }
        impacts
    }

    fn classes_of(&self, runtime: &Name) -> Vec<&PresentClass<'_>> {
        self.classes.iter().filter(|class| class.owner == Some(runtime.as_str())).collect()
    }

    /// The drain before a change. Each runtime that the node is to have may ask for one.
    fn drain_of(&self, node: &fleet::Node<'_>, change: &ExpectedChange) -> Evictions {
        let mut drain = Evictions::default();
        for runtime in self.runtimes {
            let is_wanted = if runtime.name == change.name {
                change.new.is_some()
            } else {
                let assignment =
                    node.installation.and_then(|object| object.spec.runtime(&runtime.name));
                assignment.is_some_and(|assignment| assignment.state == State::Present)
            };
            if is_wanted && let Some(spec) = runtime.spec() {
                self.add_drain(&mut drain, &runtime.name, spec);
            }
        }
        drain
    }

    fn add_drain(&self, evictions: &mut Evictions, runtime: &Name, spec: &NodeRuntimeSpec) {
        match spec.rollout.drain {
            Drain::Node => evictions.everything = true,
            Drain::RuntimePods => {
                let classes = self.classes_of(runtime);
                evictions.drained.extend(classes.iter().map(|class| class.name.to_owned()));
            }
            _ => {}
        }
    }

    fn rules(
        &self,
        spec: &NodeRuntimeSpec,
        change: &ExpectedChange,
        gives_defaults_back: bool,
    ) -> PodRules {
        let Disturbance { losing_paths, losing_services, resource, .. } = change.disturbance();
        let is_in = |handlers: &[Name], class: &PresentClass<'_>| {
            handlers.iter().any(|handler| handler.as_str() == class.handler)
        };
        let mut rules = PodRules {
            hold_for_pods: spec.rollout.hold_for_pods.clone(),
            by_class: BTreeMap::new(),
            going_labels: BTreeMap::new(),
            resource: resource.map(|resource| resource.to_string()),
            gives_defaults_back,
            evicts_on_removal: spec.removal.pods == PodPolicy::Evict,
            own_evictions: Evictions::default(),
            spared: self.spared.clone(),
        };
        for class in self.classes {
            let is_own = class.owner == Some(change.name.as_str());
            let is_gone =
                change.new.as_ref().is_none_or(|new| new.handler(class.handler).is_none());
            let cause = if is_gone && (is_own || is_in(&losing_paths, class)) {
                ObstacleCause::HandlerGoes(class.handler.to_owned())
            } else if is_in(&losing_paths, class) {
                ObstacleCause::PathChanges(class.handler.to_owned())
            } else if is_in(&losing_services, class) {
                ObstacleCause::ServiceStops
            } else {
                continue;
            };
            if is_own && is_gone {
                let label = format!("{}{}", labels::CLASS_PREFIX, class.name);
                rules.going_labels.insert(label, cause.clone());
            }
            if is_own && rules.evicts_on_removal {
                rules.own_evictions.closed.insert(class.name.to_owned());
            }
            rules.by_class.insert(class.name.to_owned(), cause);
        }
        if change.new.is_some() {
            self.add_drain(&mut rules.own_evictions, &change.name, spec);
        }
        if change.new.is_some() || rules.evicts_on_removal {
            rules.own_evictions.resources.extend(rules.resource.clone());
        }
        rules
    }
}

/// Which pods are in the way of one change, on any node that makes it.
#[derive(Debug, Clone, PartialEq)]
struct PodRules {
    hold_for_pods: Option<PodSelector>,
    /// The RuntimeClasses whose pods are in the way.
    by_class: BTreeMap<String, ObstacleCause>,
    /// The ready labels of the classes that go. A pod that selects one keeps it on the node.
    going_labels: BTreeMap<String, ObstacleCause>,
    /// The extended resource whose pods are in the way.
    resource: Option<String>,
    gives_defaults_back: bool,
    /// Whether `removal.pods` is `Evict`.
    evicts_on_removal: bool,
    /// The evictions that the changing runtime itself asks for.
    own_evictions: Evictions,
    spared: Spared,
}

impl PodRules {
    /// Why the change itself cannot be made under a pod, whether or not the node is drained.
    fn cause(&self, pod: &Pod, bound: &BoundPod) -> Option<ObstacleCause> {
        if self.hold_for_pods.as_ref().is_some_and(|selector| selector.matches(pod.labels())) {
            return Some(ObstacleCause::HoldForPods);
        }
        if let Some(cause) = bound.class.as_ref().and_then(|class| self.by_class.get(class)) {
            return Some(cause.clone());
        }
        for (label, cause) in &self.going_labels {
            // A DaemonSet's pod ends by itself once the label has gone.
            if !bound.is_of_daemon_set && bound.needs_label(label, labels::READY, None) {
                return Some(cause.clone());
            }
        }
        if let Some(resource) = &self.resource {
            let mut holders = Evictions::default();
            holders.resources.insert(resource.clone());
            if must_go(pod, &holders, &self.spared) {
                return Some(ObstacleCause::ResourceInUse(resource.clone()));
            }
        }
        // The operator replaces Shimwright's own pods, so nobody need act on those.
        if self.gives_defaults_back && bound.class.is_none() && !self.spared.contains(pod) {
            return Some(ObstacleCause::DefaultGoes);
        }
        None
    }
}

impl NodeImpact {
    /// Whether a pod that is bound to the node is in the way, as far as the API shows. Only the node
    /// knows which pods a restart of its container runtime would lose.
    pub fn obstacle(&self, pod: &Pod) -> Option<Obstacle> {
        let rules = &self.rules;
        let bound = BoundPod::of(pod)?;
        let takes_pod = |evictions: &Evictions| must_go(pod, evictions, &rules.spared);
        let is_drained = takes_pod(&self.drain);
        let cause = match rules.cause(pod, &bound) {
            Some(cause) => cause,
            None if is_drained => ObstacleCause::Drain,
            None => return None,
        };
        let is_evicted = match &cause {
            ObstacleCause::HoldForPods => false,
            // The node's drain begins only once the pods of a class that goes have left. Ahead of
            // it, the operator evicts only pods of that class, and only if their own runtime asks.
            ObstacleCause::HandlerGoes(_) => {
                let is_of_class =
                    bound.class.as_ref().is_some_and(|class| rules.by_class.contains_key(class));
                is_of_class && takes_pod(&rules.own_evictions)
            }
            ObstacleCause::DefaultGoes if rules.evicts_on_removal => {
                let mut by_name = Evictions::default();
                by_name.named.insert(bound.name.clone());
                takes_pod(&by_name)
            }
            _ => is_drained || takes_pod(&rules.own_evictions),
        };
        Some(Obstacle { cause, is_evicted })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use k8s_openapi::jiff::Timestamp;
    use serde_json::{Value, json};
    use shimwright_api::{
        Assignment, NodeInstallation, NodeInstallationSpec, Phase, RuntimeReport,
    };

    use super::*;
    use crate::settings::Settings;

    /// A spec with the classes `a` and `b`, and with `fields` in place of its own.
    fn spec(fields: Value) -> NodeRuntimeSpec {
        let mut spec = json!({
            "artifacts": [{"url": "https://example.com/a.tar", "digest": format!("sha256:{:064}", 1)}],
            "classes": [class("a", "a"), class("b", "b")],
        });
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        serde_json::from_value(spec).unwrap()
    }

    fn class(name: &str, path: &str) -> Value {
        json!({"name": name, "ociRuntime": {"path": path}})
    }

    /// The impact of a change from `old` to `new` on a node that serves `old`.
    fn impact(old: &NodeRuntimeSpec, new: NodeRuntimeSpec) -> NodeImpact {
        let name: Name = "ours".parse().unwrap();
        let now = Timestamp::UNIX_EPOCH;
        let assignment = Assignment::new(name.clone(), old.payload().unwrap(), Time(now));
        let mut report = RuntimeReport::new(&assignment, Phase::Installed);
        report.finished_turn = Some(Time(now));
        report.proven = Some(Proven::of(&assignment.payload));
        let mut installation =
            NodeInstallation::new("n1", NodeInstallationSpec::new(vec![assignment]));
        installation.status.get_or_insert_default().runtimes.push(report);
        let labels = BTreeMap::from([("kubernetes.io/os".to_owned(), "linux".to_owned())]);
        let nodes = [fleet::Node {
            installation: Some(&installation),
            ..fleet::Node::new("n1", &labels, true, "boot")
        }];
        let runtimes = [fleet::Runtime::new(name, Ok(new))];
        let classes = ["a", "b"].map(|class| PresentClass::new(class, class, Some("ours")));
        let forecast = fleet::forecast(&runtimes, &nodes, &classes, now).remove(0);
        let spared = Spared::of(&Settings::new("shimwright", "test"));
        let cluster = Fleet { runtimes: &runtimes, nodes: &nodes, classes: &classes, spared };
        cluster.impacts(&runtimes[0], &forecast).remove(0)
    }

    /// Each of a node's pods that is in the way, with its cause and whether it would be evicted.
    fn obstacles(impact: &NodeImpact) -> Vec<String> {
        let daemon_set =
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1"});
        let with_resource = json!({"name": "c", "resources": {"limits": {"example.com/nic": "1"}}});
        let pods = [
            json!({"metadata": {"name": "of-a"}, "spec": {"runtimeClassName": "a", "containers": []}}),
            json!({"metadata": {"name": "of-b"}, "spec": {"runtimeClassName": "b", "containers": []}}),
            json!({"metadata": {"name": "daemon", "ownerReferences": [daemon_set]}, "spec": {"runtimeClassName": "b", "containers": []}}),
            json!({"metadata": {"name": "plain", "labels": {"job": "training"}}, "spec": {"containers": [with_resource]}}),
            json!({"metadata": {"name": "ended"}, "spec": {"runtimeClassName": "b", "containers": []}, "status": {"phase": "Failed"}}),
        ];
        let describe = |pod: Value| {
            let pod: Pod = serde_json::from_value(pod).unwrap();
            let Obstacle { cause, is_evicted } = impact.obstacle(&pod)?;
            let outcome = if is_evicted { "evicted" } else { "waits" };
            Some(format!("{} {} {outcome}", pod.name_any(), cause.name()))
        };
        pods.into_iter().filter_map(describe).collect()
    }

    fn obstacles_of_edit(fields: Value) -> Vec<String> {
        obstacles(&impact(&spec(json!({})), spec(fields)))
    }

    #[test]
    fn new_files_at_the_same_paths_wait_for_no_pod() {
        assert!(obstacles_of_edit(json!({"debug": true})).is_empty());
    }

    #[test]
    fn the_pods_of_a_dropped_class_are_waited_for_unless_removal_evicts_them() {
        let classes = [class("a", "a")];
        assert_eq!(
            obstacles_of_edit(json!({"classes": classes})),
            ["of-b handlerGoes waits", "daemon handlerGoes waits"]
        );
        assert_eq!(
            obstacles_of_edit(json!({"classes": classes, "removal": {"pods": "Evict"}})),
            ["of-b handlerGoes evicted", "daemon handlerGoes evicted"]
        );
    }

    #[test]
    fn a_drain_takes_the_pods_of_a_moved_path_but_not_a_daemon_sets() {
        let classes = [class("a", "a"), class("b", "bin/b")];
        assert_eq!(
            obstacles_of_edit(json!({"classes": classes, "rollout": {"drain": "RuntimePods"}})),
            ["of-a drain evicted", "of-b pathChanges evicted", "daemon pathChanges waits"]
        );
    }

    #[test]
    fn the_pods_with_a_device_plugins_resource_are_evicted_for_an_upgrade() {
        let plugin = json!({"resource": "example.com/nic", "count": 1, "devices": ["/dev/nic"]});
        let old = spec(json!({"devicePlugin": plugin}));
        let new = spec(json!({"devicePlugin": plugin, "debug": true}));
        assert_eq!(obstacles(&impact(&old, new)), ["plain resourceInUse evicted"]);
    }

    #[test]
    fn the_pods_with_a_device_plugins_resource_stay_for_a_higher_count_but_not_a_lower() {
        let offering = |count: u32| {
            spec(json!({"devicePlugin": {"resource": "example.com/nic", "count": count}}))
        };
        assert!(obstacles(&impact(&offering(2), offering(3))).is_empty());
        assert_eq!(obstacles(&impact(&offering(2), offering(1))), ["plain resourceInUse evicted"]);
    }

    #[test]
    fn a_pod_that_holds_its_node_is_not_drained() {
        let new = spec(json!({"debug": true, "rollout": {"drain": "Node"}}));
        let mut impact = impact(&spec(json!({})), new);
        let selector = serde_json::from_value(json!({"matchLabels": {"job": "training"}}));
        Arc::make_mut(&mut impact.rules).hold_for_pods = Some(selector.unwrap());
        assert_eq!(
            obstacles(&impact),
            ["of-a drain evicted", "of-b drain evicted", "plain holdForPods waits"]
        );
    }

    #[test]
    fn a_node_is_asked_about_a_tag_and_not_about_a_made_up_digest() {
        let new = spec(json!({"artifacts": [{"image": "example.com/ours:2"}]}));
        let payload = impact(&spec(json!({})), new).payload.unwrap();
        assert_eq!(payload.unpinned().count(), 1);
    }
}
