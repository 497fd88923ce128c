//! The Ready condition of a rollout that waits for a window, for an approval or for pods.

use shimwright_api::{Message, Phase, labels};

use crate::fleet::schedule::steering::SteeringWait;
use crate::fleet::state::canary::Gate;
use crate::fleet::state::restraint::{self, Restraint};
use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::runtime_view::RuntimeView;
use crate::fleet::status::explain::{explain, has_failed, obstacle_on};
use crate::fleet::status::readiness::{Readiness, StatusInputs, Summary};
use crate::fleet::status::reason::ConditionReason;

/// The most pods that a message names for one node, and the most such nodes.
const NAMED: usize = 3;

/// Judges the inputs, and replaces a readiness that says that the rollout is under way or over, if
/// it really waits. Worse news stands, and so does a pause.
pub(crate) fn judge(inputs: &StatusInputs<'_>, fleet: &RuntimeOnFleet<'_, '_>) -> Readiness {
    let judged = inputs.judge();
    if !matches!(judged.summary, Summary::Reconciling | Summary::Ready) {
        return judged;
    }
    let waiting = match fleet.gate {
        Gate::Failed => failed_canary(inputs, fleet),
        Gate::AwaitsApproval | Gate::NoCanary => awaiting_approval(inputs, fleet),
        Gate::Open | Gate::Trying | Gate::Opening => restrained(inputs, fleet),
    };
    waiting.unwrap_or(judged)
}

/// Names the pods that keep a node from its turn, if any do.
pub(crate) fn describe_hold(state: &RuntimeOnNode<'_>) -> Option<String> {
    if !(is_waiting(state) && restraint::is_held_for_pods(state)) {
        return None;
    }
    Some(format!("rollout.holdForPods holds it for {}", name_holding_pods(state)?))
}

/// One failed canary stops the other nodes, whatever `maxFailures` says.
fn failed_canary(inputs: &StatusInputs<'_>, fleet: &RuntimeOnFleet<'_, '_>) -> Option<Readiness> {
    let mut canaries = fleet.nodes.iter().filter(|state| fleet.runtime.is_canary(state.node));
    let failed = canaries.find(|state| has_failed(state))?;
    if fleet.nodes.iter().any(|state| is_moving(state, fleet.gate)) {
        return None;
    }
    Some(Readiness {
        summary: Summary::Stalled,
        reason: ConditionReason::FailedToInstall,
        headline: format!(
            "failed to install on a canary, so the other nodes stay as they are, with {} taking \
             pods (see `shimwright logs {}`)",
            inputs.counts.ready, fleet.runtime.name
        ),
        detail: describe_failure(failed),
    })
}

fn describe_failure(state: &RuntimeOnNode<'_>) -> Option<Message> {
    Some(Message::clipped(format!("{}: {}", state.node.name, explain(state)?)))
}

/// This holds even while nodes join or are repaired, since `shimwright promote` goes by it.
fn awaiting_approval(
    inputs: &StatusInputs<'_>,
    fleet: &RuntimeOnFleet<'_, '_>,
) -> Option<Readiness> {
    let runtime = fleet.runtime;
    let revision = &runtime.target?.revision;
    let state = if fleet.gate != Gate::NoCanary {
        format!("{}; revision {revision} awaits approval; to go on,", progress(inputs))
    } else {
        let has_canaries =
            fleet.nodes.iter().any(|state| state.is_wanted && runtime.is_canary(state.node));
        let cause = if has_canaries {
            "each node of rollout.canary is ineligible, is not Ready or cannot be written to"
        } else {
            "rollout.canary.nodeSelector matches none of the runtime's nodes"
        };
        format!(
            "no canary has tried revision {revision}, since {cause}; correct that or, to go on \
             without a canary,"
        )
    };
    let mut headline = format!(
        "{state} run `shimwright promote {}`, or set the annotation `{}: \"{revision}\"`",
        runtime.name,
        labels::PROMOTE
    );
    if let Some(version) = runtime.spec.and_then(|spec| spec.version.as_ref()) {
        headline += &if runtime.approvals.is_version_reused {
            format!(
                " (\"{version}\" approves nothing, since another revision has had that version)"
            )
        } else {
            format!(" (or \"{version}\")")
        };
    }
    if let Some(opening) = describe_opening(runtime) {
        headline += &format!("; {opening}");
    }
    Some(Readiness {
        summary: Summary::Idle,
        reason: ConditionReason::AwaitingApproval,
        headline,
        detail: None,
    })
}

/// The readiness of a rollout in which nothing moves, because of its windows or of pods.
fn restrained(inputs: &StatusInputs<'_>, fleet: &RuntimeOnFleet<'_, '_>) -> Option<Readiness> {
    let waits_for = |state: &RuntimeOnNode<'_>, restraint| {
        is_waiting(state)
            && SteeringWait::of(state, fleet.gate) == Some(SteeringWait::Restraint(restraint))
    };
    let any_waits_for = |restraint| fleet.nodes.iter().any(|state| waits_for(state, restraint));
    let (reason, why) = if any_waits_for(Restraint::OutsideWindow) {
        (ConditionReason::OutsideWindow, describe_opening(fleet.runtime)?)
    } else if any_waits_for(Restraint::HeldForPods) && fleet.gate != Gate::Opening {
        let held = fleet.nodes.iter().filter(|state| waits_for(state, Restraint::HeldForPods));
        let pods = held.filter_map(|state| {
            Some(format!("{} on {}", name_holding_pods(state)?, state.node.name))
        });
        let pods = Vec::from_iter(pods);
        let mut why = format!(
            "waiting for pods that rollout.holdForPods selects to end: {}",
            pods[..pods.len().min(NAMED)].join("; ")
        );
        if pods.len() > NAMED {
            why += &format!("; and others, on {} nodes in all", pods.len());
        }
        (ConditionReason::HeldForPods, why)
    } else {
        return None;
    };
    if fleet.nodes.iter().any(|state| is_moving(state, fleet.gate)) {
        return None;
    }
    let failed = fleet.nodes.iter().find(|state| has_failed(state));
    Some(Readiness {
        summary: Summary::Idle,
        reason,
        headline: format!("{}; {why}", progress(inputs)),
        detail: failed.and_then(|state| describe_failure(state)),
    })
}

/// Whether the node has a change ahead of it, and no turn. A new node's first install is left out.
fn is_waiting(state: &RuntimeOnNode<'_>) -> bool {
    matches!(state.phase, Phase::WaitingToInstall | Phase::WaitingToUninstall)
        && state.node.ready
        && (state.needs_turn() || state.reports_pods())
        && !state.is_in_flight()
        && !restraint::needs_another_turn_to_join(state)
}

/// Whether the rollout goes on at this node with no window, approval or pod to wait for. New nodes
/// and repairs do not count, or the reason would change with each of them.
fn is_moving(state: &RuntimeOnNode<'_>, gate: Gate) -> bool {
    let has_turn = state.is_in_flight() || state.turn.is_under_way && !state.is_silent();
    if has_turn {
        return !restraint::is_joining(state);
    }
    (is_waiting(state) || state.awaits_build())
        && obstacle_on(state).is_none()
        && SteeringWait::of(state, gate).is_none()
}

fn progress(inputs: &StatusInputs<'_>) -> String {
    match inputs.leaving() {
        0 => inputs.progress(),
        leaving => format!("{}, and {leaving} to uninstall from", inputs.progress()),
    }
}

/// Names a moment and not a wait, so that the status stays the same until then.
fn describe_opening(runtime: &RuntimeView<'_>) -> Option<String> {
    Some(format!("the next window opens {}", runtime.window.next_opening()?))
}

fn name_holding_pods(state: &RuntimeOnNode<'_>) -> Option<String> {
    let pods = restraint::holding_pods(state)?;
    let named = Vec::from_iter(pods.iter().take(NAMED).map(String::as_str)).join(", ");
    Some(match pods.len().saturating_sub(NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    })
}
