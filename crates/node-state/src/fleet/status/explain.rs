//! Says why a node is in its phase.

use shimwright_api::{Explanation, Phase, RuntimeReport, Unreadable};

use crate::fleet::state::clearance::{Clearance, GoingClasses};
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::slot::{Repair, Response, Slot};
use crate::fleet::status::reason::ConditionReason;

const SILENCE: &str = "it went silent in its turn, and the change may be the cause; its pods may be down, and it counts as failed until it is back or its Node is deleted; check the machine";
/// The most pods that the message about a drain names.
const DRAINING_PODS: usize = 10;

/// Why the operator cannot act on one node.
#[derive(Debug, Clone)]
pub(crate) struct Obstacle {
    /// The reason of the runtime's conditions.
    pub(crate) reason: ConditionReason,
    pub(crate) message: String,
}

/// What keeps the operator from reading or writing the node, if that holds this runtime up.
pub(crate) fn obstacle_on(state: &RuntimeOnNode<'_>) -> Option<Obstacle> {
    let node = state.node;
    let is_done = matches!(state.phase, Phase::Installed | Phase::Ineligible);
    let unreadable = state.unreadable.or(if is_done { None } else { node.unreadable.first() });
    if let Some(Unreadable { cause, .. }) = unreadable {
        let message = format!(
            "its NodeInstallation cannot be read, so the node is left as it is ({cause}); \
             upgrade Shimwright, or delete that NodeInstallation to have it written anew"
        );
        return Some(Obstacle { reason: ConditionReason::NodeUnreadable, message });
    }
    let message = match (state.refusal, node.refusal(None)) {
        (Some(refusal), _) => format!(
            "it stays as it is until the API server allows the write of its NodeInstallation: {}",
            refusal.message
        ),
        (None, Some(refusal)) => format!(
            "its labels and taints stay as they are until the API server allows the patch of its Node: {}",
            refusal.message
        ),
        (None, None) => return None,
    };
    Some(Obstacle { reason: ConditionReason::WriteRefused, message })
}

/// Why the node is in its phase, if the reason is the node's own and not the rollout's.
pub(crate) fn explain(state: &RuntimeOnNode<'_>) -> Option<Explanation> {
    let RuntimeOnNode { runtime, node, .. } = *state;
    if state.turn.slot == Slot::Ineligible {
        return node.why_unfit().map(Explanation::from);
    }
    if state.is_silent() {
        return Some(SILENCE.into());
    }
    if let Some(obstacle) = obstacle_on(state) {
        return Some(obstacle.message.into());
    }
    if state.turn.repair == Repair::Overdue {
        return Some(
            "its repair has not finished within rollout.timeout, so the runtime's pods may not start there; see its installer's log"
                .into(),
        );
    }
    if matches!(state.phase, Phase::WaitingToInstall | Phase::WaitingToUninstall)
        && let Some(why) = node.why_busy()
    {
        return Some(why.into());
    }
    if state.clearance == Clearance::PodsInTheWay && node.ready && !has_failed(state) {
        return Some(GoingClasses::on(runtime, node).describe_pods(node).into());
    }
    state
        .build
        .and_then(|build| build.explain())
        .map(Explanation::from)
        .or_else(|| explain_turn(state))
}

fn explain_turn(state: &RuntimeOnNode<'_>) -> Option<Explanation> {
    let node = state.node;
    let reported = state.answer.filter(|answer| !state.is_outdated && answer.phase == state.phase);
    let late = if state.deadline.is_none() { " for longer than rollout.timeout" } else { "" };
    let has_started = Response::of(state.answer) == Response::Started;
    let why = match (state.turn.slot, reported.and_then(RuntimeReport::explanation)) {
        (_, told) if state.phase == Phase::Installed => return told,
        (Slot::Fetching | Slot::Fetched, None) if state.answer.is_some() => {
            return Some(format!("downloading{late}").into());
        }
        (Slot::Draining, _) => {
            let pods = node.evicting.map_or(&[][..], |progress| &progress.left);
            let named: String =
                pods.iter().take(DRAINING_PODS).map(|pod| format!("; {pod}")).collect();
            return Some(format!("draining{late}{named}").into());
        }
        (Slot::Overdue(_), _) | (Slot::Fetching, None) if has_failed(state) => {
            "its installer has not finished within rollout.timeout, and may still do so; see its log, and run `shimwright doctor` in case its pod is not running"
        }
        (_, Some(told)) if node.ready || has_failed(state) => return Some(told),
        _ if !node.ready => "the node is not Ready, and is skipped until it is back",
        _ if node.has_old_installer() => {
            "its installer is older than the operator; waiting for the DaemonSet to replace it"
        }
        _ if state.needs_turn() || has_started && !node.has_rebooted() => return None,
        (slot, _) if slot.is_idle() => "it has rebooted, and is to be proven again",
        _ => "waiting for its installer pod to report; if that lasts, run `shimwright doctor`",
    };
    Some(why.into())
}

pub(crate) fn has_failed(state: &RuntimeOnNode<'_>) -> bool {
    matches!(state.phase, Phase::FailedToInstall | Phase::FailedToUninstall)
}
