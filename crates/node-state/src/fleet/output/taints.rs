//! Our own taint on a Node, which steers new pods away.

use k8s_openapi::api::core::v1::Taint;
use shimwright_api::{Assignment, State, TaintEffect, labels};

use crate::fleet::input::evictions::Evictions;
use crate::fleet::input::pods::{Loss, is_class};
use crate::fleet::output::classes::ClassesByRuntime;
use crate::fleet::output::node_labels::LabelPlan;
use crate::fleet::state::clearance::{Clearance, is_closed, withheld_classes};
use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::slot::Slot;

/// All the taints that the node is to have, if they differ from those that it has.
pub(crate) fn next(view: &NodeView<'_, '_>, steering: Option<TaintEffect>) -> Option<Vec<Taint>> {
    let effect = steering.map(|effect| effect.to_string());
    let stays =
        |taint: &&Taint| taint.key != labels::UNAVAILABLE || effect.as_ref() == Some(&taint.effect);
    let mut taints: Vec<_> = view.node.taints.iter().filter(stays).cloned().collect();
    if let Some(effect) = effect
        && taints.iter().all(|taint| taint.key != labels::UNAVAILABLE)
    {
        taints.push(Taint { key: labels::UNAVAILABLE.to_owned(), effect, ..Taint::default() });
    }
    (taints != view.node.taints).then_some(taints)
}

/// The effect of the taint that keeps new pods off a node which they can select, and which cannot
/// serve them. `None` if the node needs no taint.
///
/// A class that is going everywhere needs none of this, since its RuntimeClass is closed.
/// `closes_for_turn` says whether a turn that needs a closed node has room to start.
pub(crate) fn steering(
    view: &NodeView<'_, '_>,
    classes: &ClassesByRuntime<'_>,
    label_plan: &LabelPlan,
    evictions: Option<&Evictions>,
    closes_for_turn: bool,
) -> Option<TaintEffect> {
    let node = view.node;
    let open = || classes.values().flat_map(|classes| &classes.served).map(|served| served.class);
    // Evictions need NoSchedule. PreferNoSchedule would let each evicted pod's replacement come
    // back, and be evicted too.
    if let Some(evictions) = evictions
        && !node.unschedulable
        && open()
            .flat_map(|class| class.names())
            .any(|name| evictions.takes(Some(name.as_str()), false))
    {
        return Some(TaintEffect::NoSchedule);
    }
    if closes_for_turn || view.any(is_in_closed_turn) {
        return Some(TaintEffect::NoSchedule);
    }
    let misleads = label_plan.kept.iter().any(|(key, loss)| {
        if is_class(key) {
            open().any(|class| labels::class(&class.name) == *key)
        } else {
            *loss == Loss::Temporary
        }
    });
    let waits_for_pods = view.any(|state| {
        let mut served = classes[&state.runtime.name].served.iter();
        state.is_blocked_by_pods()
            && served.any(|served| !state.runtime.serves(node, &served.handler))
    });
    let is_unsure = label_plan.is_undecided
        || view.any(|state| state.is_being_reproven || state.clearance == Clearance::PodsUnknown);
    let is_steering = node.taints.iter().any(|taint| taint.key == labels::UNAVAILABLE);
    (misleads || waits_for_pods || is_unsure && is_steering)
        .then_some(TaintEffect::PreferNoSchedule)
}

/// Whether the node is in a turn that a new pod must not meet: one that changes a binary or a service
/// that the runtime's pods cannot do without, that brings a default snapshotter, or that replaces
/// containerd. The node stays closed until the proof or the undo is over, however late that is.
fn is_in_closed_turn(state: &RuntimeOnNode<'_>) -> bool {
    let RuntimeOnNode { runtime, node, .. } = *state;
    if !is_closed(node) {
        return matches!(state.turn.slot, Slot::Offered | Slot::Working)
            && (brings_default_snapshotter(state)
                || replaces_containerd(state) && !keeps_its_containerd(state));
    }
    // A closed node's version is not looked at, since the switch may have changed it already.
    state.is_unavailable()
        && (withheld_classes(runtime, node).next().is_some()
            || brings_default_snapshotter(state)
            || replaces_containerd(state))
}

/// Whether new pods would start on a snapshotter that is not proven yet, and that an undo would stop.
/// No label keeps them off.
fn brings_default_snapshotter(state: &RuntimeOnNode<'_>) -> bool {
    state.assignment.is_some_and(|assignment| {
        assignment.state == State::Present
            && assignment.payload.serves_default_snapshotter()
            && is_unproven(state, assignment)
    })
}

/// Whether the turn may switch the node to a supplied containerd, or back. Its undo must reload systemd,
/// which could take the GPU from a pod that had started meanwhile.
fn replaces_containerd(state: &RuntimeOnNode<'_>) -> bool {
    state.assignment.is_some_and(|assignment| {
        assignment.payload.replace_containerd.is_some()
            && (assignment.state == State::Absent || is_unproven(state, assignment))
    })
}

/// Whether the node is known to need no supplied containerd. That can be told only before the runtime's
/// first install: from then on, the version that the Node shows may be the supplied one.
fn keeps_its_containerd(state: &RuntimeOnNode<'_>) -> bool {
    let RuntimeOnNode { runtime, node, .. } = *state;
    let (Some(assignment), Some(version)) = (state.assignment, node.containerd_version()) else {
        return false;
    };
    // A reboot empties `proven` for a while, and leaves `proof`.
    let is_first_install =
        runtime.report(node).is_none_or(|report| report.proven.is_none() && report.proof.is_none());
    assignment.state == State::Present
        && is_first_install
        && assignment.payload.requires.admits_containerd(version.0)
}

/// Whether the assignment's revision has yet to be proven on the node. A node that has just joined
/// stays open, since it gets a proven revision, and an autoscaler would add another node in place of a
/// tainted one.
fn is_unproven(state: &RuntimeOnNode<'_>, assignment: &Assignment) -> bool {
    let RuntimeOnNode { runtime, node, .. } = *state;
    match runtime.report(node).and_then(|report| report.proven.as_ref()) {
        Some(proven) => !proven.is_in_force(&assignment.revision),
        None => {
            let is_last_proven =
                runtime.proven.is_some_and(|last| last.hashed.revision == assignment.revision);
            !(is_last_proven && runtime.predates(node))
        }
    }
}
