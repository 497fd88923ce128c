//! `spec.version`, which is for people.

use serde_json::json;

use crate::cluster::Cluster;

/// Each served revision's version and count of nodes.
fn served(cluster: &Cluster) -> Vec<String> {
    let versions = cluster.status.versions.iter();
    versions
        .map(|served| format!("{} on {}", served.version.as_ref().unwrap(), served.nodes))
        .collect()
}

#[test]
fn a_new_version_alone_gives_no_turn() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({"version": "1"}));
    let before = cluster.node("a").installation.clone();
    cluster.spec["version"] = json!("1.0");
    cluster.settle();
    assert_eq!(cluster.node("a").installation, before);
    assert_eq!(served(&cluster), ["1.0 on 2"]);
    assert!(cluster.readiness().1.starts_with("version 1.0: "), "{:?}", cluster.readiness());
}

#[test]
fn a_node_on_an_earlier_revision_keeps_that_revisions_version() {
    let mut cluster = Cluster::installed(&["a", "b", "c"], json!({"version": "1"}));
    cluster.spec["version"] = json!("2");
    cluster.upgrade("second");
    assert_eq!(served(&cluster), ["1 on 3"]);
    cluster.node("a").finish();
    cluster.settle();
    assert_eq!(served(&cluster), ["1 on 2", "2 on 1"]);
    cluster.roll_out();
    assert_eq!(served(&cluster), ["2 on 3"]);
}

#[test]
fn the_survey_names_the_pod_that_holds_each_node() {
    let rollout = json!({"holdForPods": {"matchLabels": {"job": "training"}}});
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    cluster.spec["rollout"] = rollout;
    for node in ["a", "b"] {
        cluster.holding_pods.as_mut().unwrap().insert(node, format!("ml/on-{node}"));
    }
    cluster.upgrade("second");
    let messages = Vec::from_iter(cluster.surveyed.iter().map(|node| node.message.as_deref()));
    assert_eq!(
        messages,
        [
            Some("rollout.holdForPods holds it for ml/on-a"),
            Some("rollout.holdForPods holds it for ml/on-b")
        ]
    );
}
