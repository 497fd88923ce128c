//! The chart's alerts and dashboard, in a real Prometheus that scrapes the operator.

mod monitor;

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::{Value, json};
use shimwright_lab::Containerd::V1_7;
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{NAMESPACE, Node, Run, Sample};

use self::monitor::{Monitor, Rendered, items, text};
use crate::Result;
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::{Runtime, wrapper};
use crate::scene::Scene;

tests![; SlowInOwnCluster: each_alert_fires_and_clears_and_each_panel_has_an_answer];

const STALLED: &str = "ShimwrightRolloutStalled";
const NO_READY_NODE: &str = "ShimwrightRuntimeHasNoReadyNode";
const STUCK: &str = "ShimwrightNodeIsStuckBehindTaint";
const NO_LEADER: &str = "ShimwrightHasNoLeader";
const NOT_PLANNING: &str = "ShimwrightIsNotPlanning";
const WRITES_FAIL: &str = "ShimwrightWritesFail";

const TAINT: &str = "example.com/starting";
/// A line of shell for a [`wrapper`] that starts no container on a node that has /root/broken.
const FAILS_IF_BROKEN: &str = r#"case "$*" in *create*) [ ! -e /root/broken ] || exit 1; esac"#;
const OPERATORS_ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/shimwright-operator";

fn each_alert_fires_and_clears_and_each_panel_has_an_answer(scene: &Scene<'_>) -> Result {
    let chart = Rendered::of(scene)?;
    chart.check_true_durations(scene)?;
    let monitor = Monitor::start(scene, &chart)?;
    let node = scene.node(V1_7)?;
    monitor.wait_for("count(shimwright_leader) == 2 and sum(shimwright_planning) == 1")?;

    // This runtime has a node and never becomes ready, which is no cause for an alert.
    let mut paused = scene.wrapper("paused", "")?;
    paused.spec["rollout"] = json!({"paused": true});
    paused.apply()?;

    let mut runtime = scene.wrapper("runc", "")?;
    runtime.spec["scheduling"] = json!({"startupTaints": [TAINT]});
    two_rollouts_fill_the_dashboard(&monitor, &chart, &mut runtime)?;
    monitor.assert_no_other_has_fired()?;
    an_upgrade_fails_and_is_taken_back(&monitor, &mut runtime)?;
    monitor.assert_no_other_has_fired()?;
    let node = the_only_node_is_replaced_by_one_that_fails(scene, &monitor, &runtime, node)?;
    monitor.assert_no_other_has_fired()?;
    the_status_may_not_be_written(scene, &monitor, &mut runtime, &node)?;
    monitor.assert_no_other_has_fired()?;
    the_operator_stops_and_returns_unable_to_list_nodes(scene, &monitor)?;

    // The new leader reports the versions, and none of the turns that had ended before it.
    monitor.wait_for(r#"shimwright_runtime_version_nodes{version="2.0"} == 1"#)?;
    monitor.wait_for("sum(shimwright_runtime_turn_duration_seconds_count) == 0")?;

    let of_paused = format!(r#"{{runtime="{}"}}"#, paused.name);
    let alerts = monitor.query(&format!("last_over_time(ALERTS{of_paused}[1h])"))?;
    assert!(alerts.is_empty(), "{alerts:?}");
    monitor.wait_for(&format!("shimwright_runtime_ready_nodes{of_paused} == 0"))?;
    paused.delete()?;
    monitor.wait_for(&format!("max(shimwright_planning) == 1 unless on () count({of_paused})"))?;

    let mut names = BTreeSet::new();
    for alert in chart.alerts() {
        names.insert(text(&alert["alert"])?.to_owned());
        let description = text(&alert["annotations"]["description"])?;
        let says_enough = description.contains("pod") && description.contains('`');
        assert!(says_enough, "{alert} must say what becomes of pods, and name a command");
    }
    assert_eq!(monitor.cleared(), names, "this test must give each alert a cause");
    Ok(())
}

fn two_rollouts_fill_the_dashboard(
    monitor: &Monitor<'_>,
    chart: &Rendered,
    runtime: &mut Runtime<'_>,
) -> Result {
    let started = Instant::now();
    runtime.spec["version"] = json!("1.0");
    runtime.install()?;
    monitor.wait_for(r#"shimwright_runtime_version_nodes{version="1.0"} == 1"#)?;
    runtime.spec["version"] = json!("2.0");
    runtime.set_program(wrapper(FAILS_IF_BROKEN).as_bytes())?;
    runtime.install()?;
    // A turn's stamp is rounded down to its second, which may add a second to each of the two.
    let longest = started.elapsed().as_secs() + 3;
    let turns = "shimwright_runtime_turn_duration_seconds";
    monitor.wait_for(&format!("sum({turns}_count) == 2 and sum({turns}_sum) <= {longest}"))?;

    for panel in items(&chart.dashboard["panels"]) {
        let title = text(&panel["title"])?;
        assert!(items(&panel["targets"]).next().is_some(), "{title} has no query");
        for target in items(&panel["targets"]) {
            let is_right = |answer: &[Sample]| is_right_answer(title, &runtime.name, answer);
            monitor.wait_until(text(&target["expr"])?, is_right)?;
        }
    }
    Ok(())
}

/// Whether a panel shows a runtime that was installed on one node, and then upgraded to 2.0.
fn is_right_answer(panel: &str, runtime: &str, answer: &[Sample]) -> bool {
    if panel == "Writes each second" {
        return answer.iter().any(|rate| rate.label("result") == "ok" && rate.value() > 0.0);
    }
    let own = Vec::from_iter(answer.iter().filter(|series| series.label("runtime") == runtime));
    let [series] = own[..] else { return false };
    let value = series.value();
    match panel {
        "Ready nodes" => value == 1.0,
        "Nodes by phase" => series.label("phase") == "Installed" && value == 1.0,
        "Stalled" => value == 0.0,
        "Nodes by version" => series.label("version") == "2.0" && value == 1.0,
        "Time that a node takes" => value > 0.0 && value <= 300.0,
        _ => panic!("say here what the panel {panel:?} must show"),
    }
}

/// The node goes on taking pods meanwhile, so the stall is the only alert.
fn an_upgrade_fails_and_is_taken_back(monitor: &Monitor<'_>, runtime: &mut Runtime<'_>) -> Result {
    let working = runtime.spec.clone();
    runtime.spec["version"] = json!("3.0");
    runtime.set_program(wrapper(r#"case "$*" in *create*) exit 1; esac"#).as_bytes())?;
    runtime.apply()?;
    monitor.wait_until_firing(STALLED)?;
    runtime.spec = working;
    runtime.install()?;
    monitor.wait_until_clear(STALLED)
}

/// Returns the new node, once it has been mended.
fn the_only_node_is_replaced_by_one_that_fails<'a>(
    scene: &Scene<'a>,
    monitor: &Monitor<'_>,
    runtime: &Runtime<'_>,
    old: Node<'_>,
) -> Result<Node<'a>> {
    let new = scene.create_node(V1_7, Cgroupfs)?;
    new.set_kubelet("registerWithTaints", json!([{"key": TAINT, "effect": "NoSchedule"}]))?;
    new.write("/root/broken", "")?;
    old.remove()?;
    scene.boot(std::slice::from_ref(&new))?;
    monitor.wait_until_firing(STUCK)?;
    monitor.wait_until_firing(NO_READY_NODE)?;

    new.sh("rm /root/broken")?;
    scene.lab.client(&scene.product.cli, &["retry", runtime.name.as_str()]).run()?;
    runtime.wait_for("Ready", "Proven")?;
    monitor.wait_until_clear(STUCK)?;
    monitor.wait_until_clear(NO_READY_NODE)?;
    Ok(new)
}

fn the_status_may_not_be_written(
    scene: &Scene<'_>,
    monitor: &Monitor<'_>,
    runtime: &mut Runtime<'_>,
    node: &Node<'_>,
) -> Result {
    let rights = revoke(scene, "noderuntimes/status")?;
    runtime.spec["rollout"] = json!({"maxFailures": 2});
    runtime.apply()?;
    // The operator's back-off is not shortened, and outgrows the rule's shortened range. So a Node
    // keeps changing, as in a busy cluster, and each change has the operator try again.
    let started = Instant::now();
    let change_node = || -> Result {
        let labels = json!({"example.com/tick": started.elapsed().as_millis().to_string()});
        let path = format!("/api/v1/nodes/{}", node.name());
        Ok(scene.lab.patch(&path, &json!({"metadata": {"labels": labels}}))?)
    };
    monitor.wait_until_firing_while(WRITES_FAIL, change_node)?;
    scene.lab.patch(OPERATORS_ROLE, &rights)?;
    change_node()?;
    runtime.wait_for("Ready", "Proven")?;
    monitor.wait_until_clear(WRITES_FAIL)
}

/// A watch outlives the right to start it, so only a new leader misses that right.
fn the_operator_stops_and_returns_unable_to_list_nodes(
    scene: &Scene<'_>,
    monitor: &Monitor<'_>,
) -> Result {
    let operator = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/shimwright-operator");
    scene.lab.patch(&operator, &json!({"spec": {"replicas": 0}}))?;
    monitor.wait_until_firing(NO_LEADER)?;
    monitor.assert_no_other_has_fired()?;

    let rights = revoke(scene, "nodes")?;
    scene.lab.patch(&operator, &json!({"spec": {"replicas": 2}}))?;
    monitor.wait_until_clear(NO_LEADER)?;
    monitor.wait_until_firing(NOT_PLANNING)?;
    scene.lab.patch(OPERATORS_ROLE, &rights)?;
    monitor.wait_until_clear(NOT_PLANNING)
}

/// Takes the operator's rights to a resource away, and returns the patch that gives them back.
fn revoke(scene: &Scene<'_>, resource: &str) -> Result<Value> {
    let rules = scene.lab.read(OPERATORS_ROLE)?["rules"].take();
    let (revoked, kept): (Vec<_>, Vec<_>) =
        items(&rules).partition(|rule| rule["resources"] == json!([resource]));
    assert!(!revoked.is_empty(), "the operator has no rule for {resource}");
    scene.lab.patch(OPERATORS_ROLE, &json!({"rules": kept}))?;
    Ok(json!({"rules": rules}))
}
