//! Our own taint on a Node, which steers new pods away.

use k8s_openapi::api::core::v1::Taint;
use shimwright_api::{TaintEffect, labels};

use super::clearance::Clearance;
use super::node_labels::{LabelPlan, Loss, is_class};
use super::subject::Subject;
use super::{Classes, Evictions, Row};

/// All the taints that the node is to have, if they differ from those that it has.
pub(super) fn next(row: &Row<'_, '_>, steering: Option<TaintEffect>) -> Option<Vec<Taint>> {
    let effect = steering.map(|effect| effect.to_string());
    let stays =
        |taint: &&Taint| taint.key != labels::UNAVAILABLE || effect.as_ref() == Some(&taint.effect);
    let mut taints: Vec<_> = row.node.taints.iter().filter(stays).cloned().collect();
    if let Some(effect) = effect
        && taints.iter().all(|taint| taint.key != labels::UNAVAILABLE)
    {
        taints.push(Taint { key: labels::UNAVAILABLE.to_owned(), effect, ..Taint::default() });
    }
    (taints != row.node.taints).then_some(taints)
}

/// How to keep new pods off a node that cannot serve them, and that they can still select.
///
/// A class that is going everywhere needs none of this, since its RuntimeClass is closed.
pub(super) fn steering(
    row: &Row<'_, '_>,
    subjects: &[Subject<'_>],
    classes: &[Classes<'_>],
    label_plan: &LabelPlan,
    evictions: Option<&Evictions>,
) -> Option<TaintEffect> {
    let node = row.node;
    let open = || classes.iter().flat_map(|classes| &classes.served).map(|(class, _)| class);
    // A mere preference would let each evicted pod's successor come back, and be evicted in turn.
    if let Some(evictions) = evictions
        && !node.unschedulable
        && open()
            .flat_map(|class| class.names())
            .any(|name| evictions.takes(Some(name.as_str()), false))
    {
        return Some(TaintEffect::NoSchedule);
    }
    let misleads = label_plan.kept.iter().any(|(key, loss)| {
        if is_class(key) {
            open().any(|class| labels::class(&class.name) == *key)
        } else {
            *loss == Loss::Temporary
        }
    });
    let waits_for_pods = row.each().any(|(index, standing)| {
        let mut served = classes[index].served.iter();
        standing.is_blocked_by_pods()
            && served.any(|(_, handler)| !subjects[index].serves(node, handler))
    });
    let is_unsure = label_plan.is_undecided
        || row.each().any(|(_, standing)| {
            standing.is_being_reproven || standing.clearance == Clearance::PodsUnknown
        });
    let is_steering = node.taints.iter().any(|taint| taint.key == labels::UNAVAILABLE);
    (misleads || waits_for_pods || is_unsure && is_steering)
        .then_some(TaintEffect::PreferNoSchedule)
}
