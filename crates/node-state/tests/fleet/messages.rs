//! The Ready condition's message says what has happened, what becomes of pods, and the next step.

use serde_json::json;
use shimwright_api::{Phase, Reason};

use crate::cluster::Cluster;

#[track_caller]
fn assert_starts_with(cluster: &Cluster, start: &str) {
    let (_, message) = cluster.readiness();
    assert!(message.starts_with(start), "{message}");
}

#[test]
fn an_upgrade_says_that_the_nodes_still_take_pods() {
    let mut cluster = Cluster::installed(&["a", "b", "c"], json!({}));
    cluster.upgrade("1");
    assert_starts_with(&cluster, "updated 0 of 3 nodes, with 3 taking pods");
}

#[test]
fn a_node_that_has_nothing_yet_is_an_install() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    cluster.add("b", &[]);
    cluster.settle();
    assert_starts_with(&cluster, "installed on 1 of 2 nodes");
}

#[test]
fn a_failure_says_how_many_nodes_take_pods_and_where_to_look() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    cluster.upgrade("1");
    cluster.node("a").stop(Phase::FailedToInstall, Reason::ProofFailed);
    cluster.settle();
    let start = "failed to install on 1 node, with 2 taking pods (see `shimwright logs vm`)";
    assert_starts_with(&cluster, start);
}

#[test]
fn a_pause_shows_also_while_no_node_waits_for_it() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    cluster.spec["rollout"] = json!({"paused": true});
    cluster.settle();
    let message = "proven on 1 node; paused until `shimwright resume vm`";
    assert_eq!(cluster.readiness(), ("Proven", message));
}

#[test]
fn a_removal_that_has_left_every_node_counts_none() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    cluster.deleted = Some(cluster.now);
    cluster.roll_out();
    assert_starts_with(&cluster, "no node has it any more");
}
