//! Turns the planner's decisions into writes.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::Event;
use kube::{Resource, ResourceExt};
use shimwright_api::{Name, NodeInstallation, NodeInstallationSpec, NodeRuntimeStatus, labels};
use shimwright_node_state::fleet::{
    self, Evictions, NodeWrites, Reservations, Reserved, RuntimePlan, ServedClass,
};
use shimwright_runtime_class as runtime_class;

use crate::reconcile::input::{Foreign, PlannerInput};
use crate::reconcile::observations::Observations;
use crate::reconcile::revisions::History;
use crate::reconcile::spec_history::SpecHistory;
use crate::reconcile::{build_jobs, events, jobs, placement, probes, secrets};
use crate::settings::Settings;
use crate::watch::cluster::Cluster;
use crate::watch::holding_pods;
use crate::watch::installation::node_reference;
use crate::watch::objects::RawRuntime;
use crate::write::refusals::Refusals;
use crate::write::request::{Chain, Write};

/// All that one pass has decided.
#[derive(Default)]
pub(crate) struct Pass {
    /// The writes that may be sent only once the reservations are stored.
    pub(crate) guarded: Vec<Chain>,
    /// What was reserved for the guarded writes, by node.
    pub(crate) reserved: BTreeMap<String, Vec<Reserved>>,
    /// The writes that need no reservation.
    pub(crate) chains: Vec<Chain>,
    pub(crate) evictions: BTreeMap<String, Evictions>,
    /// The nodes whose pods the next passes need to know.
    pub(crate) pod_watches: BTreeSet<String>,
    /// The label selectors of `holdForPods` whose pods the next passes need to know.
    pub(crate) hold_watches: BTreeSet<String>,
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
    let mut pass = Pass::default();
    let mut input =
        PlannerInput::of(cluster, observations, &settings.architectures, &settings.namespace);
    pass.set_aside_foreign(&mut input);
    let PlannerInput { runtimes, nodes, classes, .. } = &input;
    let refusals = &observations.refusals;

    let probes = probes::plan(settings, cluster, runtimes, refusals, now);
    pass.chains.extend(probes.chains);
    pass.add_each(secrets::next_write(cluster, runtimes, &settings.names));
    pass.add_each(jobs::leftovers(cluster));
    // Every node is planned from the same reservations, while its writes add to them.
    let earlier = reservations.clone();
    let present = input.present_classes();
    let plan = fleet::plan_streaming(runtimes, nodes, &present, &earlier, now, |node| {
        pass.add_node(cluster, reservations, node, now);
    });
    pass.deadline = [plan.deadline, probes.deadline].into_iter().flatten().min();
    pass.evictions =
        plan.evictions.into_iter().map(|(node, pods)| (node.to_owned(), pods)).collect();
    pass.pod_watches = plan.pod_watches.into_iter().map(str::to_owned).collect();
    for runtime in plan.runtimes {
        if runtime.needs_holding_pods {
            pass.hold_watches.extend(runtime.spec.and_then(holding_pods::selector_of));
        }
        let mut writes = class_writes(&runtime, classes);
        match cluster.runtimes.get(runtime.name.as_str()) {
            Some(object) => {
                writes.extend(build_writes(settings, cluster, object, &runtime));
                let history = History::of(object, &cluster.revisions);
                writes.extend(history.next_write(object, runtime.newly_proven));
                writes.extend(jobs::writes(cluster, object, &runtime, &settings.names));
                let specs = SpecHistory::of(object, &cluster.specs);
                writes.extend(specs.writes());
                pass.add_runtime(object, runtime, &specs, writes, refusals, now);
            }
            None => pass.add_each(writes),
        }
    }
    if cluster.operator_pods.is_synced() && !pass.is_rolling_out() {
        pass.add_each(placement::next_move(cluster.operator_pods.values(), nodes));
    }
    pass
}

/// Reserves what the node's writes need, and says whether there was room for all of it.
fn reserve(
    cluster: &Cluster,
    reservations: &mut Reservations,
    plan: &NodeWrites<'_>,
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
    /// Adds writes that do not depend on each other.
    fn add_each(&mut self, writes: impl IntoIterator<Item = Write>) {
        self.chains.extend(writes.into_iter().map(|write| vec![write]));
    }

    /// Leaves out each node whose NodeInstallation belongs to another Node of the same name, and
    /// deletes such a NodeInstallation if it is left over. The node is planned for once that object
    /// is gone.
    fn set_aside_foreign(&mut self, input: &mut PlannerInput<'_>) {
        input.nodes.retain(|node| !input.foreign.contains_key(node.name));
        for foreign in input.foreign.values() {
            if let Foreign::Leftover(leftover) = *foreign {
                let emptied =
                    NodeInstallation { spec: NodeInstallationSpec::default(), ..leftover.clone() };
                self.chains.push(vec![Write::Installation(emptied.into())]);
            }
        }
    }

    /// Adds a node's writes, unless they need a reservation for which there is no room.
    fn add_node(
        &mut self,
        cluster: &Cluster,
        reservations: &mut Reservations,
        node: NodeWrites<'_>,
        now: Timestamp,
    ) {
        if node.reserve.is_empty() && node.released.is_empty() {
            self.chains.push(node_writes(cluster, node));
        } else if reserve(cluster, reservations, &node, now) {
            self.reserved.insert(node.name.to_owned(), node.reserve.clone());
            self.guarded.push(node_writes(cluster, node));
        }
    }

    fn is_rolling_out(&self) -> bool {
        let mut conditions = self.statuses.iter().flat_map(|(_, status)| &status.conditions);
        conditions.any(|condition| condition.type_ == "Reconciling")
    }

    /// Adds a runtime's `writes`, which are independent, and its finalizer or its status.
    fn add_runtime(
        &mut self,
        object: &RawRuntime,
        mut plan: RuntimePlan<'_>,
        specs: &SpecHistory<'_>,
        writes: Vec<Write>,
        refusals: &Refusals,
        now: Timestamp,
    ) {
        let of_finalizer = finalizer_writes(object, &plan);
        let mut all = of_finalizer.first().into_iter().chain(&writes);
        match all.find_map(|write| Some((write, &refusals.of_write(write)?.message))) {
            Some((write @ Write::Class(..), message)) => {
                let class = write.describe();
                plan.status.class_refused(format!(
                    "the API server refuses the {class}, and the operator keeps trying; new pods of that class may not start until it is allowed: {message}"
                ));
            }
            Some((write, message)) => {
                let object = write.describe();
                plan.status.write_refused(format!(
                    "the API server refuses the {object}, and the operator keeps trying; running pods are not affected: {message}"
                ));
            }
            None => {}
        }
        let mut status =
            plan.status.to_api(object.status.as_ref(), object.metadata.generation, &Time(now));
        status.history = specs.entries(&status, now);
        self.statuses.push((plan.name.clone(), status.clone()));
        self.add_each(writes);
        // A write of the finalizers would make a write of the status stale, so the status waits for
        // the next pass. If the finalizers are refused, the status must say so.
        let can_write_status = match of_finalizer.first() {
            Some(write) => refusals.of_write(write).is_some(),
            None => object.has_finalizer(),
        };
        self.chains.push(of_finalizer);
        if can_write_status && object.status.as_ref() != Some(&status) {
            let events = events::of_change(object.status.as_ref(), &status, plan.status.failures());
            let mut next = Box::new(object.clone());
            next.status = Some(status);
            self.chains.push(with_events(Write::Status(next), object, events));
        }
    }
}

fn node_writes(cluster: &Cluster, plan: NodeWrites<'_>) -> Chain {
    let Some(node) = cluster.nodes.get(plan.name) else { return Vec::new() };
    let mut chain = Chain::with_capacity(2);
    if let Some(assignments) = plan.assignments {
        let mut installation = match cluster.installations.get(plan.name) {
            Some(found) => found.for_writing(),
            None => {
                let mut new = NodeInstallation::new(plan.name, NodeInstallationSpec::default());
                let owner = node.uid.as_deref().map(|uid| node_reference(plan.name, uid));
                new.owner_references_mut().extend(owner);
                new
            }
        };
        let earlier =
            std::mem::replace(&mut installation.spec, NodeInstallationSpec::new(assignments));
        installation.spec.probes = earlier.probes;
        chain.push(Write::Installation(installation.into()));
    }
    if let Some(patch) = plan.patch {
        let version = node.resource_version.clone();
        chain.push(Write::Node { node: plan.name.to_owned(), version, patch });
    }
    chain
}

fn build_writes(
    settings: &Settings,
    cluster: &Cluster,
    object: &RawRuntime,
    plan: &RuntimePlan<'_>,
) -> Vec<Write> {
    let mut described = Vec::new();
    if let Some(spec) = plan.spec {
        for request in &plan.builds.create {
            described.push(build_jobs::build(object, spec, request, settings));
        }
        for request in &plan.builds.check {
            described.push(build_jobs::check(object, spec, request, settings));
        }
    }
    let jobs = described.into_iter().filter_map(|job| {
        let runtime = object.name_any();
        job.inspect_err(|error| tracing::error!(runtime, %error, "cannot describe a Job")).ok()
    });
    let done = plan.builds.delete.iter().filter_map(|name| cluster.jobs.get(name).cloned());
    jobs.map(|job| Write::StartJob(job.into()))
        .chain(done.map(|job| Write::EndJob(job.into())))
        .collect()
}

fn class_writes(plan: &RuntimePlan<'_>, present: &[RuntimeClass]) -> Vec<Write> {
    let fleet::Classes { served, adopted, withheld, unmoved, retained, closed, .. } = &plan.classes;
    let is_retained =
        |class: &&RuntimeClass| retained.iter().any(|name| *name == class.name_any().as_str());
    let kept = present
        .iter()
        .filter(is_retained)
        .map(|class| if *closed { runtime_class::closed(class) } else { class.clone() });
    let mut wanted = Vec::new();
    if let Some(spec) = plan.spec {
        for ServedClass { class, handler, .. } in served {
            wanted.extend(runtime_class::render(&plan.name, spec, class, handler));
        }
    }
    wanted.retain(|class| withheld.iter().all(|name| **name != class.name_any().as_str()));
    for class in &mut wanted {
        let name = class.name_any();
        if unmoved.iter().any(|kept| **kept == name.as_str())
            && let Some(stored) = present.iter().find(|stored| stored.name_any() == name)
        {
            class.scheduling.clone_from(&stored.scheduling);
        }
    }
    wanted.extend(kept);
    let writes = runtime_class::plan(&plan.name, &wanted, present, adopted);
    writes.into_iter().map(|write| Write::Class(plan.name.clone(), write)).collect()
}

fn finalizer_writes(object: &RawRuntime, plan: &RuntimePlan<'_>) -> Chain {
    let mut next = Box::new(object.clone());
    match (object.has_finalizer(), &plan.finished_deletion) {
        (false, _) if object.metadata.deletion_timestamp.is_none() => {
            next.finalizers_mut().push(labels::FINALIZER.to_owned());
            vec![Write::Finalizers(next)]
        }
        (true, Some(deletion)) => {
            next.finalizers_mut().retain(|finalizer| finalizer != labels::FINALIZER);
            with_events(
                Write::Finalizers(next),
                object,
                events::of_abandoning(&deletion.abandoned_nodes),
            )
        }
        _ => Vec::new(),
    }
}

fn with_events(write: Write, about: &RawRuntime, events: impl IntoIterator<Item = Event>) -> Chain {
    let events = events.into_iter().map(|event| Write::Event(about.object_ref(&()), event));
    std::iter::once(write).chain(events).collect()
}
