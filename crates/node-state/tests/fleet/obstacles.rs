//! A node that cannot be read or written holds up no other.

use k8s_openapi::jiff::SignedDuration;
use serde_json::json;
use shimwright_api::NodeInstallationStatus;
use shimwright_node_state::fleet::Refusal;

use crate::cluster::Cluster;

fn refuse(cluster: &mut Cluster, node: &str, runtime: Option<&str>) {
    let refusal = Refusal {
        runtime: runtime.map(|name| name.parse().unwrap()),
        message: "no".to_owned(),
        retry_at: cluster.now + SignedDuration::from_mins(1),
    };
    cluster.node(node).refusals.push(refusal);
}

#[test]
fn an_unreadable_node_is_left_as_it_is_and_named() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    let unreadable = NodeInstallationStatus::read(json!({"runtimes": [{"name": "vm"}]})).unreadable;
    cluster.node("a").unreadable = unreadable;
    cluster.node("a").report().name = "left-out".parse().unwrap();
    let before = cluster.node("a").assignment().cloned();
    cluster.upgrade("1");
    cluster.roll_out();
    assert_eq!(
        (cluster.readiness().0, cluster.status.nodes.unwrap().updated),
        ("NodeUnreadable", 1)
    );
    assert!(cluster.readiness().1.starts_with("a: "));

    cluster.deleted = Some(cluster.now);
    cluster.roll_out();
    assert_eq!(cluster.node("a").assignment().cloned(), before);
    assert_eq!((cluster.labelled().as_str(), cluster.is_released), ("a", false));
    cluster.wait_minutes(31);
    assert!(cluster.is_released);
}

#[test]
fn a_refused_assignment_is_named_and_tried_again_after_the_other_nodes() {
    let mut cluster = Cluster::installed(&["a", "b", "c"], json!({}));
    cluster.node("c").labels.insert("node-role.kubernetes.io/control-plane".into(), String::new());
    refuse(&mut cluster, "a", Some("vm"));
    cluster.upgrade("1");
    cluster.roll_out();
    assert_eq!(cluster.status.nodes.unwrap().updated, 2);
    let message =
        "a: it stays as it is until the API server allows the write of its NodeInstallation: no";
    assert_eq!(cluster.readiness(), ("WriteRefused", message));
    cluster.wait_minutes(1);
    assert_eq!(cluster.turns(), "a");
}

#[test]
fn a_node_that_cannot_be_patched_gives_its_turn_up() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    cluster.upgrade("1");
    refuse(&mut cluster, "a", None);
    cluster.settle();
    assert_eq!(cluster.turns(), "b");
    cluster.roll_out();
    let message = "a: its labels and taints stay as they are until the API server allows the patch of its Node: no";
    assert_eq!(cluster.readiness(), ("WriteRefused", message));
}
