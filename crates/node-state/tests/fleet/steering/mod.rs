//! Windows, canaries with their approval, and pods that hold their node. Each field has a file, and
//! the tests of several fields together are here.

mod canary;
mod hold_for_pods;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use shimwright_api::{Phase, Reason, Revision};
use shimwright_node_state::fleet::{HoldingPods, Node, Runtime, forecast};

use crate::cluster::{Cluster, pod_of};
use crate::pacing::ask_for_repair;

/// A cluster with the runtime installed, whose spec then gets these settings.
fn steered(names: &[&'static str], rollout: Value) -> Cluster {
    let mut cluster = Cluster::installed(names, json!({}));
    cluster.spec["rollout"] = rollout;
    cluster.settle();
    cluster
}

/// A cluster's time starts at midnight, so this opens after 120 minutes, for 60.
fn nightly() -> Value {
    json!([{"start": "02:00", "end": "03:00"}])
}

fn canaries(names: &[&str], approval: &str) -> Value {
    let listed = json!({"key": "name", "operator": "In", "values": names});
    json!({"nodeSelector": {"matchExpressions": [listed]}, "approval": approval})
}

fn training() -> Value {
    json!({"matchLabels": {"job": "training"}})
}

/// The nodes that have a turn, and the reason of the Ready condition.
#[track_caller]
fn assert_state(cluster: &Cluster, turns: &str, reason: &str) {
    let (found, message) = cluster.readiness();
    assert_eq!((cluster.turns().as_str(), found), (turns, reason), "{message}");
}

#[track_caller]
fn assert_says(cluster: &Cluster, words: &str) {
    assert!(cluster.readiness().1.contains(words), "{:?}", cluster.readiness());
}

fn target(cluster: &Cluster) -> Revision {
    cluster.status.revision.clone().unwrap()
}

/// The nodes that have been given the spec's revision.
fn reached(cluster: &Cluster) -> String {
    let target = target(cluster);
    cluster.those(|node| node.assignment().is_some_and(|assignment| assignment.revision == target))
}

fn hold(cluster: &mut Cluster, node: &str) {
    cluster.holding_pods.as_mut().unwrap().insert(node, "ml/train".to_owned());
}

fn release(cluster: &mut Cluster, node: &str) {
    cluster.holding_pods.as_mut().unwrap().remove(node, "ml/train");
}

fn join(cluster: &mut Cluster, name: &'static str) {
    cluster.now += SignedDuration::from_mins(1);
    let now = cluster.now;
    cluster.add(name, &[("name", name)]).created = Some(now);
    cluster.settle();
}

fn runtime(name: &str, rollout: Value) -> Runtime {
    let spec = json!({"rollout": rollout, "classes": [{"name": name, "existing": {}}]});
    let mut runtime =
        Runtime::new(name.parse().unwrap(), Ok(serde_json::from_value(spec).unwrap()));
    runtime.has_finalizer = true;
    runtime
}

fn labels_of(name: &str) -> BTreeMap<String, String> {
    [("kubernetes.io/os", "linux"), ("name", name)]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
}

#[test]
fn a_drain_ends_with_the_window_or_for_a_pod_that_holds_the_node() {
    let stops: [fn(&mut Cluster); 2] =
        [|cluster| cluster.now += SignedDuration::from_mins(1), |cluster| hold(cluster, "a")];
    for stop in stops {
        let rollout = json!({"windows": nightly(), "holdForPods": training(), "drain": "Node"});
        let mut cluster = steered(&["a"], rollout);
        cluster.wait_minutes(179);
        cluster.upgrade("1");
        let node = cluster.node("a");
        node.start();
        let turn = node.assignment().unwrap().turn.clone();
        node.report().phase = Phase::WaitingToInstall;
        node.report().fetched_turn = Some(turn);
        cluster.settle();
        assert!(cluster.node("a").is_cordoned && !cluster.evictions.is_empty());
        stop(&mut cluster);
        cluster.settle();
        assert!(!cluster.node("a").is_cordoned && cluster.evictions.is_empty());
    }
}

#[test]
fn a_narrowed_selector_waits_and_evicts_only_in_a_window_and_a_deletion_does_not_wait() {
    let mut cluster =
        steered(&["a", "b"], json!({"windows": nightly(), "holdForPods": training()}));
    cluster.node("a").pods.push(pod_of("vm"));
    cluster.spec["removal"] = json!({"pods": "Evict", "timeout": "99h"});
    cluster.spec["nodeSelector"] = json!({"matchLabels": {"name": "b"}});
    cluster.settle();
    assert_state(&cluster, "", "OutsideWindow");
    assert_eq!((cluster.labelled().as_str(), cluster.evictions.len()), ("ab", 0));
    cluster.wait_minutes(120);
    assert_eq!(cluster.evictions.len(), 1);
    cluster.wait_minutes(60);
    assert_eq!(cluster.evictions.len(), 0);

    cluster.node("a").pods.clear();
    hold(&mut cluster, "b");
    cluster.deleted = Some(cluster.now);
    cluster.roll_out();
    assert_eq!(cluster.those(|node| node.assignment().is_some()), "");
}

#[test]
fn a_new_node_and_a_repair_wait_for_nothing() {
    let rollout = json!({"windows": nightly(), "holdForPods": training(), "canary": canaries(&["a"], "Manual")});
    let mut cluster = steered(&["a", "b"], rollout);
    let proven = target(&cluster);
    hold(&mut cluster, "b");
    hold(&mut cluster, "new");
    cluster.upgrade("1");
    join(&mut cluster, "new");
    assert_state(&cluster, "new", "OutsideWindow");

    cluster.node("new").stop(Phase::FailedToInstall, Reason::DownloadFailed);
    cluster.settle();
    assert_eq!(cluster.turns(), "");
    cluster.node("new").report().wants_turn = true;
    cluster.settle();
    assert_eq!(cluster.turns(), "new");
    assert_eq!(cluster.node("new").assignment().unwrap().revision, proven);
    cluster.roll_out();
    assert_eq!((cluster.labelled().as_str(), reached(&cluster).as_str()), ("abnew", ""));

    ask_for_repair(cluster.node("b"));
    cluster.settle();
    assert!(cluster.node("b").assignment().unwrap().repair_turn.is_some());
}

#[test]
fn a_forecast_has_the_waves_that_follow_the_waits_and_names_the_waits() {
    let rollout = json!({"windows": nightly(), "holdForPods": training(), "canary": canaries(&["c"], "Manual")});
    let mut steered = runtime("vm", rollout);
    let mut pods = HoldingPods::default();
    pods.insert("a", "ml/train".to_owned());
    steered.holding_pods = Some(Arc::new(pods));
    let labels = ["a", "b", "c"].map(|name| (name, labels_of(name)));
    let nodes =
        Vec::from_iter(labels.iter().map(|(name, labels)| Node::new(name, labels, true, "boot")));
    let expected = forecast(&[steered], &nodes, &[], Timestamp::UNIX_EPOCH).remove(0);

    let order = expected.changes.iter().map(|change| (change.node.as_str(), change.wave));
    assert_eq!(Vec::from_iter(order), [("c", Some(1)), ("a", Some(2)), ("b", Some(3))]);
    let waits = expected.steering;
    assert_eq!(waits.next_window.unwrap().time.as_second(), 2 * 3600);
    assert_eq!((waits.canaries, waits.needs_approval), (Some(vec!["c".to_owned()]), true));
    assert_eq!(Vec::from_iter(waits.held.into_keys()), ["a"]);
}
