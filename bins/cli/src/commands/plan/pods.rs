//! The pods in a change's way: those that the API shows, and those that a node's dry run adds.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use shimwright_api::DryRunReport;
use shimwright_controller::{NodeImpact, Obstacle};

use super::budgets::Budgets;
use super::report::{BlockingPod, Outcome};
use crate::cluster::Cluster;
use crate::output::progress::Progress;

/// By node, the RuntimeClass of each pod that has one. Pods are named as `namespace/name`.
pub(super) type PodClasses = BTreeMap<String, BTreeMap<String, String>>;

/// What the API shows of the pods on the nodes that would change.
#[derive(Default)]
pub(super) struct Survey {
    /// For each runtime, the pods in its way.
    pub(super) blocking: Vec<Vec<BlockingPod>>,
    pub(super) classes: PodClasses,
    /// What could not be listed, and why.
    pub(super) unknown: Vec<String>,
}

/// Looks at every pod once. `impacts` has a list for each runtime.
pub(super) async fn survey(cluster: &Cluster, impacts: &[&[NodeImpact]]) -> Survey {
    let mut survey = Survey::default();
    survey.blocking.resize_with(impacts.len(), Vec::new);
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for (runtime, of_runtime) in impacts.iter().copied().enumerate() {
        for impact in of_runtime {
            by_node.entry(impact.node.as_str()).or_default().push((runtime, impact));
        }
    }
    if by_node.is_empty() {
        return survey;
    }
    let _progress = Progress::start("Looking for pods in the way");
    let api = Api::<PodDisruptionBudget>::all(cluster.client.clone());
    let (budgets, budgets_error) = match cluster.list(api, ListParams::default(), Some).await {
        Ok(objects) => (Budgets::new(objects), None),
        Err(error) => (Budgets::default(), Some(error)),
    };
    let note_pod = |pod: Pod| -> Option<()> {
        let spec = pod.spec.as_ref()?;
        let node = spec.node_name.as_deref()?;
        let on_node = by_node.get(node)?;
        let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
        for (runtime, impact) in on_node {
            if let Some(obstacle) = impact.obstacle(&pod) {
                let refusing = budgets.refusing(&pod);
                survey.blocking[*runtime].push(blocking_pod(&name, node, &obstacle, refusing));
            }
        }
        if let Some(class) = &spec.runtime_class_name {
            survey.classes.entry(node.to_owned()).or_default().insert(name, class.clone());
        }
        None
    };
    let running = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    let listed = cluster.list(Api::<Pod>::all(cluster.client.clone()), running, note_pod).await;
    if let Err(error) = listed {
        survey.unknown.push(format!("which pods are in the way: {error}"));
    }
    // The budgets matter only to a rollout that evicts.
    let evicts = survey.blocking.iter().flatten().any(|pod| pod.outcome == Outcome::Evicted);
    if evicts && let Some(error) = budgets_error {
        survey.unknown.push(format!("which evictions a disruption budget would refuse: {error}"));
    }
    survey
}

/// `refusing` are the budgets that would refuse the pod's eviction, if it came to one.
fn blocking_pod(pod: &str, node: &str, obstacle: &Obstacle, refusing: Vec<String>) -> BlockingPod {
    let (outcome, budgets) = if !obstacle.is_evicted {
        (Outcome::WaitedFor, Vec::new())
    } else if refusing.is_empty() {
        (Outcome::Evicted, Vec::new())
    } else {
        (Outcome::EvictionRefused, refusing)
    };
    BlockingPod {
        pod: pod.to_owned(),
        node: node.to_owned(),
        cause: obstacle.cause.name(),
        message: obstacle.cause.to_string(),
        outcome,
        budgets,
    }
}

/// The pods that a dry run on `node` shows to be in the way, there and on the `unasked` nodes of
/// its kind.
pub(super) fn found_by_node(
    node: &str,
    report: &DryRunReport,
    unasked: &[&str],
    classes: &PodClasses,
) -> Vec<BlockingPod> {
    let waited_for = |pod: &str, node: &str, cause: &'static str, message: &str| BlockingPod {
        pod: pod.to_owned(),
        node: node.to_owned(),
        cause,
        message: message.to_owned(),
        outcome: Outcome::WaitedFor,
        budgets: Vec::new(),
    };
    let mut found = Vec::new();
    for pod in &report.pods_in_the_way {
        let message = "a program, a link, a snapshotter or a GPU that is in use goes or stops";
        found.push(waited_for(pod, node, "inUse", message));
    }
    let Some(lost) = &report.lost_in_restart else { return found };
    let message = format!("a restart of the container runtime would lose them: {}", lost.why);
    found.extend(lost.pods.iter().map(|pod| waited_for(pod, node, "lostInRestart", &message)));
    if !lost.is_due_to_shim {
        return found;
    }
    let class_of = |pod: &String| classes.get(node)?.get(pod);
    let fragile = BTreeSet::from_iter(lost.pods.iter().filter_map(class_of));
    for other in unasked.iter().copied() {
        for (pod, class) in classes.get(other).into_iter().flatten() {
            if fragile.contains(class) {
                let message = format!(
                    "a restart would lose the pods of the class {class} on {node}, and so most likely these"
                );
                found.push(waited_for(pod, other, "likelyLostInRestart", &message));
            }
        }
    }
    found
}

/// Adds the `found` pods that are not `listed` yet. Shimwright's own are left out: the operator
/// replaces those, and the dry run's own pod is among them.
pub(super) fn add_new(listed: &mut Vec<BlockingPod>, found: Vec<BlockingPod>, namespace: &str) {
    let own_prefix = format!("{namespace}/shimwright-");
    let mut known = BTreeSet::from_iter(listed.iter().map(|pod| pod.pod.clone()));
    for pod in found {
        if !pod.pod.starts_with(&own_prefix) && known.insert(pod.pod.clone()) {
            listed.push(pod);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The pods that are listed after `n1` has said that a restart would lose `apps/one`.
    fn listed(is_due_to_shim: bool) -> Vec<String> {
        let report = json!({
            "files": [], "warnings": [],
            "podsInTheWay": ["apps/user", "ours/shimwright-plan-abcde-fghij", "apps/user"],
            "lostInRestart": {"pods": ["apps/one"], "why": "why", "isDueToShim": is_due_to_shim},
        });
        let classes = json!({
            "n1": {"apps/one": "wasm"},
            "n2": {"apps/two": "wasm", "apps/safe": "crun"},
            "of-another-kind": {"apps/three": "wasm"},
        });
        let report: DryRunReport = serde_json::from_value(report).unwrap();
        let classes: PodClasses = serde_json::from_value(classes).unwrap();
        let mut listed = Vec::new();
        add_new(&mut listed, found_by_node("n1", &report, &["n2"], &classes), "ours");
        listed.iter().map(|pod| format!("{} {} {}", pod.pod, pod.node, pod.cause)).collect()
    }

    #[test]
    fn a_class_whose_shim_loses_pods_is_listed_on_every_node_of_the_kind() {
        assert_eq!(
            listed(true),
            ["apps/user n1 inUse", "apps/one n1 lostInRestart", "apps/two n2 likelyLostInRestart"]
        );
    }

    #[test]
    fn a_loss_that_is_the_nodes_own_says_nothing_of_other_nodes() {
        assert_eq!(listed(false), ["apps/user n1 inUse", "apps/one n1 lostInRestart"]);
    }
}
