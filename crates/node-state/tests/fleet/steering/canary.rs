//! `rollout.canary`: the nodes that go first, and the approval that the rest wait for.

use serde_json::json;
use shimwright_api::{Phase, Reason, RevisionApproval};

use super::{
    assert_says, assert_state, canaries, hold, join, reached, release, steered, target, training,
};
use crate::cluster::Cluster;

fn promote(cluster: &mut Cluster, value: &str) {
    cluster.promote = value.parse().ok();
    cluster.settle();
}

fn promote_target(cluster: &mut Cluster) {
    let revision = target(cluster);
    promote(cluster, revision.as_str());
}

#[test]
fn the_canaries_go_first_within_the_budget_whatever_their_zone_or_role() {
    let rollout = json!({"canary": canaries(&["c", "d"], "Automatic"), "topologyKey": "zone"});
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
    let mut cluster = steered(&["a", "b", "c"], json!({"canary": canaries(&["b"], "Manual")}));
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
    let mut cluster = steered(&["a", "b"], json!({"canary": canaries(&["b"], "Manual")}));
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
    let mut cluster = steered(&["a", "b"], json!({"canary": canaries(&["b"], "Manual")}));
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
    let mut cluster = steered(&["a"], json!({"canary": canaries(&["a"], "Manual")}));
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
    let rollout = json!({"canary": canaries(&["a", "b"], "Manual"), "maxFailures": 9});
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
        json!({"canary": canaries(&["a", "b", "c"], "Automatic"), "holdForPods": training()});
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
        let mut cluster = steered(&["a", "b"], json!({"canary": canaries(&["typo"], approval)}));
        cluster.upgrade("1");
        assert_state(&cluster, "", "AwaitingApproval");
        assert_says(&cluster, "matches none of the runtime's nodes");
        promote_target(&mut cluster);
        cluster.roll_out();
        assert_state(&cluster, "", "Proven");
    }
}
