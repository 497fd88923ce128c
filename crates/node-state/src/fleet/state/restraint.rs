//! Whether `rollout.windows` or `rollout.holdForPods` keeps a node from starting a change.
//!
//! Each runtime is judged by its own spec, and has its own assignment. So a runtime that must wait
//! gets no part in a turn that another runtime has on the node.

use std::collections::BTreeSet;

use shimwright_api::State;

use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::slot::Slot;

/// Why a change may not start now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Restraint {
    OutsideWindow,
    HeldForPods,
    /// The pods that `holdForPods` selects have not been listed. Nothing starts, and no turn is
    /// taken back, since this happens at each change of leader.
    PodsUnknown,
}

/// Why the node may not be given a turn for what the spec now asks.
pub(crate) fn on_next_turn(state: &RuntimeOnNode<'_>) -> Option<Restraint> {
    let restraint = on_node(state)?;
    if has_target_already(state) { None } else { Some(restraint) }
}

/// Why the assignment that the node has may not begin its change, nor evict a pod for it.
pub(crate) fn on_assignment(state: &RuntimeOnNode<'_>) -> Option<Restraint> {
    let restraint = on_node(state)?;
    let is_exempt = is_joining(state) || !state.is_outdated && has_target_already(state);
    if is_exempt { None } else { Some(restraint) }
}

fn on_node(state: &RuntimeOnNode<'_>) -> Option<Restraint> {
    let runtime = state.runtime;
    if precedes_first_proof(state) {
        None
    } else if runtime.window.is_closed() {
        Some(Restraint::OutsideWindow)
    } else if !runtime.holds_for_pods() {
        None
    } else if runtime.holding_pods.is_none() {
        Some(Restraint::PodsUnknown)
    } else {
        holding_pods(state).map(|_| Restraint::HeldForPods)
    }
}

/// Whether the node joined after the NodeRuntime was created, and no revision has been proven that it
/// could be given as a new node. So it is with the first node of a pool that grows from zero, which
/// pods are waiting for.
fn precedes_first_proof(state: &RuntimeOnNode<'_>) -> bool {
    let RuntimeOnNode { runtime, node, .. } = *state;
    runtime.proven.is_none()
        && runtime.created.is_some_and(|created| created < node.created)
        && state.is_wanted
        && !has_served(state)
}

fn has_served(state: &RuntimeOnNode<'_>) -> bool {
    let RuntimeOnNode { runtime, node, .. } = *state;
    runtime.report(node).is_some_and(|report| report.proven.is_some() || report.proof.is_some())
        || runtime.own_classes.iter().any(|class| node.label(&class.label).is_some())
}

/// The node's pods that `holdForPods` selects, if it is known to have any.
pub(crate) fn holding_pods<'p>(state: &RuntimeOnNode<'p>) -> Option<&'p BTreeSet<String>> {
    if state.runtime.holds_for_pods() {
        state.runtime.holding_pods?.on(state.node.name)
    } else {
        None
    }
}

/// Whether pods keep the node from the turn that it needs, whatever the time.
pub(crate) fn is_held_for_pods(state: &RuntimeOnNode<'_>) -> bool {
    holding_pods(state).is_some()
        && state.needs_turn()
        && !state.is_in_flight()
        && !state.turn.is_under_way
        && !has_target_already(state)
        && !precedes_first_proof(state)
}

/// Whether what happens next on the node depends on the pods that `holdForPods` selects.
pub(crate) fn depends_on_holding_pods(state: &RuntimeOnNode<'_>) -> bool {
    state.needs_turn() || !state.turn.slot.is_idle() || state.reports_pods()
}

/// Whether the node is a new one that has yet to install the last proven revision.
pub(crate) fn is_joining(state: &RuntimeOnNode<'_>) -> bool {
    let RuntimeOnNode { runtime, node, .. } = *state;
    if !(state.is_wanted && runtime.predates(node)) {
        return false;
    }
    let Some(assignment) = state.assignment else { return true };
    let is_last_proven =
        runtime.proven.is_some_and(|proven| proven.hashed.revision == assignment.revision);
    assignment.state == State::Present && is_last_proven && !has_served(state)
}

/// Whether a joining node needs one more turn, as after a failed download.
pub(crate) fn needs_another_turn_to_join(state: &RuntimeOnNode<'_>) -> bool {
    matches!(state.turn.slot, Slot::Queued | Slot::Parked)
        && !state.is_clearing()
        && is_joining(state)
}

/// Whether the node serves just what the spec asks for, so that a turn would only prove it again.
/// That is so after a rollback, on a node whose change was undone or never began.
fn has_target_already(state: &RuntimeOnNode<'_>) -> bool {
    let RuntimeOnNode { runtime, node, .. } = *state;
    let proven = runtime.report(node).and_then(|report| report.proven.as_ref());
    let (Some(target), Some(proven)) = (runtime.target, proven) else { return false };
    let handlers = target.payload.handlers.iter().map(|handler| &handler.name);
    let selected = handlers.filter(|name| runtime.selects_handler(node, name.as_str()));
    state.is_wanted
        && !state.turn.is_under_way
        && proven.is_in_force(&target.revision)
        && selected.eq(&proven.handlers)
}
