//! An operator: its caches, its lease, and the writes that it makes of a plan.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use shimwright_api::{NodeInstallation, NodeInstallationSpec};
use shimwright_node_state::fleet::{
    self, Evictions, NodePlan, PresentClass, Reservations, Reserved, RuntimePlan,
};
use shimwright_runtime_class as classes;

use crate::api::{Installation, Object, Store, Write};

/// Writes that are made in order, up to the first that fails.
pub(crate) type Chain = Vec<Write>;

#[derive(Default)]
pub(crate) struct Lease {
    term: usize,
    reservations: Reservations,
}

pub(crate) struct Operator {
    pub(crate) term: usize,
    pub(crate) cache: Store,
    reservations: Reservations,
    /// For each node: what to evict, and the pods that are left once it has looked.
    pub(crate) evicting: BTreeMap<String, (Evictions, Option<Vec<String>>)>,
}

impl Operator {
    /// Takes the lease, whether or not its holder still runs, and then lists.
    pub(crate) fn elect(lease: &mut Lease, server: &Store) -> Self {
        lease.term += 1;
        Self {
            term: lease.term,
            cache: server.clone(),
            reservations: lease.reservations.clone(),
            evicting: BTreeMap::new(),
        }
    }

    pub(crate) fn pass(&mut self, lease: &mut Lease, now: Timestamp) -> Vec<Chain> {
        let cache = &self.cache;
        let version = |kind, node: &str| match kind {
            Reserved::Turn => cache.installations.version(node),
            Reserved::ReadyLabel => cache.nodes.version(node),
        };
        self.reservations.settle(version, now);
        let (mut chains, mut nodes) = (Vec::new(), Vec::new());
        for (name, node) in cache.nodes.iter() {
            let installation = cache.installations.get(name);
            if let Some(other) = installation.filter(|it| it.owner != node.uid) {
                chains.extend((other.created < node.created).then(|| {
                    vec![Write {
                        name: name.to_owned(),
                        version: cache.installations.version(name),
                        object: Object::Installation(None),
                    }]
                }));
                continue;
            }
            let mut view = fleet::Node::new(name, &node.labels, node.ready, &node.boot_id);
            (view.annotations, view.unschedulable, view.created) =
                (&node.annotations, node.unschedulable, node.created);
            view.installation = installation.map(|it| &it.object);
            view.evicting =
                self.evicting.get(name).and_then(|(it, left)| Some((it, left.as_deref()?)));
            nodes.push(view);
        }
        let runtimes: Vec<_> = cache.runtimes.iter().map(|it| it.1.clone()).collect();
        let present: Vec<_> = cache
            .classes
            .iter()
            .map(|(name, it)| PresentClass::new(name, &it.handler, classes::owner(it)))
            .collect();
        let plan = fleet::plan(&runtimes, &nodes, &present, &self.reservations, now);

        let leads = lease.term == self.term;
        for node in plan.nodes {
            node.reserve.iter().for_each(|kind| {
                assert!(self.reservations.reserve(*kind, node.name, version(*kind, node.name), now))
            });
            if leads || node.reserve.is_empty() {
                chains.push(node_writes(cache, node, now));
            }
        }
        if leads {
            lease.reservations = self.reservations.clone();
        }
        chains.extend(
            plan.runtimes.iter().flat_map(|it| runtime_writes(cache, it, now)).map(|it| vec![it]),
        );
        let job = |(node, wanted): (&str, Evictions)| {
            let left =
                self.evicting.get(node).filter(|it| it.0 == wanted).and_then(|it| it.1.clone());
            (node.to_owned(), (wanted, left))
        };
        self.evicting = plan.evictions.into_iter().map(job).collect();
        chains
    }
}

fn node_writes(cache: &Store, plan: NodePlan<'_>, now: Timestamp) -> Chain {
    let (name, mut node) = (plan.name.to_owned(), cache.nodes.get(plan.name).unwrap().clone());
    let mut chain = Vec::new();
    if let Some(orders) = plan.orders {
        let new = || Installation {
            uid: 0,
            owner: node.uid,
            created: now,
            object: NodeInstallation::new(&name, NodeInstallationSpec::default()),
        };
        let mut next = cache.installations.get(&name).cloned().unwrap_or_else(new);
        *next.object.metadata.generation.get_or_insert(0) += 1;
        next.object.spec = NodeInstallationSpec::new(orders);
        let object =
            Object::Installation(Some(next).filter(|it| !it.object.spec.runtimes.is_empty()));
        chain.push(Write {
            name: name.clone(),
            version: cache.installations.version(&name),
            object,
        });
    }
    if let Some(marks) = plan.marks {
        let set = |map: &mut BTreeMap<_, _>, key: String, value| match value {
            Some(value) => drop(map.insert(key, value)),
            None => drop(map.remove(&key)),
        };
        marks.labels.into_iter().for_each(|(key, value)| set(&mut node.labels, key, value));
        marks
            .annotations
            .into_iter()
            .for_each(|(key, value)| set(&mut node.annotations, key.to_owned(), value));
        node.unschedulable = marks.unschedulable.unwrap_or(node.unschedulable);
        chain.push(Write { version: cache.nodes.version(&name), name, object: Object::Node(node) });
    }
    chain
}

fn runtime_writes(cache: &Store, plan: &RuntimePlan<'_>, now: Timestamp) -> Vec<Write> {
    let present: Vec<_> = cache.classes.iter().map(|it| it.1.clone()).collect();
    let served = plan.classes.served.iter().flat_map(|(class, handler)| {
        classes::render(&plan.name, plan.spec.unwrap(), class, handler)
    });
    let retained = plan
        .classes
        .retained
        .iter()
        .map(|name| classes::closed(cache.classes.get(name.as_str()).unwrap()));
    let wanted: Vec<_> = served.chain(retained).collect();
    let of_class = |write| {
        let is_kept = !matches!(write, classes::Write::Delete(_));
        let (classes::Write::Create(class)
        | classes::Write::Update(class)
        | classes::Write::Delete(class)) = write;
        let name = class.metadata.name.clone().unwrap();
        Write {
            version: cache.classes.version(&name),
            name,
            object: Object::Class(is_kept.then_some(class)),
        }
    };
    let mut writes: Vec<_> =
        classes::plan(&plan.name, &wanted, &present, &[]).into_iter().map(of_class).collect();
    let name = plan.name.to_string();
    let images = plan.progress.status(None, None, &Time(now)).images;
    let is_due = |it: &&fleet::Runtime| {
        !it.has_finalizer
            || plan.newly_proven.is_some()
            || plan.released.is_some()
            || it.pins() != images
    };
    if let Some(mut next) = cache.runtimes.get(&name).filter(is_due).cloned() {
        next.has_finalizer = true;
        next.pin(&images);
        next.proven = plan.newly_proven.map(|it| (it.clone(), now)).or(next.proven);
        writes.push(Write {
            version: cache.runtimes.version(&name),
            name,
            object: Object::Runtime(plan.released.is_none().then_some(next)),
        });
    }
    writes
}
