//! No node changes while OpenShift's Machine Config Operator is at work on it.

use serde_json::json;
use shimwright_api::{Phase, Reason, labels};

use crate::cluster::{Cluster, pod, pod_of};

fn annotate(cluster: &mut Cluster, node: &str, pairs: &[(&str, &str)]) {
    for (key, value) in pairs {
        let key = format!("machineconfiguration.openshift.io/{key}");
        cluster.node(node).annotations.insert(key, (*value).to_owned());
    }
    cluster.settle();
}

const AT_REST: &[(&str, &str)] =
    &[("state", "Done"), ("currentConfig", "1"), ("desiredConfig", "1"), ("desiredImage", "")];

#[test]
fn a_busy_node_waits_and_holds_up_no_other() {
    let waits = "waiting for the Machine Config Operator";
    for (annotations, words) in [
        (vec![("state", "Working")], waits),
        (vec![("desiredConfig", "2")], waits),
        (vec![("desiredImage", "example.com/os")], waits),
        (vec![("state", "Degraded"), ("desiredConfig", "2")], "openshift.io/reason"),
    ] {
        let mut cluster = Cluster::installed(&["a", "b"], json!({}));
        annotate(&mut cluster, "a", AT_REST);
        annotate(&mut cluster, "a", &annotations);
        cluster.upgrade("1");
        assert_eq!(cluster.turns(), "b");
        cluster.roll_out();
        cluster.wait_minutes(60);
        assert!(cluster.readiness().1.contains(words), "{:?}", cluster.readiness());
        assert!(!cluster.is_stalled());
        assert_eq!(cluster.labelled(), "ab");

        annotate(&mut cluster, "a", AT_REST);
        assert_eq!(cluster.turns(), "a");
    }
}

#[test]
fn a_turn_that_has_not_begun_is_taken_back_and_one_that_has_is_finished() {
    for (has_begun, turns) in [(false, "b"), (true, "a")] {
        let mut cluster = Cluster::installed(&["a", "b"], json!({}));
        cluster.upgrade("1");
        if has_begun {
            cluster.node("a").start();
        }
        annotate(&mut cluster, "a", &[("state", "Working")]);
        assert_eq!(cluster.turns(), turns);
    }
}

#[test]
fn a_repair_that_restarts_waits_too() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    let report = cluster.node("a").report();
    report.phase = Phase::WaitingToInstall;
    report.reason = Some(Reason::Drifted);
    report.proven = None;
    report.wants_repair = true;
    annotate(&mut cluster, "a", &[("state", "Working")]);
    assert!(cluster.node("a").assignment().unwrap().repair_turn.is_none());
    annotate(&mut cluster, "a", AT_REST);
    assert!(cluster.node("a").assignment().unwrap().repair_turn.is_some());
}

fn holds_repairs(cluster: &mut Cluster) -> bool {
    cluster.settle();
    cluster.node("a").assignment().unwrap().hold_repairs
}

#[test]
fn other_repairs_wait_unless_a_pod_may_need_the_runtime() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    cluster.node("a").pods = vec![pod(json!({})), pod_of("other")];
    assert!(!holds_repairs(&mut cluster));
    annotate(&mut cluster, "a", &[("state", "Working")]);
    assert!(holds_repairs(&mut cluster));

    let mut starting = pod(json!({}));
    starting.is_waiting = true;
    for in_need in [pod_of("vm"), starting] {
        cluster.node("a").pods.push(in_need);
        assert!(!holds_repairs(&mut cluster));
        cluster.node("a").pods.pop();
        assert!(holds_repairs(&mut cluster));
    }
    annotate(&mut cluster, "a", AT_REST);
    assert!(!holds_repairs(&mut cluster));
}

#[test]
fn a_pod_of_no_class_needs_a_default_class_and_a_device_that_it_has() {
    let class = json!({"name": "vm", "default": true, "ociRuntime": {"path": "/vm"}});
    let mut with_default = Cluster::installed(&["a"], json!({"classes": [class]}));
    with_default.node("a").pods.push(pod(json!({})));

    let mut with_device = Cluster::installed(&["a"], json!({}));
    with_device.spec["devicePlugin"] =
        json!({"resource": "example.com/card", "count": 1, "devices": ["/dev/card"]});
    with_device.roll_out();
    let container = json!({"name": "app", "resources": {"limits": {"example.com/card": "1"}}});
    with_device.node("a").pods.push(pod(json!({"containers": [container]})));

    for mut cluster in [with_default, with_device] {
        annotate(&mut cluster, "a", &[("state", "Working")]);
        assert!(!holds_repairs(&mut cluster));
        cluster.node("a").pods.clear();
        assert!(holds_repairs(&mut cluster));
    }
}

#[test]
fn while_the_pods_are_not_known_no_hold_begins_or_ends() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    cluster.node("a").hides_pods = true;
    annotate(&mut cluster, "a", &[("state", "Working")]);
    assert!(!holds_repairs(&mut cluster));
    for hides_pods in [false, true] {
        cluster.node("a").hides_pods = hides_pods;
        assert!(holds_repairs(&mut cluster));
    }
}

#[test]
fn our_cordon_stays_until_the_machine_config_operator_has_finished() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    cluster.node("a").is_cordoned = true;
    cluster.node("a").annotations.insert(labels::CORDONED.to_owned(), "true".to_owned());
    annotate(&mut cluster, "a", &[("state", "Working")]);
    assert!(cluster.node("a").is_cordoned);
    annotate(&mut cluster, "a", AT_REST);
    assert!(!cluster.node("a").is_cordoned);
}

#[test]
fn a_deletion_does_not_give_up_on_a_busy_node() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    annotate(&mut cluster, "a", &[("state", "Working")]);
    cluster.deleted = Some(cluster.now);
    cluster.wait_minutes(60);
    assert_eq!((cluster.turns().as_str(), cluster.is_released), ("", false));
    annotate(&mut cluster, "a", AT_REST);
    cluster.roll_out();
    assert!(cluster.is_released);
}

#[test]
fn a_runtime_can_leave_a_node_that_its_own_file_has_degraded() {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    annotate(&mut cluster, "a", AT_REST);
    annotate(&mut cluster, "a", &[("state", "Degraded")]);
    cluster.deleted = Some(cluster.now);
    cluster.roll_out();
    assert!(cluster.is_released);
}
