//! A rollout stops for silence, and nothing happens to all nodes at once.

use serde_json::json;
use shimwright_api::{Phase, Reason};

use crate::cluster::{Cluster, Machine, pod_of};

fn go_dark(node: &mut Machine) {
    node.is_not_ready = true;
    node.is_unreachable = true;
}

pub(crate) fn ask_for_repair(node: &mut Machine) {
    let report = node.report();
    report.phase = Phase::WaitingToInstall;
    report.reason = Some(Reason::Drifted);
    report.proven = None;
    report.wants_repair = true;
}

fn end_repair(node: &mut Machine) {
    node.finish();
    node.report().repaired_turn = node.assignment().unwrap().repair_turn.clone();
}

fn repairs(cluster: &Cluster) -> String {
    cluster
        .those(|node| node.assignment().is_some_and(|assignment| assignment.repair_turn.is_some()))
}

#[test]
fn a_node_that_goes_silent_stops_the_rollout_even_once_its_node_is_deleted() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({"rollout": {"maxUnavailable": 2}}));
    cluster.upgrade("deadly");
    cluster.node("a").start();
    go_dark(cluster.node("a"));
    for minutes in [0, 60] {
        cluster.wait_minutes(minutes);
        assert_eq!((cluster.turns().as_str(), cluster.readiness().0), ("a", "FailedToInstall"));
    }
    cluster.nodes.remove("a");
    for minutes in [0, 60] {
        cluster.wait_minutes(minutes);
        assert_eq!((cluster.turns().as_str(), cluster.readiness().0), ("", "NodeSilent"));
    }
    cluster.retry = "again".parse().ok();
    cluster.settle();
    assert_eq!((cluster.turns().as_str(), &cluster.status.silenced), ("b", &None));
}

#[test]
fn a_silent_node_that_comes_back_is_forgotten() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    cluster.upgrade("1");
    cluster.node("a").start();
    go_dark(cluster.node("a"));
    cluster.settle();
    assert!(cluster.status.silenced.is_some());
    cluster.node("a").is_not_ready = false;
    cluster.node("a").is_unreachable = false;
    cluster.roll_out();
    assert_eq!((cluster.readiness().0, &cluster.status.silenced), ("Proven", &None));
}

#[test]
fn a_node_that_waits_for_a_repair_under_a_new_assignment_takes_no_new_pods() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    cluster.spec["rollout"] = json!({"paused": true});
    ask_for_repair(cluster.node("a"));
    cluster.node("a").report().reason = None;
    cluster.settle();
    assert_eq!(cluster.labelled(), "b");
}

#[test]
fn no_more_nodes_are_lost_than_the_budget_whatever_is_edited() {
    let rollout = json!({"maxUnavailable": 2, "maxFailures": 9});
    let mut cluster = Cluster::installed(&["a", "b", "c", "d"], json!({"rollout": rollout}));
    for revision in ["1", "2", "3", "4"] {
        cluster.upgrade(revision);
        let turns = cluster.turns();
        for (_, node) in cluster.nodes.iter_mut().filter(|(name, _)| turns.contains(**name)) {
            if !node.is_not_ready {
                node.start();
                go_dark(node);
            }
        }
        cluster.wait_minutes(11);
    }
    assert_eq!(cluster.those(|node| node.is_not_ready), "ab");
    assert!(cluster.is_stalled(), "{:?}", cluster.readiness());
}

#[test]
fn a_moment_of_not_being_ready_is_no_failure_but_nothing_starts_meanwhile() {
    let rollout = json!({"maxUnavailable": 3});
    let mut cluster = Cluster::installed(&["a", "b", "c", "d"], json!({"rollout": rollout}));
    cluster.upgrade("1");
    cluster.node("a").finish();
    cluster.settle();
    cluster.node("b").start();
    cluster.node("b").is_not_ready = true;
    cluster.node("c").finish();
    cluster.settle();
    assert_eq!((cluster.turns().as_str(), cluster.is_stalled()), ("b", false));
    cluster.wait_minutes(11);
    assert_eq!((cluster.turns().as_str(), cluster.is_stalled()), ("b", true));
}

#[test]
fn a_node_that_was_dead_before_it_started_is_skipped() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    cluster.upgrade("1");
    go_dark(cluster.node("a"));
    cluster.roll_out();
    assert_eq!(cluster.readiness(), ("Proven", "proven on 1 node, and 1 not Ready"));
}

#[test]
fn a_removal_that_silences_a_node_goes_no_further() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    cluster.deleted = Some(cluster.now);
    cluster.settle();
    cluster.node("a").start();
    go_dark(cluster.node("a"));
    cluster.wait_minutes(60);
    assert_eq!((cluster.turns().as_str(), cluster.readiness().0), ("a", "FailedToUninstall"));
}

#[test]
fn a_selector_that_matches_no_node_changes_none() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    cluster.spec["nodeSelector"] = json!({"matchLabels": {"nmae": "a"}});
    cluster.upgrade("1");
    assert_eq!((cluster.turns(), cluster.labelled()), (String::new(), "ab".into()));
    assert!(cluster.is_stalled() && cluster.readiness().1.contains("matches no Linux node"));
}

#[test]
fn a_class_selector_that_matches_no_node_takes_the_class_from_none() {
    let class = |name: &str| json!({"name": name, "ociRuntime": {"path": "/vm"}});
    let mut cluster =
        Cluster::installed(&["a", "b"], json!({"classes": [class("vm"), class("x")]}));
    cluster.spec["classes"][0]["nodeSelector"] = json!({"matchLabels": {"nmae": "a"}});
    cluster.roll_out();
    assert_eq!(cluster.labelled(), "ab");
    assert!(
        cluster.readiness().1.contains("class vm matches no node"),
        "{:?}",
        cluster.readiness()
    );
}

#[test]
fn a_narrowed_selector_takes_labels_one_turn_at_a_time_and_not_while_paused() {
    let class = |name: &str| json!({"name": name, "ociRuntime": {"path": "/vm"}});
    for selector in ["/nodeSelector", "/classes/0/nodeSelector"] {
        let mut spec = json!({"nodeSelector": {}, "classes": [class("vm"), class("x")]});
        spec["classes"][0]["nodeSelector"] = json!({});
        let mut cluster = Cluster::installed(&["a", "b", "c"], spec);
        *cluster.spec.pointer_mut(selector).unwrap() = json!({"matchLabels": {"name": "c"}});
        cluster.spec["rollout"] = json!({"paused": true});
        cluster.settle();
        assert_eq!((cluster.labelled().as_str(), cluster.readiness().0), ("abc", "Paused"));
        cluster.spec["rollout"] = json!({});
        cluster.settle();
        assert_eq!((cluster.labelled(), cluster.turns()), ("bc".into(), "a".into()), "{selector}");
        cluster.roll_out();
        assert_eq!((cluster.labelled().as_str(), cluster.readiness().0), ("c", "Proven"));
    }
}

#[test]
fn repairs_stay_within_the_budget_and_stop_for_silence() {
    let mut cluster = Cluster::installed(&["a", "b", "c"], json!({}));
    cluster.nodes.values_mut().for_each(ask_for_repair);
    cluster.settle();
    assert_eq!(repairs(&cluster), "a");
    end_repair(cluster.node("a"));
    cluster.settle();
    assert_eq!(repairs(&cluster), "ab");
    go_dark(cluster.node("b"));
    cluster.wait_minutes(60);
    assert_eq!((repairs(&cluster).as_str(), cluster.is_stalled()), ("ab", true));
}

#[test]
fn while_paused_only_a_node_whose_pods_are_waiting_is_repaired() {
    let mut cluster = Cluster::installed(&["a", "b", "c"], json!({}));
    cluster.spec["rollout"] = json!({"paused": true});
    cluster.nodes.values_mut().for_each(ask_for_repair);
    let mut waiting = pod_of("vm");
    waiting.is_waiting = true;
    cluster.node("a").pods.push(pod_of("vm"));
    cluster.node("c").pods.push(waiting);
    cluster.settle();
    assert_eq!((repairs(&cluster).as_str(), cluster.readiness().0), ("c", "Paused"));
}

#[test]
fn a_download_that_outlasts_the_timeout_keeps_its_slot() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({"rollout": {"maxFailures": 2}}));
    cluster.upgrade("1");
    cluster.node("a").start();
    cluster.node("a").report().phase = Phase::WaitingToInstall;
    cluster.wait_minutes(11);
    assert_eq!(cluster.turns(), "a");
}

#[test]
fn a_corrected_spec_ends_endless_downloads_that_are_more_than_the_budget() {
    let mut cluster =
        Cluster::installed(&["a", "b", "c"], json!({"rollout": {"maxUnavailable": "50%"}}));
    cluster.upgrade("endless");
    cluster.node("a").finish();
    cluster.settle();
    for name in ["b", "c"] {
        cluster.node(name).start();
        cluster.node(name).report().phase = Phase::WaitingToInstall;
    }
    cluster.nodes.remove("a");
    cluster.wait_minutes(11);
    cluster.upgrade("corrected");
    assert_eq!(cluster.turns(), "b");
    cluster.roll_out();
    assert_eq!(cluster.readiness().0, "Proven");
}

#[test]
fn a_node_that_leaves_and_waits_for_a_pod_holds_up_neither_a_zone_nor_the_control_plane() {
    for (key, rollout) in [
        ("zone", json!({"topologyKey": "zone"})),
        ("node-role.kubernetes.io/control-plane", json!({})),
    ] {
        let mut cluster = Cluster::installed(&["a", "b", "c"], json!({"rollout": rollout}));
        cluster.node("c").labels.insert(key.to_owned(), "other".to_owned());
        cluster.node("a").pods.push(pod_of("vm"));
        let rest = json!({"key": "name", "operator": "NotIn", "values": ["a"]});
        cluster.spec["nodeSelector"] = json!({"matchExpressions": [rest]});
        cluster.upgrade("1");
        cluster.roll_out();
        assert_eq!(cluster.status.nodes.unwrap().updated, 2, "{key}");
        cluster.deleted = Some(cluster.now);
        cluster.roll_out();
        assert_eq!(cluster.those(|node| node.assignment().is_some()), "a", "{key}");
    }
}

#[test]
fn a_node_that_ran_no_pod_is_no_canary_and_the_status_names_it() {
    let spec = json!({"rollout": {"maxUnavailable": 4}});
    let mut cluster = Cluster::installed(&["a", "b", "c", "d"], spec);
    cluster.upgrade("1");
    cluster.node("a").finish();
    let report = cluster.node("a").report();
    let handler = json!({"handler": "vm", "method": "Listing", "message": "no room"});
    let proof =
        json!({"revision": report.revision, "time": "2030-01-01T00:00:00Z", "handlers": [handler]});
    report.proof = serde_json::from_value(proof).unwrap();
    for wave in ["b", "cd"] {
        cluster.settle();
        assert_eq!(cluster.turns(), wave);
        wave.split_inclusive(|_| true).for_each(|node| cluster.node(node).finish());
    }
    cluster.settle();
    let message =
        "proven on 4 nodes; 1 without a Pod, as a, where handler vm is only listed: no room";
    assert_eq!(cluster.readiness(), ("Proven", message));
}

#[test]
fn a_joining_node_is_told_that_its_mirrors_are_proven_and_a_canary_is_not() {
    let is_told = |cluster: &mut Cluster, node: &str| {
        cluster.node(node).assignment().unwrap().proven_elsewhere
    };
    let registry = json!({"host": "docker.io", "mirrors": ["https://mirror.example"]});
    let with_mirror = json!({"containerd": {"registries": [registry]}});
    for (spec, has_mirrors) in [(with_mirror, true), (json!({}), false)] {
        let mut cluster = Cluster::installed(&["a"], spec);
        assert!(!is_told(&mut cluster, "a"));
        cluster.upgrade("2");
        assert_eq!(cluster.turns(), "a");
        assert!(!is_told(&mut cluster, "a"));

        cluster.wait_minutes(1);
        let now = cluster.now;
        cluster.add("b", &[]).created = Some(now);
        cluster.settle();
        assert_eq!(is_told(&mut cluster, "b"), has_mirrors);
    }
}
