//! Moves the operator's own pods off nodes that have been given a runtime.
//!
//! The operator's token is root on every node, and a runtime's nodes run the pods that are trusted
//! least. The chart has the scheduler avoid those nodes, but the operator is scheduled before any
//! node has a runtime.

use k8s_openapi::api::core::v1::{Pod, Taint};
use kube::{Resource, ResourceExt};
use shimwright_api::labels;
use shimwright_node_state::fleet::Node;

use crate::write::request::Write;

/// The write that moves the next pod, if one should move. Pods move one at a time. Call this only
/// while no rollout goes on, or a pod would flee from node to node.
pub(crate) fn next_move<'a>(
    pods: impl Iterator<Item = &'a Pod> + Clone,
    nodes: &[Node<'_>],
) -> Option<Write> {
    // Ended pods are skipped. One that the kubelet evicted stays in the list and is never ready
    // again, so it would hold up every move.
    let pods = pods.filter(|pod| {
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        !matches!(phase, Some("Failed" | "Succeeded"))
    });
    // Only a pod that is older than its node's NodeInstallation moves. A newer one is there because
    // the scheduler found nothing better.
    let was_there_first = |pod: &&Pod| {
        let own = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
        let installation =
            nodes.iter().find(|node| Some(node.name) == own).and_then(|node| node.installation);
        installation.is_some_and(|installation| {
            pod.creation_timestamp() < installation.creation_timestamp()
        })
    };
    let pod = pods.clone().find(was_there_first)?;
    let has_better_node = nodes.iter().any(|node| is_free(node) && may_run_on(pod, node));
    (has_better_node && pods.into_iter().all(is_ready))
        .then(|| Write::MoveOperator(pod.clone().into()))
}

fn is_free(node: &Node<'_>) -> bool {
    node.ready
        && !node.unschedulable
        && node.labels.get(labels::INSTALLER).is_none()
        && node.why_unfit().is_none()
}

fn may_run_on(pod: &Pod, node: &Node<'_>) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let is_tolerated = |taint: &Taint| {
        let covers = |given: &Option<String>, own: &str| {
            given.as_deref().is_none_or(|text| text.is_empty() || text == own)
        };
        let mut tolerations = spec.tolerations.iter().flatten();
        taint.effect == "PreferNoSchedule"
            || tolerations
                .any(|one| covers(&one.key, &taint.key) && covers(&one.effect, &taint.effect))
    };
    let mut selector = spec.node_selector.iter().flatten();
    selector.all(|(key, value)| node.labels.get(key) == Some(value))
        && node.taints.iter().all(is_tolerated)
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.meta().deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;
    use shimwright_api::NodeInstallation;

    use super::*;

    fn pod(name: &str, created_in: u32, ready: &str) -> Pod {
        serde_json::from_value(json!({
            "metadata": {"name": name, "creationTimestamp": format!("{created_in}-01-01T00:00:00Z")},
            "spec": {"nodeName": "sandboxes", "containers": [], "nodeSelector": {"os": "linux"}},
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        }))
        .unwrap()
    }

    /// The node `sandboxes` got its runtime in 2020. The only other has these labels.
    fn moved(pods: &[Pod], other: &[(&str, &str)]) -> Option<String> {
        let installation =
            json!({"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}, "spec": {}});
        let installation: NodeInstallation = serde_json::from_value(installation).unwrap();
        let [own, other] = [&[("os", "linux"), (labels::INSTALLER, "true")], other].map(|pairs| {
            BTreeMap::from_iter(
                pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())),
            )
        });
        let mut nodes =
            [Node::new("sandboxes", &own, true, ""), Node::new("other", &other, true, "")];
        nodes[0].installation = Some(&installation);
        next_move(pods.iter(), &nodes).map(|write| write.describe())
    }

    #[test]
    fn a_pod_moves_once_while_the_others_serve_and_only_if_it_has_somewhere_to_go() {
        let free = [("os", "linux")];
        let old = pod("old", 2019, "True");
        assert_eq!(moved(&[pod("new", 2021, "True"), old.clone()], &free).unwrap(), "Pod old");
        assert_eq!(moved(&[pod("new", 2021, "True")], &free), None);
        assert_eq!(moved(&[pod("new", 2021, "False"), old.clone()], &free), None);
        for other in [&[("os", "windows")][..], &[("os", "linux"), (labels::INSTALLER, "true")]] {
            assert_eq!(moved(std::slice::from_ref(&old), other), None);
        }
    }
}
