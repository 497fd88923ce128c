//! Turns the planner's decisions into writes.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use shimwright_api::{Name, NodeInstallation, NodeInstallationSpec, NodeRuntimeStatus, labels};
use shimwright_node_state::fleet::{
    self, Evictions, NodePlan, PresentClass, Reservations, RuntimePlan,
};
use shimwright_runtime_class as runtime_class;

use crate::cluster::Cluster;
use crate::objects::RawRuntime;
use crate::observations::Observations;
use crate::revisions::History;
use crate::write::Write;
use crate::{Settings, builds, events};

/// Writes that are made in order, up to the first that fails. Chains are independent.
pub(crate) type Chain = Vec<Write>;

#[derive(Default)]
pub(crate) struct Pass {
    /// These may be sent only once the reservations are stored.
    pub(crate) guarded: Vec<Chain>,
    pub(crate) chains: Vec<Chain>,
    pub(crate) evictions: BTreeMap<String, Evictions>,
    /// The nodes whose pods the next passes need to know.
    pub(crate) pod_watches: BTreeSet<String>,
    pub(crate) statuses: Vec<(Name, NodeRuntimeStatus)>,
    pub(crate) deadline: Option<Timestamp>,
}

/// Decides the next writes, and reserves those that need it. It does no I/O.
pub(crate) fn pass(
    settings: &Settings,
    cluster: &Cluster,
    reservations: &mut Reservations,
    observations: &Observations,
    now: Timestamp,
) -> Pass {
    let runtimes = cluster.runtimes_for_planning();

    let mut pass = Pass::default();
    let mut nodes = Vec::new();
    for node in cluster.nodes.values() {
        let mut view = node.for_planning();
        view.installation = cluster.installations.get(view.name);
        view.pods = observations.pods.get(view.name);
        view.evicting =
            observations.evicting.get(view.name).map(|(evictions, left)| (evictions, &left[..]));
        match view.installation {
            // It may be our copy of the Node that is old. If not, the garbage collector sees to it.
            Some(other)
                if !node.owns(other) && other.creation_timestamp() >= node.creation_timestamp() => {
            }
            Some(stale) if !node.owns(stale) => {
                let emptied =
                    NodeInstallation { spec: NodeInstallationSpec::default(), ..stale.clone() };
                pass.chains.push(vec![Write::Installation(emptied.into())]);
            }
            _ => nodes.push(view),
        }
    }
    let classes: Vec<_> = cluster.classes.values().cloned().collect();
    let present: Vec<_> = classes.iter().map(for_planning).collect();

    let plan = fleet::plan(&runtimes, &nodes, &present, reservations, now);
    pass.deadline = plan.deadline;
    pass.evictions = plan.evictions.into_iter().map(|(node, it)| (node.to_owned(), it)).collect();
    pass.pod_watches = plan.pod_watches.into_iter().map(str::to_owned).collect();
    for node in plan.nodes {
        let (name, reserve) = (node.name.to_owned(), node.reserve.clone());
        if reserve.is_empty() {
            pass.chains.push(node_writes(cluster, node));
        } else if reserve
            .iter()
            .all(|kind| reservations.reserve(*kind, &name, cluster.version(*kind, &name), now))
        {
            pass.guarded.push(node_writes(cluster, node));
        }
    }
    for mut runtime in plan.runtimes {
        let of_classes = class_writes(&runtime, &classes);
        if let Some(refusal) =
            observations.refusals.get(&runtime.name).filter(|_| !of_classes.is_empty())
        {
            runtime.progress.class_refused(refusal.clone());
        }
        pass.chains.extend(of_classes.into_iter().map(|write| vec![write]));
        let Some(object) = cluster.runtimes.get(runtime.name.as_str()) else { continue };
        let of_builds = build_writes(settings, cluster, object, &runtime);
        pass.chains.extend(of_builds.into_iter().map(|write| vec![write]));
        let of_history =
            History::of(object, &cluster.revisions).next_write(object, runtime.newly_proven);
        let status =
            runtime.progress.status(object.status.as_ref(), object.metadata.generation, &Time(now));
        pass.statuses.push((runtime.name.clone(), status.clone()));
        pass.chains.extend([Vec::from_iter(of_history), runtime_writes(object, &runtime, status)]);
    }
    pass
}

pub(crate) fn for_planning(class: &RuntimeClass) -> PresentClass<'_> {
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
        installation.spec = NodeInstallationSpec::new(runtimes);
        Write::Installation(installation.into())
    });
    orders
        .into_iter()
        .chain(plan.marks.map(|marks| Write::Marks {
            node: node.name_any(),
            version: node.resource_version(),
            marks,
        }))
        .collect()
}

fn build_writes(
    settings: &Settings,
    cluster: &Cluster,
    object: &RawRuntime,
    plan: &RuntimePlan<'_>,
) -> Vec<Write> {
    let jobs = plan.builds.create.iter().filter_map(|order| {
        let job = builds::job(object, plan.spec?, order, &settings.builder_image);
        job.inspect_err(|error| tracing::error!(job = order.name, %error, "cannot describe it"))
            .ok()
    });
    let done = plan.builds.delete.iter().filter_map(|name| cluster.jobs.get(name).cloned());
    jobs.map(|it| Write::StartBuild(it.into()))
        .chain(done.map(|it| Write::EndBuild(it.into())))
        .collect()
}

fn class_writes(plan: &RuntimePlan<'_>, present: &[RuntimeClass]) -> Vec<Write> {
    let fleet::Classes { served, adopted, retained, closed, .. } = &plan.classes;
    let is_retained =
        |it: &&RuntimeClass| retained.iter().any(|name| *name == it.name_any().as_str());
    let kept = present
        .iter()
        .filter(is_retained)
        .map(|it| if *closed { runtime_class::closed(it) } else { it.clone() });
    let rendered = (plan.spec.into_iter()).flat_map(|spec| {
        served
            .iter()
            .flat_map(|(class, handler)| runtime_class::render(&plan.name, spec, class, handler))
    });
    let writes = runtime_class::plan(
        &plan.name,
        &rendered.chain(kept).collect::<Vec<_>>(),
        present,
        adopted,
    );
    writes.into_iter().map(|write| Write::Class(plan.name.clone(), write)).collect()
}

fn runtime_writes(object: &RawRuntime, plan: &RuntimePlan<'_>, status: NodeRuntimeStatus) -> Chain {
    let mut next = Box::new(object.clone());
    let (write, event) = match (object.has_finalizer(), &plan.released) {
        (false, _) if object.metadata.deletion_timestamp.is_some() => return Vec::new(),
        (false, _) => {
            next.finalizers_mut().push(labels::FINALIZER.to_owned());
            (Write::Finalizers(next), None)
        }
        (true, Some(left_behind)) => {
            next.finalizers_mut().retain(|it| it != labels::FINALIZER);
            (Write::Finalizers(next), events::of_abandoning(left_behind))
        }
        (true, None) if object.status.as_ref() == Some(&status) => return Vec::new(),
        (true, None) => {
            let event = events::of_change(object.status.as_ref(), &status);
            next.status = Some(status);
            (Write::Status(next), event)
        }
    };
    std::iter::once(write).chain(event.map(|it| Write::Event(object.object_ref(&()), it))).collect()
}
