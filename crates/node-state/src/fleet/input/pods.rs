//! The pods that are bound to a node, and what they need of it.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, Pod};
use shimwright_api::{ResourceName, labels};

/// What is known of one node's pods.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct NodePods {
    /// The pods that have not ended.
    pub pods: Vec<BoundPod>,
    /// Whether a watch keeps the list up to date. A stale list may make the planner wait, and never
    /// lets it act.
    pub is_current: bool,
}

impl NodePods {
    /// What a running watch shows.
    pub fn current(pods: impl IntoIterator<Item = BoundPod>) -> Self {
        Self { pods: pods.into_iter().collect(), is_current: true }
    }
}

/// A pod that is bound to a node, and has not ended.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct BoundPod {
    /// The pod's name, as `namespace/name`.
    pub name: String,
    /// The pod's RuntimeClass.
    pub class: Option<String>,
    /// Whether a DaemonSet owns the pod.
    pub is_of_daemon_set: bool,
    /// Whether the pod has been deleted, and is in its grace period.
    pub is_terminating: bool,
    /// Whether the pod has no sandbox, and needs one.
    pub is_waiting: bool,
    /// The pod's `nodeSelector`, and every term of its required node affinity.
    requirements: Vec<NodeSelectorRequirement>,
    /// The extended resources that the pod's containers ask for.
    resources: Vec<String>,
}

impl BoundPod {
    /// Reads a pod. Gives `None` for one that has ended, which the kubelet never admits again.
    pub fn of(pod: &Pod) -> Option<Self> {
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        if matches!(phase, Some("Succeeded" | "Failed")) {
            return None;
        }
        let metadata = &pod.metadata;
        let is_terminating = metadata.deletion_timestamp.is_some();
        let mut owners = metadata.owner_references.iter().flatten();
        Some(Self {
            name: format!(
                "{}/{}",
                metadata.namespace.as_deref().unwrap_or_default(),
                metadata.name.as_deref().unwrap_or_default()
            ),
            class: pod.spec.as_ref().and_then(|spec| spec.runtime_class_name.clone()),
            is_of_daemon_set: owners.any(|owner| owner.kind == "DaemonSet"),
            is_terminating,
            is_waiting: !is_terminating && !has_sandbox(pod),
            requirements: requirements(pod),
            resources: extended_resources(pod),
        })
    }

    pub(crate) fn has_resource(&self, resource: &ResourceName) -> bool {
        self.resources.iter().any(|name| name == resource.as_str())
    }

    /// Whether the pod could stop matching its node if the label `key` went from `now` to `next`.
    pub fn needs_label(&self, key: &str, now: &str, next: Option<&str>) -> bool {
        self.requirements.iter().any(|requirement| {
            requirement.key == key && holds(requirement, Some(now)) && !holds(requirement, next)
        })
    }
}

fn has_sandbox(pod: &Pod) -> bool {
    let Some(status) = &pod.status else { return false };
    let mut conditions = status.conditions.iter().flatten();
    if let Some(sandbox) =
        conditions.find(|condition| condition.type_ == "PodReadyToStartContainers")
    {
        return sandbox.status == "True";
    }
    let containers = [&status.init_container_statuses, &status.container_statuses];
    let mut states = containers.into_iter().flatten().flatten().flat_map(|status| &status.state);
    states.any(|state| state.running.is_some())
}

/// Only the limits are read, since Kubernetes makes a pod list each extended resource there.
fn extended_resources(pod: &Pod) -> Vec<String> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let containers = spec.init_containers.iter().flatten().chain(&spec.containers);
    let limits = containers.filter_map(|container| container.resources.as_ref()?.limits.as_ref());
    limits.flat_map(|limits| limits.keys()).filter(|name| name.contains('/')).cloned().collect()
}

fn requirements(pod: &Pod) -> Vec<NodeSelectorRequirement> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let selected =
        spec.node_selector.iter().flatten().map(|(key, value)| NodeSelectorRequirement {
            key: key.clone(),
            operator: "In".to_owned(),
            values: Some(vec![value.clone()]),
        });
    let required = (spec.affinity.iter())
        .flat_map(|affinity| &affinity.node_affinity)
        .flat_map(|affinity| &affinity.required_during_scheduling_ignored_during_execution)
        .flat_map(|selector| &selector.node_selector_terms)
        .flat_map(|term| term.match_expressions.iter().flatten().cloned());
    selected.chain(required).collect()
}

fn holds(requirement: &NodeSelectorRequirement, label: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = values.iter().any(|value| Some(value.as_str()) == label);
    let numbers = || Some((label?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match requirement.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "DoesNotExist" => label.is_none(),
        "Gt" => numbers().is_some_and(|(label, bound)| label > bound),
        "Lt" => numbers().is_some_and(|(label, bound)| label < bound),
        // `Exists` needs the label. An operator of a later Kubernetes is taken to need it too.
        _ => label.is_some(),
    }
}

/// Whether a label that a node loses is expected to come back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Loss {
    Temporary,
    ForGood,
}

/// Whether `pod` stops the label `key` from changing from the value `now` to `next`. A `next` of
/// `None` removes the label.
pub(crate) fn holds_label(
    pod: &BoundPod,
    key: &str,
    now: &str,
    next: Option<&str>,
    loss: Loss,
) -> bool {
    // A DaemonSet's pod ends only once the label has gone, so waiting for that pod would never end.
    // The exception is a label that the pod got from its RuntimeClass: the DaemonSet's controller
    // does not see that selector, so the pod stays and needs the label.
    let runs_under_class = is_class(key) && pod.class.is_some() && !pod.is_terminating;
    let follows_label = pod.is_of_daemon_set && loss == Loss::ForGood && !runs_under_class;
    pod.needs_label(key, now, next) && !follows_label
}

/// Whether a label is the ready label of a class.
pub(crate) fn is_class(key: &str) -> bool {
    key.starts_with(labels::CLASS_PREFIX)
}
