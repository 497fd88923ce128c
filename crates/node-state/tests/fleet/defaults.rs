//! Defaults: which nodes a class covers, the pods that a removal waits for, and when a node is closed.

use serde_json::json;
use shimwright_api::{Phase, Proven, Reason, RuntimeReport};

use crate::cluster::{Cluster, pod};

const INSTALLER: &str = "shimwright/shimwright-installer-1";
const OPERATOR: &str = "shimwright/shimwright-operator-1";
const CNI: &str = "kube-system/cni";

fn with_default_class() -> Cluster {
    let class = json!({"name": "vm", "default": true, "ociRuntime": {"path": "/vm"}});
    Cluster::installed(&["a", "b"], json!({"classes": [class]}))
}

/// Deletes the runtime, and has each node's turn end with a wait for `pods`.
fn delete_and_meet(cluster: &mut Cluster, pods: &[&str]) {
    cluster.deleted = Some(cluster.now);
    cluster.settle();
    for name in ["a", "b"] {
        assert_eq!(cluster.turns(), name);
        let report = cluster.node(name).stop(Phase::WaitingToUninstall, Reason::PodsRunning);
        report.pods_to_replace = Some(pods.iter().map(|pod| pod.parse().unwrap()).collect());
        cluster.settle();
    }
}

#[test]
fn only_our_own_pods_are_replaced_by_default() {
    let mut cluster = with_default_class();
    delete_and_meet(&mut cluster, &[CNI, INSTALLER, OPERATOR]);
    for node in ["a", "b"] {
        assert_eq!(Vec::from_iter(&cluster.evictions[node].own), [INSTALLER, OPERATOR]);
        assert!(cluster.evictions[node].named.is_empty());
    }
}

#[test]
fn an_operator_with_a_name_of_its_own_is_replaced_unless_its_node_is_cordoned() {
    const EMBEDDED: &str = "shimwright/acme-1";
    let mut cluster = with_default_class();
    delete_and_meet(&mut cluster, &[CNI, EMBEDDED]);
    assert_eq!(Vec::from_iter(&cluster.evictions["a"].own), [EMBEDDED]);
    cluster.node("a").is_cordoned = true;
    cluster.settle();
    assert!(!cluster.evictions.contains_key("a"));
}

#[test]
fn the_pods_of_others_are_evicted_only_if_asked_and_within_max_unavailable() {
    let mut cluster = with_default_class();
    delete_and_meet(&mut cluster, &[CNI]);
    assert!(cluster.evictions.is_empty());
    cluster.spec["removal"] = json!({"pods": "Evict"});
    cluster.settle();
    assert_eq!(Vec::from_iter(&cluster.evictions["a"].named), [CNI]);
    assert!(cluster.evictions.get("b").is_none_or(|evictions| evictions.named.is_empty()));
}

#[test]
fn a_node_is_covered_only_once_it_has_counted_no_older_pod() {
    let mut cluster = with_default_class();
    assert_eq!(cluster.status.nodes.unwrap().covered, Some(0));
    cluster.node("a").report().older_pods = Some(0);
    cluster.node("b").report().older_pods = Some(3);
    cluster.settle();
    assert_eq!(cluster.status.nodes.unwrap().covered, Some(1));
    let message = cluster.status.phases[0].message.as_ref().unwrap().as_str();
    assert!(message.starts_with("b: 3 of its pods"), "{message}");
    assert_eq!(Cluster::installed(&["a"], json!({})).status.nodes.unwrap().covered, None);
}

fn with_default_snapshotter() -> Cluster {
    let snapshotter = json!({"name": "lazy", "command": ["/bin/lazy"], "socket": "/run/lazy.sock"});
    let spec = json!({"snapshotters": [snapshotter], "containerd": {"defaultSnapshotter": "lazy"}});
    Cluster::installed(&["a"], spec)
}

#[test]
fn a_node_takes_no_pod_until_its_default_snapshotter_is_proven_however_slow_it_is() {
    let mut cluster = with_default_snapshotter();
    cluster.add("b", &[]);
    cluster.settle();
    assert_eq!(cluster.turns(), "b");
    assert_eq!(cluster.node("a").steering(), None);
    assert_eq!(cluster.node("b").steering(), Some("NoSchedule"));
    cluster.node("b").start();
    cluster.wait_minutes(600);
    assert_eq!(cluster.node("b").steering(), Some("NoSchedule"));
    cluster.roll_out();
    assert_eq!(cluster.node("b").steering(), None);
}

fn with_supplied_containerd() -> Cluster {
    let spec = json!({
        "files": [{"path": "version", "content": "1"}],
        "requires": {"containerd": ">=2"},
        "replaceContainerd": {"path": "bin"},
    });
    Cluster::installed(&["a"], spec)
}

#[test]
fn a_first_install_closes_only_a_node_whose_containerd_is_replaced() {
    for (own, taint) in [("containerd://2.0.5", None), ("containerd://1.7.24", Some("NoSchedule"))]
    {
        let mut cluster = with_supplied_containerd();
        cluster.add("b", &[]).container_runtime = own;
        cluster.settle();
        assert_eq!(cluster.turns(), "b");
        assert_eq!(cluster.node("b").steering(), taint);
        cluster.node("b").start();
        cluster.node("b").container_runtime = "containerd://2.0.5";
        cluster.settle();
        assert_eq!(cluster.node("b").steering(), taint);
    }
}

#[test]
fn a_node_takes_no_pod_until_its_supplied_containerd_is_proven() {
    let mut cluster = with_supplied_containerd();
    cluster.node("a").container_runtime = "containerd://2.0.5";
    assert_eq!(cluster.node("a").steering(), None);
    cluster.upgrade("2");
    assert_eq!(cluster.turns(), "a");
    assert_eq!(cluster.node("a").steering(), Some("NoSchedule"));
    cluster.roll_out();
    assert_eq!(cluster.node("a").steering(), None);
}

#[test]
fn a_node_takes_no_pod_in_another_try_at_defaults_that_have_failed() {
    let mut cluster = with_default_snapshotter();
    cluster.upgrade("2");
    let mut without_defaults = cluster.node("a").assignment().unwrap().payload.as_ref().clone();
    without_defaults.defaults_withdrawn = true;
    let report = cluster.node("a").stop(Phase::FailedToInstall, Reason::ProofFailed);
    report.proven = Some(Proven::of(&without_defaults));
    report.wants_turn = true;
    cluster.settle();
    assert_eq!(cluster.turns(), "a");
    assert_eq!(cluster.node("a").steering(), Some("NoSchedule"));
}

/// Upgrades, and has the node's turn end with a wait for pods.
fn wait_in_upgrade(cluster: &mut Cluster) -> &mut RuntimeReport {
    cluster.upgrade("2");
    cluster.node("a").stop(Phase::WaitingToInstall, Reason::PodsRunning)
}

#[test]
fn the_upgrade_of_a_default_snapshotter_waits_for_a_pod_of_no_class_that_has_not_started() {
    let mut cluster = with_default_snapshotter();
    let mut starting = pod(json!({}));
    starting.is_waiting = true;
    cluster.node("a").pods.push(starting);
    wait_in_upgrade(&mut cluster).wants_turn = true;
    cluster.settle();
    assert_eq!(cluster.turns(), "");
    assert_ne!(cluster.node("a").steering(), Some("NoSchedule"));

    cluster.node("a").pods.clear();
    cluster.settle();
    assert_eq!(cluster.turns(), "a");
    assert_eq!(cluster.node("a").steering(), Some("NoSchedule"));
    cluster.roll_out();
    assert_eq!(cluster.node("a").steering(), None);
}

#[test]
fn an_upgrade_that_evicts_the_pods_of_others_replaces_the_operator_too() {
    let mut cluster = with_default_snapshotter();
    cluster.spec["removal"] = json!({"pods": "Evict"});
    wait_in_upgrade(&mut cluster).pods_to_replace = Some(vec![OPERATOR.parse().unwrap()]);
    cluster.settle();
    assert_eq!(Vec::from_iter(&cluster.evictions["a"].own), [OPERATOR]);
}
