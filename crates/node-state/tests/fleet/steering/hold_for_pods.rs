//! `rollout.holdForPods`: the pods that keep their node from starting a change.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use shimwright_node_state::fleet::{HoldingPods, Node, survey};

use super::{
    assert_says, assert_state, hold, join, labels_of, reached, release, runtime, steered, target,
    training,
};

#[test]
fn a_held_node_holds_up_no_other_node_zone_or_control_plane() {
    let rollout = json!({"holdForPods": training(), "topologyKey": "zone"});
    let mut cluster = steered(&["a", "b", "c"], rollout);
    assert!(!cluster.watches_holding_pods);
    cluster.node("b").labels.insert("zone".into(), "west".into());
    cluster.node("c").labels.insert("node-role.kubernetes.io/control-plane".into(), String::new());
    hold(&mut cluster, "a");
    cluster.upgrade("1");
    assert_state(&cluster, "b", "Installing");
    cluster.roll_out();
    assert_state(&cluster, "", "HeldForPods");
    assert_says(&cluster, "ml/train on a");
    assert_eq!(reached(&cluster), "bc");
    release(&mut cluster, "a");
    cluster.roll_out();
    assert_state(&cluster, "", "Proven");
    assert!(!cluster.watches_holding_pods);
}

#[test]
fn a_held_node_does_not_keep_new_nodes_on_the_earlier_revision() {
    let mut cluster = steered(&["a", "b"], json!({"holdForPods": training()}));
    hold(&mut cluster, "a");
    cluster.upgrade("1");
    assert_ne!(cluster.status.proven_revision, Some(target(&cluster)));
    cluster.roll_out();
    assert_state(&cluster, "", "HeldForPods");
    assert_eq!(cluster.status.proven_revision, Some(target(&cluster)));
    hold(&mut cluster, "new");
    join(&mut cluster, "new");
    assert_eq!(reached(&cluster), "bnew");
}

#[test]
fn a_pod_that_comes_before_the_change_begins_passes_the_turn_on() {
    let mut cluster = steered(&["a", "b"], json!({"holdForPods": training()}));
    cluster.upgrade("1");
    assert_eq!(cluster.turns(), "a");
    hold(&mut cluster, "a");
    cluster.settle();
    assert_eq!(cluster.turns(), "b");
    cluster.node("b").start();
    hold(&mut cluster, "b");
    cluster.settle();
    assert_eq!(cluster.turns(), "b");
}

#[test]
fn nothing_starts_and_no_turn_is_lost_while_the_pods_are_not_listed() {
    let mut cluster = steered(&["a", "b"], json!({"holdForPods": training()}));
    let listed = cluster.holding_pods.take();
    cluster.upgrade("1");
    assert_state(&cluster, "", "Installing");
    assert_says(&cluster, "listing the pods");
    cluster.holding_pods = listed;
    cluster.settle();
    cluster.holding_pods = None;
    cluster.settle();
    assert_eq!(cluster.turns(), "a");
}

#[test]
fn a_survey_names_the_pods_that_hold_a_node() {
    let mut steered = runtime("vm", json!({"holdForPods": training()}));
    let mut pods = HoldingPods::default();
    pods.insert("a", "ml/train".to_owned());
    steered.holding_pods = Some(Arc::new(pods));
    let labels = labels_of("a");
    let nodes = [Node::new("a", &labels, true, "boot")];
    let surveyed = survey(&[steered], &nodes, &[], Timestamp::UNIX_EPOCH);
    assert_eq!(surveyed[0].message.as_deref(), Some("rollout.holdForPods holds it for ml/train"));
}
