//! Managed platforms, startup taints and autoscalers.

use k8s_openapi::api::core::v1::Taint;
use serde_json::json;
use shimwright_api::{Phase, Reason, labels};

use crate::cluster::{Cluster, Machine};

const STARTUP: &str = "example.com/startup";
const KARPENTER: &str = "karpenter.sh/do-not-disrupt";

fn with_a_new_tainted_node(policy: &str) -> Cluster {
    let scheduling = json!({"startupTaints": [STARTUP], "startupTaintPolicy": policy});
    let mut cluster = Cluster::installed(&["a"], json!({"scheduling": scheduling}));
    let taint =
        Taint { key: STARTUP.to_owned(), effect: "NoSchedule".to_owned(), ..Taint::default() };
    cluster.add("b", &[]).taints.push(taint);
    cluster.settle();
    cluster
}

fn end_turn_as(cluster: &mut Cluster, phase: Phase, reason: Reason) {
    cluster.node("b").finish();
    let report = cluster.node("b").report();
    report.phase = phase;
    report.reason = Some(reason);
    report.proven = None;
    cluster.settle();
}

fn stuck(cluster: &Cluster) -> Option<&str> {
    let condition =
        cluster.status.conditions.iter().find(|condition| condition.type_ == "NodesStuck");
    condition.map(|condition| condition.message.as_str())
}

#[test]
fn a_node_that_can_run_no_installer_is_ineligible_and_never_the_canary() {
    for ((key, value), words) in [
        (("eks.amazonaws.com/compute-type", "fargate"), "Fargate"),
        (("type", "virtual-kubelet"), "virtual kubelet"),
        (("kubernetes.io/arch", "arm64"), "image is only for amd64"),
    ] {
        let mut cluster = Cluster::installed(&["b", "c"], json!({}));
        // The node has had its assignment for a while, and no installer has come.
        cluster.add("a", &[]);
        cluster.settle();
        assert_eq!(cluster.turns(), "a");
        cluster.node("a").labels.insert(key.to_owned(), value.to_owned());
        cluster.upgrade("2");
        assert_eq!(cluster.turns(), "b");
        cluster.roll_out();
        let (reason, message) = cluster.readiness();
        assert!(
            reason == "Proven" && message.contains("1 ineligible") && message.contains(words),
            "{message}"
        );
        assert_eq!(
            cluster.those(|node| node.installation.is_some() || node.has(labels::INSTALLER)),
            "bc"
        );
    }
}

#[test]
fn a_taint_that_the_cloud_does_not_let_go_holds_up_neither_the_label_nor_an_upgrade() {
    let mut cluster = with_a_new_tainted_node("Keep");
    cluster.node("b").refuses_lifts = true;
    cluster.roll_out();
    cluster.upgrade("2");
    cluster.roll_out();
    assert_eq!((cluster.labelled().as_str(), cluster.readiness().1), ("ab", "proven on 2 nodes"));
    assert!(stuck(&cluster).unwrap().ends_with("the pool's taints are managed"));
}

#[test]
fn an_ineligible_node_keeps_its_taint_and_is_named_unless_the_policy_lifts_it() {
    let mut cluster = with_a_new_tainted_node("Keep");
    assert_eq!(stuck(&cluster), None);
    end_turn_as(&mut cluster, Phase::Ineligible, Reason::RequirementUnmet);
    assert!(stuck(&cluster).unwrap().starts_with("b keeps the startup taint example.com/startup"));
    assert_eq!(cluster.node("b").taints.len(), 1);

    let mut cluster = with_a_new_tainted_node("Lift");
    assert_eq!(cluster.node("b").taints.len(), 1);
    end_turn_as(&mut cluster, Phase::Ineligible, Reason::RequirementUnmet);
    assert_eq!((stuck(&cluster), cluster.labelled().as_str()), (None, "a"));
    assert!(cluster.node("b").taints.is_empty());
}

#[test]
fn a_node_under_a_rate_limit_waits_and_has_not_failed() {
    let mut cluster = with_a_new_tainted_node("Lift");
    end_turn_as(&mut cluster, Phase::WaitingToInstall, Reason::RateLimited);
    cluster.wait_minutes(60);
    assert_eq!((cluster.readiness().0, cluster.turns().as_str()), ("Installing", ""));
    cluster.node("b").report().wants_turn = true;
    cluster.roll_out();
    assert_eq!(cluster.labelled(), "ab");
}

#[test]
fn autoscalers_are_kept_from_a_node_for_as_long_as_its_turn_may_last() {
    let is_protected =
        |node: &Machine| labels::PROTECTIONS.iter().all(|key| node.annotations.contains_key(*key));
    let mut cluster = Cluster::installed(&["a", "b"], json!({}));
    cluster.node("b").annotations.insert(KARPENTER.to_owned(), "true".to_owned());
    cluster.upgrade("2");
    assert_eq!(cluster.those(is_protected), "a");
    cluster.roll_out();
    assert!(cluster.node("a").annotations.is_empty());
    assert_eq!(Vec::from_iter(cluster.node("b").annotations.keys()), [KARPENTER]);

    // A node that hangs is the autoscaler's to replace.
    cluster.upgrade("3");
    cluster.node("a").start();
    cluster.wait_minutes(60);
    assert_eq!(cluster.those(is_protected), "");
}

#[test]
fn a_pool_at_zero_is_ready_only_where_pods_make_it_grow() {
    for (mode, ready) in [("NodeSelector", "True"), ("ReadyLabel", "False")] {
        let spec =
            json!({"nodeSelector": {"matchLabels": {"name": "a"}}, "scheduling": {"mode": mode}});
        let mut cluster = Cluster::installed(&["a"], spec);
        cluster.nodes.clear();
        cluster.settle();
        assert_eq!(
            (cluster.readiness().0, cluster.status.conditions[0].status.as_str()),
            ("NoNodes", ready)
        );
    }
}
