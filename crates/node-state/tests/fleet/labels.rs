//! A label that a bound pod selects stays on its node.

use serde_json::{Value, json};
use shimwright_api::{HandlerProof, Phase, Proof, ProofMethod, Reason};
use shimwright_node_state::fleet::BoundPod;

use crate::cluster::{Cluster, Machine, READY, pod, pod_of};

fn with_node_label(value: &str) -> Value {
    json!({"scheduling": {"nodeLabels": {"vm": value}}})
}

fn drift(cluster: &mut Cluster, node: &str) {
    let report = cluster.node(node).report();
    report.phase = Phase::Installing;
    report.reason = Some(Reason::Drifted);
    report.proven = None;
}

#[test]
fn a_reboot_takes_no_label_and_the_node_is_not_counted_ready() {
    let mut cluster = Cluster::installed(&["a"], with_node_label("1"));
    let before = cluster.node("a").labels.clone();
    cluster.node("a").boot = "second";
    cluster.settle();
    assert_eq!((cluster.status.nodes.unwrap().ready, cluster.watched.len()), (0, 0));
    cluster.node("a").start();
    cluster.node("a").report().proven = None;
    cluster.settle();
    assert_eq!(cluster.node("a").labels, before);
}

#[test]
fn a_broken_runtime_keeps_its_label_for_its_pods_and_steers_new_ones_away() {
    let mut cluster = Cluster::installed(&["a", "b", "c"], json!({}));
    cluster.node("a").pods.push(pod_of("vm"));
    cluster.node("b").hides_pods = true;
    ["a", "b", "c"].into_iter().for_each(|node| drift(&mut cluster, node));
    cluster.settle();
    assert_eq!((cluster.labelled(), cluster.status.nodes.unwrap().ready), ("ab".into(), 0));
    assert_eq!(cluster.node("a").steering(), Some("PreferNoSchedule"));
    cluster.node("a").finish();
    cluster.settle();
    assert_eq!(cluster.node("a").steering(), None);
}

#[test]
fn a_label_goes_back_for_a_pod_that_was_bound_as_it_went() {
    let mut cluster = Cluster::installed(&["a", "b"], with_node_label("1"));
    cluster.spec["scheduling"] = json!({});
    cluster.settle();
    assert_eq!(cluster.those(|node| node.has("vm")), "");
    cluster.node("a").pods.push(pod(json!({"nodeSelector": {"vm": "1"}})));
    cluster.settle();
    cluster.wait_minutes(1);
    assert_eq!(cluster.those(|node| node.has("vm")), "a");
    assert_eq!(Vec::from_iter(&cluster.watched), ["a"]);
    cluster.node("a").pods.clear();
    cluster.settle();
    assert!(!cluster.node("a").has("vm"));
}

#[test]
fn a_value_changes_only_where_required_affinity_allows_the_new_one() {
    let mut cluster = Cluster::installed(&["a", "b", "c", "d"], with_node_label("1"));
    for (node, operator, values) in [
        ("a", "In", json!(["1"])),
        ("b", "In", json!(["1", "2"])),
        ("c", "Exists", json!([])),
        ("d", "Lt", json!(["2"])),
    ] {
        let term =
            json!({"matchExpressions": [{"key": "vm", "operator": operator, "values": values}]});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
        cluster.node(node).pods.push(pod(json!({"affinity": {"nodeAffinity": required}})));
    }
    cluster.spec["scheduling"]["nodeLabels"]["vm"] = json!("2");
    cluster.settle();
    assert_eq!(cluster.those(|node| node.labels["vm"] == "1"), "ad");
}

#[test]
fn a_daemon_set_keeps_its_label_through_a_repair_and_does_not_hold_a_removal() {
    let mut cluster = Cluster::installed(&["a"], with_node_label("1"));
    let mut helper = pod(json!({"nodeSelector": {"vm": "1"}}));
    helper.is_of_daemon_set = true;
    cluster.node("a").pods.push(helper);
    drift(&mut cluster, "a");
    cluster.settle();
    assert!(cluster.node("a").has("vm"));
    cluster.deleted = Some(cluster.now);
    cluster.roll_out();
    assert!(cluster.is_released && !cluster.node("a").has("vm"));
    assert_eq!(cluster.node("a").steering(), None);
}

#[test]
fn a_removal_waits_for_a_bound_pod_and_names_it_while_other_nodes_go_on() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    // The pod selects no label, as under the mode NodeSelector.
    cluster.node("a").pods.push(pod(json!({"runtimeClassName": "vm"})));
    cluster.deleted = Some(cluster.now);
    cluster.roll_out();
    assert_eq!(cluster.those(|node| node.assignment().is_some()), "a");
    assert!(cluster.readiness().1.contains("in use by default/app;"), "{:?}", cluster.readiness());
    assert!(cluster.evictions.is_empty() && cluster.classes.contains_key("vm"));
    cluster.wait_minutes(31);
    assert_eq!(cluster.readiness().0, "PodsRunning");
    cluster.spec["removal"] = json!({"pods": "Evict"});
    cluster.settle();
    assert!(cluster.evictions["a"].takes(Some("vm"), true));
    cluster.node("a").pods.clear();
    cluster.roll_out();
    assert!(cluster.is_released);
}

#[test]
fn a_removal_does_not_start_where_the_pods_are_unknown() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    cluster.node("a").hides_pods = true;
    cluster.deleted = Some(cluster.now);
    cluster.settle();
    assert_eq!((cluster.turns(), cluster.labelled()), (String::new(), "a".into()));
}

#[test]
fn a_dropped_class_waits_for_its_pods_and_keeps_its_runtime_class() {
    let class = |name: &str| json!({"name": name, "ociRuntime": {"path": "/vm"}});
    let mut cluster = Cluster::installed(&["a"], json!({"classes": [class("vm"), class("old")]}));
    cluster.node("a").pods.push(pod_of("old"));
    cluster.spec["classes"] = json!([class("vm")]);
    cluster.settle();
    assert!(cluster.turns().is_empty() && cluster.classes.contains_key("old"));
    assert!(cluster.node("a").has("class.shimwright.dev/old") && cluster.node("a").has(READY));
    assert_eq!(
        cluster.node("a").steering(),
        None,
        "the class is closed, and the other still serves"
    );
    cluster.node("a").pods.clear();
    cluster.roll_out();
    assert_eq!((cluster.readiness().0, cluster.classes.len()), ("Proven", 1));
}

#[test]
fn a_renamed_class_keeps_its_runtime_class_while_pods_select_it() {
    let class = |name: &str| json!([{"name": name, "handler": "h", "ociRuntime": {"path": "/vm"}}]);
    let mut cluster = Cluster::installed(&["a"], json!({"classes": class("vm")}));
    cluster.node("a").pods.push(pod_of("vm"));
    cluster.spec["classes"] = class("new");
    cluster.roll_out();
    assert_eq!(Vec::from_iter(cluster.classes.keys()), ["new", "vm"]);
    cluster.node("a").pods.clear();
    cluster.settle();
    assert_eq!(Vec::from_iter(cluster.classes.keys()), ["new"]);
}

#[test]
fn an_orphaned_runtime_is_released_and_its_label_outlives_it() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({"removal": {"policy": "Orphan"}}));
    cluster.node("a").pods.push(pod_of("vm"));
    cluster.deleted = Some(cluster.now);
    cluster.settle();
    assert!(cluster.is_released);
    assert_eq!(cluster.labelled(), "a");
}

#[test]
fn an_invalid_spec_takes_no_label() {
    let mut cluster = Cluster::installed(&["a"], with_node_label("1"));
    let before = cluster.node("a").labels.clone();
    cluster.spec["classes"] = json!("nonsense");
    cluster.node("a").boot = "second";
    cluster.settle();
    assert_eq!(cluster.readiness().0, "InvalidSpec");
    assert_eq!(cluster.node("a").labels, before);
}

#[test]
fn successors_of_evicted_pods_cannot_come_back_to_a_node_that_leaves() {
    let mut cluster = Cluster::installed(&["a", "b", "c"], json!({"removal": {"pods": "Evict"}}));
    ["a", "b"].into_iter().for_each(|node| cluster.node(node).pods.push(pod_of("vm")));
    cluster.spec["nodeSelector"] = json!({"matchLabels": {"name": "c"}});
    cluster.settle();
    assert_eq!(Vec::from_iter(cluster.evictions.keys()), ["a"], "one node at a time");
    assert_eq!(cluster.node("a").steering(), Some("NoSchedule"));
    cluster.node("a").pods.clear();
    cluster.roll_out();
    assert_eq!((cluster.labelled(), cluster.node("a").steering()), ("bc".into(), None));
}

#[test]
fn a_drain_evicts_the_pods_of_a_dropped_class_before_the_turn() {
    let class = |name: &str| json!({"name": name, "ociRuntime": {"path": "/vm"}});
    let mut cluster = Cluster::installed(&["a"], json!({"classes": [class("vm"), class("old")]}));
    cluster.node("a").pods.push(pod_of("old"));
    cluster.spec = json!({"classes": [class("vm")], "rollout": {"drain": "RuntimePods"}});
    cluster.settle();
    let evictions = &cluster.evictions["a"];
    assert!(evictions.takes(Some("old"), false) && !evictions.takes(Some("vm"), false));
}

#[test]
fn a_dropped_alias_keeps_its_runtime_class_while_a_pod_has_it() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    cluster.classes.insert("alias".to_owned(), "vm".to_owned());
    cluster.node("b").pods.push(pod(json!({"runtimeClassName": "alias"})));
    cluster.settle();
    assert_eq!(Vec::from_iter(cluster.classes.keys()), ["alias", "vm"]);
    cluster.node("b").pods.clear();
    cluster.settle();
    assert_eq!((cluster.classes.len(), cluster.watched.len()), (1, 0));
}

#[test]
fn a_node_that_returns_after_it_was_given_up_on_still_waits_for_its_pods() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    cluster.node("a").pods.push(pod_of("vm"));
    cluster.node("a").is_not_ready = true;
    cluster.deleted = Some(cluster.now);
    cluster.wait_minutes(31);
    assert!(cluster.is_released && cluster.classes.is_empty());
    cluster.node("a").is_not_ready = false;
    cluster.settle();
    assert_eq!(cluster.turns(), "");
    cluster.node("a").pods.clear();
    cluster.settle();
    assert_eq!(cluster.turns(), "a");
}

#[test]
fn a_new_alias_that_is_someone_elses_takes_the_class_from_no_node() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    cluster.foreign_classes.push("theirs");
    cluster.spec["classes"][0]["aliases"] = json!(["theirs"]);
    cluster.settle();
    assert_eq!((cluster.readiness().0, cluster.labelled().as_str()), ("Conflict", "ab"));
    assert_eq!(Vec::from_iter(cluster.classes.keys()), ["vm"]);
}

#[test]
fn an_edit_that_drops_the_finalizer_takes_the_class_from_no_node() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    cluster.has_finalizer = false;
    cluster.spec["classes"][0]["aliases"] = json!(["new"]);
    cluster.settle();
    assert_eq!(cluster.labelled(), "ab");
    assert_eq!(Vec::from_iter(cluster.classes.keys()), ["vm"]);
    cluster.has_finalizer = true;
    cluster.settle();
    assert_eq!(Vec::from_iter(cluster.classes.keys()), ["new", "vm"]);
}

#[test]
fn a_daemon_set_keeps_its_label_until_a_deleted_node_installation_is_written_anew() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    let mut helper = pod(json!({"nodeSelector": {READY: "ready"}}));
    helper.is_of_daemon_set = true;
    cluster.node("a").pods.push(helper);
    cluster.node("a").installation = None;
    cluster.spec["rollout"] = json!({"paused": true});
    cluster.settle();
    assert_eq!(cluster.labelled(), "a");
}

#[test]
fn a_class_whose_runtime_class_is_still_to_be_written_is_not_taken_from_under_its_pod() {
    let class = |name: &str| json!({"name": name, "ociRuntime": {"path": "/vm"}});
    let mut cluster =
        Cluster::installed(&["a", "b"], json!({"classes": [class("vm"), class("gpu")]}));
    cluster.node("a").pods.push(pod_of("gpu"));
    cluster.classes.remove("gpu");
    cluster.spec["classes"][1]["nodeSelector"] = json!({"matchLabels": {"name": "b"}});
    cluster.settle();
    assert!(cluster.node("a").assignment().unwrap().hold.is_some());
}

fn upgrade_to_a_binary_that_cannot_share_pods(cluster: &mut Cluster) {
    cluster.upgrade("incompatible");
    report_a_wait_for_pods(cluster.node("a"));
    cluster.settle();
}

/// Has the installer report that it has withheld `vm`, waited for the pods that it can see, and
/// wants another turn.
fn report_a_wait_for_pods(node: &mut Machine) {
    let assignment = node.assignment().unwrap().clone();
    let report = node.stop(Phase::WaitingToInstall, Reason::PodsRunning);
    report.wants_turn = true;
    report.proven.as_mut().unwrap().handlers.clear();
    let proof = HandlerProof::new("vm".parse().ok(), ProofMethod::Pod, Vec::new());
    report.proof = Some(Box::new(Proof::new(assignment.revision, assignment.turn, vec![proof])));
}

fn waiting_pod_of(class: &str) -> BoundPod {
    let mut pod = pod_of(class);
    pod.is_waiting = true;
    pod
}

#[test]
fn a_switch_of_binaries_waits_for_a_pod_that_is_bound_and_has_not_started() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    cluster.node("a").pods.push(waiting_pod_of("vm"));
    upgrade_to_a_binary_that_cannot_share_pods(&mut cluster);
    assert_eq!(cluster.turns(), "");
    assert_eq!(cluster.node("a").steering(), Some("PreferNoSchedule"));
    let (_, message) = cluster.readiness();
    assert!(message.contains("waits for default/app; delete"), "{message}");

    cluster.node("a").pods.clear();
    cluster.settle();
    assert_eq!(cluster.turns(), "a");
}

#[test]
fn a_switch_of_binaries_starts_only_once_its_pods_and_its_label_are_gone() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    cluster.node("a").pods.push(pod_of("vm"));
    upgrade_to_a_binary_that_cannot_share_pods(&mut cluster);
    assert_eq!((cluster.turns().as_str(), cluster.labelled().as_str()), ("", "a"));
    let (_, message) = cluster.readiness();
    assert!(message.contains("waits for default/app;"), "{message}");

    cluster.node("a").pods.clear();
    cluster.settle();
    assert_eq!((cluster.turns().as_str(), cluster.labelled().as_str()), ("a", ""));
    assert_eq!(cluster.node("a").steering(), Some("NoSchedule"));

    cluster.node("a").start();
    cluster.settle();
    assert_eq!(cluster.labelled(), "");
    assert_eq!(cluster.node("a").steering(), Some("NoSchedule"));
    cluster.roll_out();
    assert_eq!(cluster.node("a").steering(), None);
}

#[test]
fn a_helper_that_keeps_the_label_does_not_hold_up_a_switch_of_binaries() {
    let mut helper = pod(json!({"nodeSelector": {READY: "ready"}}));
    helper.is_of_daemon_set = true;
    let mut cluster = Cluster::installed(&["a"], json!({}));
    cluster.node("a").pods.push(helper);
    upgrade_to_a_binary_that_cannot_share_pods(&mut cluster);
    assert_eq!((cluster.turns().as_str(), cluster.labelled().as_str()), ("a", "a"));
    assert_eq!(cluster.node("a").steering(), Some("NoSchedule"));
    cluster.roll_out();
    assert_eq!(cluster.node("a").steering(), None);
}

#[test]
fn a_node_stays_open_while_a_budget_holds_its_switch_back() {
    let mut cluster =
        Cluster::installed(&["a", "b", "c"], json!({"rollout": {"maxUnavailable": 2}}));
    cluster.upgrade("incompatible");
    cluster.node("a").finish();
    cluster.settle();
    assert_eq!(cluster.turns(), "bc");
    cluster.node("c").start();
    cluster.node("b").pods.push(waiting_pod_of("vm"));
    report_a_wait_for_pods(cluster.node("b"));
    cluster.settle();

    cluster.spec["rollout"]["maxUnavailable"] = json!(1);
    cluster.node("b").pods.clear();
    cluster.settle();
    assert_eq!(cluster.turns(), "c");
    assert_ne!(cluster.node("b").steering(), Some("NoSchedule"));

    cluster.node("c").finish();
    cluster.settle();
    assert_eq!(cluster.turns(), "b");
    assert_eq!(cluster.node("b").steering(), Some("NoSchedule"));
}

#[test]
fn a_pod_that_waits_for_a_new_class_does_not_hold_up_the_turn_that_brings_it() {
    let class = |name: &str| json!({"name": name, "ociRuntime": {"path": "/vm"}});
    let mut cluster = Cluster::installed(&["a"], json!({}));
    cluster.spec["classes"] = json!([class("vm"), class("new")]);
    cluster.classes.insert("new".to_owned(), "new".to_owned());
    cluster.node("a").pods.push(waiting_pod_of("new"));
    upgrade_to_a_binary_that_cannot_share_pods(&mut cluster);
    assert_eq!(cluster.turns(), "a");
}
