//! Our own taint on a Node, which steers new pods away.

use k8s_openapi::api::core::v1::Taint;
use shimwright_api::{TaintEffect, labels};

use crate::fleet::input::evictions::Evictions;
use crate::fleet::input::pods::{Loss, is_class};
use crate::fleet::output::classes::ClassesByRuntime;
use crate::fleet::output::node_labels::LabelPlan;
use crate::fleet::state::clearance::{Clearance, GoingClasses, is_closed, withheld_classes};
use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;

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

/// How to keep new pods off a node that cannot serve them, and that they can still select.
///
/// A class that is going everywhere needs none of this, since its RuntimeClass is closed.
pub(crate) fn steering(
    view: &NodeView<'_, '_>,
    classes: &ClassesByRuntime<'_>,
    label_plan: &LabelPlan,
    evictions: Option<&Evictions>,
) -> Option<TaintEffect> {
    let node = view.node;
    let open = || classes.values().flat_map(|classes| &classes.served).map(|served| served.class);
    // A mere preference would let each evicted pod's successor come back, and be evicted in turn.
    if let Some(evictions) = evictions
        && !node.unschedulable
        && open()
            .flat_map(|class| class.names())
            .any(|name| evictions.takes(Some(name.as_str()), false))
    {
        return Some(TaintEffect::NoSchedule);
    }
    if view.any(is_switching_binaries) {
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

/// Whether the node is about to get a binary that cannot share pods with the old one, or is getting
/// it. That takes moments, so no pod is kept off for long.
fn is_switching_binaries(state: &RuntimeOnNode<'_>) -> bool {
    let RuntimeOnNode { runtime, node, .. } = *state;
    if state.is_in_flight() {
        return is_closed(node) && withheld_classes(runtime, node).next().is_some();
    }
    state.is_clearing()
        && state.clearance != Clearance::PodsInTheWay
        && !runtime.is_paused()
        && GoingClasses::on(runtime, node).needs_closed_node()
}
