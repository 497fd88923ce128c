//! Turns the planner's decisions into writes.

use std::collections::BTreeMap;

use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Resource, ResourceExt};
use shimwright_api::{Name, NodeInstallation, NodeInstallationSpec, labels};
use shimwright_node_state::fleet::{self, NodePlan, PresentClass, RuntimePlan};
use shimwright_runtime_class as runtime_class;

use crate::cluster::Cluster;
use crate::objects::RawRuntime;
use crate::write::Write;

/// Writes that are made in order, up to the first that fails. Chains are independent.
pub(crate) type Chain = Vec<Write>;

/// `refusals` holds, by runtime, why the API server last refused one of its RuntimeClasses.
pub(crate) fn writes(
    cluster: &Cluster,
    refusals: &BTreeMap<Name, String>,
    now: &Time,
) -> Vec<Chain> {
    let mut oldest_first: Vec<_> = cluster.runtimes.values().collect();
    oldest_first.sort_by_key(|it| it.creation_timestamp());
    let runtimes: Vec<_> = oldest_first.into_iter().filter_map(RawRuntime::for_planning).collect();

    let mut chains = Vec::new();
    let mut nodes = Vec::new();
    for node in cluster.nodes.values() {
        let mut view = node.for_planning();
        view.installation = cluster.installations.get(view.name);
        match view.installation {
            Some(stale) if !node.owns(stale) => {
                let emptied =
                    NodeInstallation { spec: NodeInstallationSpec::default(), ..stale.clone() };
                chains.push(vec![Write::Installation(emptied)]);
            }
            _ => nodes.push(view),
        }
    }
    let classes: Vec<_> = cluster.classes.values().cloned().collect();
    let present: Vec<_> = classes.iter().map(for_planning).collect();

    let plan = fleet::plan(&runtimes, &nodes, &present);
    chains.extend(plan.nodes.into_iter().map(|node| node_writes(cluster, node)));
    for mut runtime in plan.runtimes {
        let of_classes = class_writes(&runtime, &classes);
        if let Some(refusal) = refusals.get(&runtime.name).filter(|_| !of_classes.is_empty()) {
            runtime.progress.class_refused(refusal.clone());
        }
        let of_object = cluster
            .runtimes
            .get(runtime.name.as_str())
            .and_then(|it| runtime_write(it, &runtime, now));
        chains.extend(of_classes.into_iter().chain(of_object).map(|write| vec![write]));
    }
    chains
}

fn for_planning(class: &RuntimeClass) -> PresentClass<'_> {
    let name = class.metadata.name.as_deref().unwrap_or_default();
    PresentClass::new(name, &class.handler, runtime_class::owner(class))
}

fn node_writes(cluster: &Cluster, plan: NodePlan<'_>) -> Chain {
    let Some(node) = cluster.nodes.get(plan.name) else { return Vec::new() };
    let orders = plan.orders.map(|runtimes| {
        let mut installation = cluster.installations.get(plan.name).cloned().unwrap_or_else(|| {
            let mut new = NodeInstallation::new(plan.name, NodeInstallationSpec::default());
            new.owner_references_mut().extend(node.owner_ref(&()));
            new
        });
        installation.spec.runtimes = runtimes;
        Write::Installation(installation)
    });
    let labels = (!plan.labels.is_empty()).then(|| Write::Labels(node.clone(), plan.labels));
    orders.into_iter().chain(labels).collect()
}

fn class_writes(plan: &RuntimePlan<'_>, present: &[RuntimeClass]) -> Vec<Write> {
    let served = plan.classes.served.iter();
    let retained = present
        .iter()
        .filter(|it| plan.classes.retained.iter().any(|name| *name == it.name_any().as_str()));
    let rendered =
        served.flat_map(|(class, handler)| runtime_class::render(&plan.name, class, handler));
    let wanted: Vec<_> = rendered.chain(retained.cloned()).collect();
    let writes = runtime_class::plan(&plan.name, &wanted, present);
    writes.into_iter().map(|write| Write::Class(plan.name.clone(), write)).collect()
}

fn runtime_write(object: &RawRuntime, plan: &RuntimePlan<'_>, now: &Time) -> Option<Write> {
    let mut next = object.clone();
    match (object.has_finalizer(), object.metadata.deletion_timestamp.is_some()) {
        (false, true) => None,
        (false, false) => {
            next.finalizers_mut().push(labels::FINALIZER.to_owned());
            Some(Write::Finalizers(next))
        }
        (true, _) if plan.released => {
            next.finalizers_mut().retain(|it| it != labels::FINALIZER);
            Some(Write::Finalizers(next))
        }
        (true, _) => {
            next.status =
                Some(plan.progress.status(object.status.as_ref(), object.metadata.generation, now));
            (next.status != object.status).then_some(Write::Status(next))
        }
    }
}
