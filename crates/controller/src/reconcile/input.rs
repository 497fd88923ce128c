//! The cached cluster, in the planner's terms. A reconcile and a preview both start from it.

use std::collections::BTreeMap;

use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use shimwright_api::NodeInstallation;
use shimwright_node_state::fleet::{self, PresentClass};
use shimwright_runtime_class as runtime_class;

use crate::reconcile::observations::Observations;
use crate::reconcile::revisions::History;
use crate::reconcile::{builds, jobs, probes};
use crate::watch::cluster::Cluster;
use crate::watch::holding_pods;
use crate::watch::objects::RawRuntime;

pub(crate) struct PlannerInput<'a> {
    /// The runtimes, oldest first, since the older one wins a conflict.
    pub(crate) runtimes: Vec<fleet::Runtime>,
    /// Every node. One that is listed in `foreign` is here without a NodeInstallation.
    pub(crate) nodes: Vec<fleet::Node<'a>>,
    /// By node, each NodeInstallation that has a node's name and belongs to another Node.
    pub(crate) foreign: BTreeMap<&'a str, Foreign<'a>>,
    /// The RuntimeClasses, without the probes' own, which come and go with their Pods.
    pub(crate) classes: Vec<RuntimeClass>,
}

/// A NodeInstallation whose owner is not the cached Node of its name.
pub(crate) enum Foreign<'a> {
    /// The NodeInstallation is left from an earlier Node of that name.
    Leftover(&'a NodeInstallation),
    /// The NodeInstallation is no older than the Node, so our copy of the Node may be what is out
    /// of date. If it is not, the garbage collector deletes the NodeInstallation.
    Newer,
}

impl<'a> PlannerInput<'a> {
    /// Builds the planner's input. `architectures` are those of Shimwright's image, and an empty
    /// list means that they are not known. `namespace` is the operator's.
    pub(crate) fn of(
        cluster: &'a Cluster,
        observations: &'a Observations,
        architectures: &'a [String],
        namespace: &'a str,
    ) -> Self {
        let mut nodes = Vec::with_capacity(cluster.nodes.values().len());
        let mut foreign = BTreeMap::new();
        for object in cluster.nodes.values() {
            let name = &*object.name;
            let readiness = object.status.readiness.as_deref();
            let own = match cluster.installations.get(name) {
                Some(found) if found.belongs_to(object.uid.as_deref()) => Some(found),
                Some(found) if found.creation_timestamp() >= object.created => {
                    foreign.insert(name, Foreign::Newer);
                    None
                }
                Some(found) => {
                    foreign.insert(name, Foreign::Leftover(&found.object));
                    None
                }
                None => None,
            };
            nodes.push(fleet::Node {
                name,
                labels: &object.labels,
                annotations: &object.annotations,
                taints: &object.spec.taints,
                unschedulable: object.spec.unschedulable,
                created: object.created.as_ref().map_or(Timestamp::MIN, |time| time.0),
                ready: readiness == Some("True"),
                is_unreachable: readiness == Some("Unknown"),
                boot_id: &object.boot_id,
                kernel: &object.status.kernel,
                container_runtime: &object.status.container_runtime,
                resources: &object.status.allocatable,
                installation: own.map(|own| &own.object),
                evicting: observations.evicting.get(name),
                pods: observations.pods.get(name),
                unreadable: own.map_or(&[], |own| &own.unreadable),
                refusals: observations.refusals.of_node(name),
                refused_lift: observations.refusals.of_lift(name),
                image_architectures: architectures,
                operator_namespace: namespace,
            });
        }
        let classes = cluster.classes.values().filter(|class| !probes::is_probes(class));
        let mut runtimes = runtimes(cluster);
        holding_pods::attach(&mut runtimes, &observations.holding_pods);
        Self { runtimes, nodes, foreign, classes: classes.cloned().collect() }
    }

    /// The parts of each of `classes` that the planner reads.
    pub(crate) fn present_classes(&self) -> Vec<PresentClass<'_>> {
        let present = self.classes.iter().map(|class| {
            let name = class.metadata.name.as_deref().unwrap_or_default();
            PresentClass::new(name, &class.handler, runtime_class::owner(class))
        });
        present.collect()
    }
}

fn runtimes(cluster: &Cluster) -> Vec<fleet::Runtime> {
    let mut objects: Vec<_> = cluster.runtimes.values().collect();
    objects.sort_by_key(|object| object.creation_timestamp());
    let complete = |object: &RawRuntime| {
        let mut runtime = object.for_planning()?;
        runtime.proven = History::of(object, &cluster.revisions).proven();
        builds::observe(cluster, object, &mut runtime);
        jobs::observe(cluster, object, &mut runtime);
        Some(runtime)
    };
    objects.into_iter().filter_map(complete).collect()
}
