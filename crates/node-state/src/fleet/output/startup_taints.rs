//! The taints that new nodes come with: when each is lifted, and which nodes are stuck behind one.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::jiff::Timestamp;
use shimwright_api::{Phase, PhaseSummary, StartupTaintPolicy};

use crate::fleet::input::node::Node;
use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::runtime_view::RuntimeView;

/// The taints that the node is left with, if one is to be lifted now. A taint waits for every
/// runtime that lists it.
pub(crate) fn lifted(view: &NodeView<'_, '_>, now: Timestamp) -> Option<Vec<Taint>> {
    let node = view.node;
    if node.refused_lift.is_some_and(|refusal| now < refusal.retry_at) {
        return None;
    }
    let mut done = BTreeSet::new();
    let mut awaited = BTreeSet::new();
    for state in view.runtimes.iter().filter(|state| state.is_wanted) {
        let runtime = state.runtime;
        for key in keys_on(runtime, node) {
            let is_done = runtime.is_ready_on(node) || gives_up(runtime) && cannot_have_it(state);
            if is_done {
                done.insert(key)
            } else {
                awaited.insert(key)
            };
        }
    }
    let lifted = Vec::from_iter(done.difference(&awaited).copied());
    let stays = |taint: &&Taint| !lifted.contains(&taint.key.as_str());
    (!lifted.is_empty()).then(|| node.taints.iter().filter(stays).cloned().collect())
}

/// Names the nodes that will not get rid of one of the runtime's taints by themselves.
pub(crate) fn describe_stuck(fleet: &RuntimeOnFleet<'_, '_>, is_halted: bool) -> Option<String> {
    let runtime = fleet.runtime;
    let mut stuck = Vec::new();
    for state in fleet.nodes.iter().filter(|state| state.is_wanted) {
        let node = state.node;
        let Some(key) = keys_on(runtime, node).next() else { continue };
        let is_kept = cannot_have_it(state) && !gives_up(runtime) && !runtime.is_ready_on(node);
        let waits_in_vain = is_halted && state.assignment.is_none();
        if is_kept || waits_in_vain || node.refused_lift.is_some() {
            stuck.push((node, state, key));
        }
    }
    let (node, state, key) = stuck.first()?;
    let why = match node.refused_lift {
        Some(refusal) => format!(
            "the API server does not let it be lifted, as when the cloud owns a pool's taints: {}",
            refusal.message
        ),
        None if !cannot_have_it(state) => {
            "the rollout has stopped at maxFailures; mend that failure first".to_owned()
        }
        None => format!(
            "it is {}; take it out of the pool, or set scheduling.startupTaintPolicy: Lift",
            state.phase
        ),
    };
    let others = Vec::from_iter(
        stuck.iter().skip(1).take(PhaseSummary::MAX_NODES).map(|(node, ..)| node.name),
    );
    let more = match stuck.len() - 1 {
        0 => String::new(),
        count => format!(". {count} more keep theirs: {}", others.join(", ")),
    };
    Some(format!(
        "{} keeps the startup taint {key}, and so takes no ordinary pod, since {why}{more}",
        node.name
    ))
}

/// The runtime's startup taints that the node has.
fn keys_on<'a>(
    runtime: &RuntimeView<'a>,
    node: &Node<'a>,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let keys = runtime.spec.map_or(&[][..], |spec| &spec.scheduling.startup_taints).iter();
    let taints = node.taints;
    keys.map(|key| key.as_str()).filter(move |key| taints.iter().any(|taint| taint.key == *key))
}

fn cannot_have_it(state: &RuntimeOnNode<'_>) -> bool {
    matches!(state.phase, Phase::Ineligible | Phase::FailedToInstall)
}

fn gives_up(runtime: &RuntimeView<'_>) -> bool {
    runtime
        .spec
        .is_some_and(|spec| spec.scheduling.startup_taint_policy == StartupTaintPolicy::Lift)
}
