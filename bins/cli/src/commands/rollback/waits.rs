//! What a rollback will wait for. No I/O.

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use shimwright_api::{Approval, NodeRuntimeSpec, Revision};
use shimwright_node_state::fleet::Runtime;

use crate::commands::history::entries::History;

/// A note for each thing that holds up the way from the `present` spec to the `next`, whose
/// revision is `target`. A spec that this release cannot read gets none.
pub(super) fn waits(
    history: &History,
    target: &Revision,
    present: &Value,
    next: &Value,
    now: Timestamp,
) -> Vec<String> {
    let History { name, status, .. } = history;
    let mut waits = Vec::new();
    let Ok(spec) = NodeRuntimeSpec::deserialize(next) else { return waits };
    if spec.rollout.paused {
        waits.push(format!(
            "the rollout is paused, so no node goes back until you run `shimwright resume {name}`"
        ));
    }
    if let Some(opening) = Runtime::new(name.clone(), Ok(spec.clone())).next_window(now) {
        waits.push(format!(
            "a node that serves another revision waits for the next window, which opens {opening}; to go back now, remove rollout.windows"
        ));
    }
    let is_manual =
        spec.rollout.canary.as_ref().is_some_and(|canary| canary.approval == Approval::Manual);
    let is_approved = status.proven_revision.as_ref() == Some(target)
        || status.approvals.iter().any(|entry| entry.approves(target));
    if is_manual && !is_approved {
        waits.push(format!(
            "that revision has no approval, so it stops after the canaries until you run `shimwright promote {name}`"
        ));
    }
    if spec.rollout.hold_for_pods.is_some() {
        waits.push(
            "a node that serves another revision waits while it has a pod of rollout.holdForPods"
                .to_owned(),
        );
    }
    let present_job =
        NodeRuntimeSpec::deserialize(present).ok().and_then(|spec| spec.jobs.before_first_node);
    if spec.jobs.before_first_node.is_some() && spec.jobs.before_first_node != present_job {
        waits.push("that spec's jobs.beforeFirstNode runs before any node goes back".to_owned());
    }
    waits
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use shimwright_api::RevisionApproval;

    use super::*;
    use crate::commands::history::entries::tests::history;

    /// The notes, at midnight, for going back to the entry at `index`. The first entry has no
    /// approval, the second has one, and the third is the last proven.
    fn notes(rollout: Value, index: usize) -> Vec<String> {
        let entries = [("1", "Proven"), ("2", "Proven"), ("3", "Proven"), ("4", "Unfinished")];
        let mut history = history(&entries, 3);
        let mut approval =
            RevisionApproval::pending(history.status.history[1].revision.clone(), None);
        approval.approved = true;
        history.status.approvals.push(approval);
        let spec = json!({"classes": [{"name": "a", "existing": {}}], "rollout": rollout});
        let target = &history.status.history[index].revision;
        waits(&history, target, &spec, &spec, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn a_pause_and_a_hold_are_named_and_a_plain_spec_waits_for_nothing() {
        let named = notes(json!({"paused": true, "holdForPods": {"matchLabels": {"a": "b"}}}), 2);
        assert!(named[0].contains("resume crun") && named[1].contains("holdForPods"), "{named:?}");
        assert!(notes(json!({}), 0).is_empty());
    }

    #[test]
    fn windows_are_named_only_while_they_are_closed() {
        let from = |start: &str| notes(json!({"windows": [{"start": start, "end": "06:00"}]}), 2);
        assert!(from("02:00")[0].contains("opens Thu 1970-01-01 02:00 UTC"));
        assert!(from("22:00").is_empty());
    }

    #[test]
    fn only_a_revision_that_is_neither_approved_nor_the_last_proven_waits_for_promote() {
        let canary = json!({"nodeSelector": {"matchLabels": {"ring": "0"}}, "approval": "Manual"});
        let needs_promote = |index| {
            notes(json!({"canary": canary}), index).iter().any(|note| note.contains("promote crun"))
        };
        assert_eq!([0, 1, 2].map(needs_promote), [true, false, false]);
    }
}
