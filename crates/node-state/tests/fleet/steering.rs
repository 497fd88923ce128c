//! Windows, canaries with their approval, and pods that hold their node.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use shimwright_api::{Hold, Phase, Reason, Revision, RevisionApproval};
use shimwright_node_state::fleet::{
    HoldingPods, Node, Reservations, Runtime, forecast, plan, survey,
};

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

fn canary(names: &[&str], approval: &str) -> Value {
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

fn promote(cluster: &mut Cluster, value: &str) {
    cluster.promote = value.parse().ok();
    cluster.settle();
}

fn promote_target(cluster: &mut Cluster) {
    let revision = target(cluster);
    promote(cluster, revision.as_str());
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

#[test]
fn a_change_waits_for_its_window_and_the_planner_wakes_for_it() {
    let mut cluster = steered(&["a", "b"], json!({"windows": nightly()}));
    assert_state(&cluster, "", "Proven");
    cluster.upgrade("1");
    assert_state(&cluster, "", "OutsideWindow");
    assert_says(&cluster, "updated 0 of 2 nodes, with 2 taking pods");
    assert_says(&cluster, "the next window opens Thu 1970-01-01 02:00 UTC");
    assert_eq!(cluster.status.conditions.len(), 1, "it is neither Reconciling nor Stalled");
    assert_eq!(cluster.deadline, Timestamp::from_second(2 * 3600).ok());

    let message = cluster.readiness().1.to_owned();
    cluster.wait_minutes(119);
    assert_eq!(cluster.readiness(), ("OutsideWindow", message.as_str()));
    cluster.wait_minutes(1);
    assert_state(&cluster, "a", "Installing");
    cluster.roll_out();
    assert_state(&cluster, "", "Proven");
    assert_eq!(cluster.deadline, Timestamp::from_second(3 * 3600).ok());
}

#[test]
fn as_a_window_closes_what_has_begun_ends_and_an_offer_is_taken_back() {
    let mut cluster = steered(&["a", "b", "c"], json!({"windows": nightly(), "maxUnavailable": 2}));
    cluster.wait_minutes(179);
    cluster.upgrade("1");
    cluster.node("a").finish();
    cluster.settle();
    assert_eq!(cluster.turns(), "bc");
    cluster.node("b").start();
    cluster.wait_minutes(1);
    assert_state(&cluster, "b", "Installing");
    assert_eq!(cluster.node("c").assignment().unwrap().hold, Some(Hold::Turn));
    cluster.roll_out();
    assert_state(&cluster, "", "OutsideWindow");
    assert_eq!(cluster.labelled(), "abc");
    cluster.wait_minutes(23 * 60);
    assert_state(&cluster, "c", "Installing");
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
fn a_failed_change_is_tried_again_only_in_a_window() {
    let mut cluster = steered(&["a"], json!({"windows": nightly()}));
    cluster.wait_minutes(179);
    cluster.upgrade("1");
    cluster.node("a").stop(Phase::FailedToInstall, Reason::NodeError);
    cluster.wait_minutes(1);
    cluster.node("a").report().wants_turn = true;
    cluster.settle();
    assert_state(&cluster, "", "FailedToInstall");
    cluster.wait_minutes(23 * 60);
    assert_eq!(cluster.turns(), "a");
}

#[test]
fn going_back_to_what_a_node_still_serves_needs_no_window() {
    let mut cluster = steered(&["a", "b"], json!({"windows": nightly()}));
    let earlier = cluster.spec.clone();
    cluster.wait_minutes(179);
    cluster.upgrade("broken");
    cluster.node("a").stop(Phase::FailedToInstall, Reason::ProofFailed);
    cluster.wait_minutes(1);
    cluster.spec = earlier;
    cluster.roll_out();
    assert_state(&cluster, "", "Proven");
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
    let rollout = json!({"windows": nightly(), "holdForPods": training(), "canary": canary(&["a"], "Manual")});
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
fn an_unknown_time_zone_is_an_invalid_spec_and_lets_no_offer_stand() {
    let mut cluster = steered(&["a"], json!({}));
    cluster.upgrade("1");
    cluster.spec["rollout"] =
        json!({"windows": [{"start": "00:00", "end": "24:00", "timeZone": "Europe/Atlantis"}]});
    cluster.settle();
    assert_state(&cluster, "", "InvalidSpec");
    assert_says(&cluster, "Europe/Atlantis");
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
fn a_first_install_waits_for_its_window_and_does_not_ride_on_another_runtimes_turn() {
    let runtimes = [runtime("free", json!({})), runtime("timed", json!({"windows": nightly()}))];
    let labels = labels_of("a");
    let nodes = [Node::new("a", &labels, true, "boot")];
    let assigned_at = |hour: i64| {
        let now = Timestamp::from_second(hour * 3600).unwrap();
        let writes = plan(&runtimes, &nodes, &[], &Reservations::default(), now).nodes;
        let assignments = writes.into_iter().flat_map(|writes| writes.assignments).flatten();
        Vec::from_iter(assignments.map(|assignment| assignment.name.to_string()))
    };
    assert_eq!(assigned_at(1), ["free"]);
    assert_eq!(assigned_at(2), ["free", "timed"]);
}

#[test]
fn the_canaries_go_first_within_the_budget_whatever_their_zone_or_role() {
    let rollout = json!({"canary": canary(&["c", "d"], "Automatic"), "topologyKey": "zone"});
    let mut cluster = steered(&["a", "b", "c", "d"], rollout);
    cluster.node("c").labels.insert("node-role.kubernetes.io/control-plane".into(), String::new());
    cluster.node("d").labels.insert("zone".into(), "west".into());
    cluster.upgrade("1");
    for next in ["d", "c", "a", "b"] {
        assert_state(&cluster, next, "Installing");
        cluster.node(next).finish();
        cluster.settle();
    }
    assert_state(&cluster, "", "Proven");
}

#[test]
fn the_rest_wait_for_an_approval_which_holds_for_one_revision() {
    let mut cluster = steered(&["a", "b", "c"], json!({"canary": canary(&["b"], "Manual")}));
    assert_state(&cluster, "", "Proven");
    for content in ["1", "2"] {
        cluster.upgrade(content);
        cluster.roll_out();
        assert_state(&cluster, "", "AwaitingApproval");
        assert_eq!(reached(&cluster), "b");
        assert_says(&cluster, "`shimwright promote vm`");
        assert_says(&cluster, &format!("`shimwright.dev/promote: \"{}\"`", target(&cluster)));
        promote_target(&mut cluster);
        cluster.roll_out();
        assert_state(&cluster, "", "Proven");
    }
}

#[test]
fn a_version_approves_only_the_one_revision_that_has_had_it() {
    let mut cluster = steered(&["a", "b"], json!({"canary": canary(&["b"], "Manual")}));
    cluster.spec["version"] = json!("1.2");
    cluster.promote = "1.2".parse().ok();
    cluster.upgrade("1");
    assert_state(&cluster, "b", "Installing");
    cluster.roll_out();
    assert_state(&cluster, "", "Proven");

    cluster.upgrade("2");
    cluster.roll_out();
    assert_state(&cluster, "", "AwaitingApproval");
    assert_says(&cluster, "another revision has had that version");

    // The fleet moves on, and the status forgets old revisions. It keeps those of the version that
    // is still in the annotation.
    cluster.spec["rollout"]["canary"]["approval"] = json!("Automatic");
    cluster.spec["version"] = json!("1.3");
    cluster.upgrade("unattended");
    cluster.roll_out();
    cluster.spec["rollout"]["canary"]["approval"] = json!("Manual");
    for number in 0..2 * RevisionApproval::MAX_KEPT {
        cluster.spec["version"] = json!(format!("2.{number}"));
        cluster.upgrade(&format!("try {number}"));
    }
    cluster.spec["version"] = json!("1.2");
    cluster.upgrade("3");
    cluster.roll_out();
    assert_state(&cluster, "", "AwaitingApproval");
    assert_eq!(cluster.status.approvals.len(), RevisionApproval::MAX_KEPT);
}

#[test]
fn a_revision_that_the_fleet_has_run_needs_no_approval_again() {
    let mut cluster = steered(&["a", "b"], json!({"canary": canary(&["b"], "Manual")}));
    let first = cluster.spec.clone();
    for is_promoted in [false, true] {
        cluster.upgrade("1");
        cluster.roll_out();
        if is_promoted {
            promote_target(&mut cluster);
            cluster.roll_out();
        }
        cluster.spec = first.clone();
        cluster.roll_out();
        assert_state(&cluster, "", "Proven");
    }
}

#[test]
fn new_nodes_get_no_revision_that_only_canaries_have_proven() {
    let mut cluster = steered(&["a"], json!({"canary": canary(&["a"], "Manual")}));
    let proven = target(&cluster);
    cluster.upgrade("1");
    cluster.roll_out();
    join(&mut cluster, "new");
    assert_state(&cluster, "new", "AwaitingApproval");
    assert_eq!(cluster.node("new").assignment().unwrap().revision, proven);
    cluster.roll_out();
    promote_target(&mut cluster);
    cluster.roll_out();
    assert_eq!(cluster.status.proven_revision, Some(target(&cluster)));
}

#[test]
fn a_failed_canary_stops_the_rest_whatever_is_approved_or_allowed_to_fail() {
    let rollout = json!({"canary": canary(&["a", "b"], "Manual"), "maxFailures": 9});
    let mut cluster = steered(&["a", "b", "c"], rollout);
    cluster.upgrade("1");
    promote_target(&mut cluster);
    cluster.node("a").stop(Phase::FailedToInstall, Reason::ProofFailed);
    cluster.roll_out();
    assert_state(&cluster, "", "FailedToInstall");
    assert!(cluster.is_stalled());
    assert_says(&cluster, "`shimwright logs vm`");
    assert_eq!(reached(&cluster), "ab");
}

#[test]
fn a_canary_that_is_down_or_held_is_passed_over_once_another_is_proven() {
    let rollout =
        json!({"canary": canary(&["a", "b", "c"], "Automatic"), "holdForPods": training()});
    let mut cluster = steered(&["a", "b", "c", "d"], rollout);
    cluster.node("a").is_not_ready = true;
    hold(&mut cluster, "b");
    hold(&mut cluster, "c");
    cluster.upgrade("1");
    assert_state(&cluster, "", "HeldForPods");
    release(&mut cluster, "c");
    cluster.roll_out();
    assert_eq!(reached(&cluster), "cd");
}

#[test]
fn with_no_canary_a_rollout_says_so_and_waits_for_an_approval() {
    for approval in ["Automatic", "Manual"] {
        let mut cluster = steered(&["a", "b"], json!({"canary": canary(&["typo"], approval)}));
        cluster.upgrade("1");
        assert_state(&cluster, "", "AwaitingApproval");
        assert_says(&cluster, "matches none of the runtime's nodes");
        promote_target(&mut cluster);
        cluster.roll_out();
        assert_state(&cluster, "", "Proven");
    }
}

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

#[test]
fn a_forecast_has_the_waves_that_follow_the_waits_and_names_the_waits() {
    let rollout = json!({"windows": nightly(), "holdForPods": training(), "canary": canary(&["c"], "Manual")});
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

#[test]
fn the_first_node_of_a_pool_that_grows_from_zero_waits_for_no_window() {
    let second = |second: i64| Timestamp::from_second(second).unwrap();
    let mut runtimes = [runtime("timed", json!({"windows": nightly()}))];
    runtimes[0].created = Some(second(60));
    let labels = labels_of("a");
    let gets_turn = |created: i64| {
        let mut nodes = [Node::new("a", &labels, true, "boot")];
        nodes[0].created = second(created);
        let writes = plan(&runtimes, &nodes, &[], &Reservations::default(), second(3600)).nodes;
        writes.into_iter().flat_map(|writes| writes.assignments).flatten().next().is_some()
    };
    assert!(gets_turn(120));
    assert!(!gets_turn(0));
}
