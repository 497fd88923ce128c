//! Turns the planner's decisions into writes.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::Event;
use kube::{Resource, ResourceExt};
use shimwright_api::{Name, NodeInstallation, NodeInstallationSpec, NodeRuntimeStatus, labels};
use shimwright_node_state::fleet::{
    self, Evictions, NodePlan, PresentClass, Reservations, Reserved, RuntimePlan,
};
use shimwright_runtime_class as runtime_class;

use crate::cluster::Cluster;
use crate::objects::RawRuntime;
use crate::observations::Observations;
use crate::refusals::Refusals;
use crate::revisions::History;
use crate::write::{Chain, Write};
use crate::{Settings, builds, events, placement, probes, secrets};

#[derive(Default)]
pub(crate) struct Pass {
    /// These may be sent only once the reservations are stored.
    pub(crate) guarded: Vec<Chain>,
    /// What was reserved for those, by node.
    pub(crate) reserved: BTreeMap<String, Vec<Reserved>>,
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
        if let Some(found) = cluster.installations.get(view.name) {
            (view.installation, view.unreadable) = (Some(&found.object), &found.unreadable);
        }
        view.refusals = observations.refusals.of_node(view.name);
        view.refused_lift = observations.refusals.of_lift(view.name);
        view.image_architectures = &settings.architectures;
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
    let classes = cluster.classes_for_planning();
    let present: Vec<_> = classes.iter().map(for_planning).collect();

    let plan = fleet::plan(&runtimes, &nodes, &present, reservations, now);
    let probe_image = settings.probe_image.as_deref();
    let probes = probes::plan(probe_image, cluster, &runtimes, &observations.refusals, now);
    pass.chains.extend(probes.chains);
    pass.chains.extend(secrets::next_write(cluster, &runtimes).map(|write| vec![write]));
    pass.deadline = plan.deadline.into_iter().chain(probes.deadline).min();
    pass.evictions = plan.evictions.into_iter().map(|(node, it)| (node.to_owned(), it)).collect();
    pass.pod_watches = plan.pod_watches.into_iter().map(str::to_owned).collect();
    for node in plan.nodes {
        if node.reserve.is_empty() && node.released.is_empty() {
            pass.chains.push(node_writes(cluster, node));
        } else if reserve(cluster, reservations, &node, now) {
            pass.reserved.insert(node.name.to_owned(), node.reserve.clone());
            pass.guarded.push(node_writes(cluster, node));
        }
    }
    for runtime in plan.runtimes {
        let of_classes = class_writes(&runtime, &classes);
        match cluster.runtimes.get(runtime.name.as_str()) {
            Some(object) => {
                let mut writes = of_classes;
                writes.extend(build_writes(settings, cluster, object, &runtime));
                let history = History::of(object, &cluster.revisions);
                writes.extend(history.next_write(object, runtime.newly_proven));
                pass.add_runtime(object, runtime, writes, &observations.refusals, now);
            }
            None => pass.chains.extend(of_classes.into_iter().map(|write| vec![write])),
        }
    }
    let mut conditions = pass.statuses.iter().flat_map(|(_, status)| &status.conditions);
    if cluster.operator_pods.is_synced()
        && conditions.all(|condition| condition.type_ != "Reconciling")
    {
        let next = placement::next_move(cluster.operator_pods.values(), &nodes);
        pass.chains.extend(next.map(|write| vec![write]));
    }
    pass
}

/// Says whether there was room for all that the node's writes need.
fn reserve(
    cluster: &Cluster,
    reservations: &mut Reservations,
    plan: &NodePlan<'_>,
    now: Timestamp,
) -> bool {
    let version = |kind| cluster.version(kind, plan.name);
    let is_released = plan.released.is_empty()
        || reservations.release(plan.name, &plan.released, version(Reserved::ReadyLabel), now);
    is_released
        && plan
            .reserve
            .iter()
            .all(|kind| reservations.reserve(*kind, plan.name, version(*kind), now))
}

impl Pass {
    /// Adds a runtime's `writes`, which are independent, and its finalizer or its status.
    fn add_runtime(
        &mut self,
        object: &RawRuntime,
        mut plan: RuntimePlan<'_>,
        writes: Vec<Write>,
        refusals: &Refusals,
        now: Timestamp,
    ) {
        let of_finalizer = finalizer_writes(object, &plan);
        let mut all = of_finalizer.first().into_iter().chain(&writes);
        match all.find_map(|write| Some((write, &refusals.of_write(write)?.message))) {
            Some((Write::Class(..), message)) => plan.progress.class_refused(message.clone()),
            Some((write, message)) => {
                plan.progress
                    .write_refused(format!("cannot write the {}: {message}", write.describe()));
            }
            None => {}
        }
        let status =
            plan.progress.status(object.status.as_ref(), object.metadata.generation, &Time(now));
        self.statuses.push((plan.name.clone(), status.clone()));
        self.chains.extend(writes.into_iter().map(|write| vec![write]));
        // A write of the finalizers would make one of the status stale.
        let can_write_status = match of_finalizer.first() {
            Some(write) => refusals.of_write(write).is_some(),
            None => object.has_finalizer(),
        };
        self.chains.push(of_finalizer);
        if can_write_status && object.status.as_ref() != Some(&status) {
            let events =
                events::of_change(object.status.as_ref(), &status, plan.progress.failures());
            let mut next = Box::new(object.clone());
            next.status = Some(status);
            self.chains.push(with_events(Write::Status(next), object, events));
        }
    }
}

pub(crate) fn for_planning(class: &RuntimeClass) -> PresentClass<'_> {
    let name = class.metadata.name.as_deref().unwrap_or_default();
    PresentClass::new(name, &class.handler, runtime_class::owner(class))
}

fn node_writes(cluster: &Cluster, plan: NodePlan<'_>) -> Chain {
    let Some(node) = cluster.nodes.get(plan.name) else { return Vec::new() };
    let orders = plan.orders.map(|runtimes| {
        let mut installation =
            cluster.installations.get(plan.name).map(|found| found.object.clone()).unwrap_or_else(
                || {
                    let mut new = NodeInstallation::new(plan.name, NodeInstallationSpec::default());
                    new.owner_references_mut().extend(node.owner_ref(&()));
                    new
                },
            );
        let earlier =
            std::mem::replace(&mut installation.spec, NodeInstallationSpec::new(runtimes));
        installation.spec.probes = earlier.probes;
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
    let fleet::Classes { served, adopted, withheld, unmoved, retained, closed, .. } = &plan.classes;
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
            .filter(|class| withheld.iter().all(|name| **name != class.name_any().as_str()))
    });
    let rendered = rendered.map(|class| {
        let name = class.name_any();
        match present.iter().find(|now| now.name_any() == name) {
            Some(now) if unmoved.iter().any(|kept| **kept == name.as_str()) => {
                RuntimeClass { scheduling: now.scheduling.clone(), ..class }
            }
            _ => class,
        }
    });
    let writes = runtime_class::plan(
        &plan.name,
        &rendered.chain(kept).collect::<Vec<_>>(),
        present,
        adopted,
    );
    writes.into_iter().map(|write| Write::Class(plan.name.clone(), write)).collect()
}

fn finalizer_writes(object: &RawRuntime, plan: &RuntimePlan<'_>) -> Chain {
    let mut next = Box::new(object.clone());
    match (object.has_finalizer(), &plan.released) {
        (false, _) if object.metadata.deletion_timestamp.is_none() => {
            next.finalizers_mut().push(labels::FINALIZER.to_owned());
            vec![Write::Finalizers(next)]
        }
        (true, Some(left_behind)) => {
            next.finalizers_mut().retain(|finalizer| finalizer != labels::FINALIZER);
            with_events(Write::Finalizers(next), object, events::of_abandoning(left_behind))
        }
        _ => Vec::new(),
    }
}

fn with_events(write: Write, about: &RawRuntime, events: impl IntoIterator<Item = Event>) -> Chain {
    let events = events.into_iter().map(|event| Write::Event(about.object_ref(&()), event));
    std::iter::once(write).chain(events).collect()
}
