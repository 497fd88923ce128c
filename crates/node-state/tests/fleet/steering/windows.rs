//! `rollout.windows`: the times at which a node may start a change.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use shimwright_api::{Hold, Phase, Reason};
use shimwright_node_state::fleet::{Node, Reservations, plan};

use super::{assert_says, assert_state, labels_of, nightly, runtime, steered};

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
fn going_back_waits_for_a_window_where_the_node_has_given_its_defaults_back() {
    let mut cluster = steered(&["a"], json!({"windows": nightly()}));
    let earlier = cluster.spec.clone();
    cluster.wait_minutes(179);
    cluster.upgrade("2");
    let report = cluster.node("a").stop(Phase::WaitingToInstall, Reason::PodsRunning);
    report.proven.as_mut().unwrap().defaults_withdrawn = true;
    cluster.wait_minutes(1);
    cluster.spec = earlier;
    cluster.settle();
    assert_eq!(cluster.turns(), "");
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
