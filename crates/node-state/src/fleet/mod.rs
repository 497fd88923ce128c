//! The operator's decisions. [`plan`] looks at the whole cluster and gives the next writes.
//!
//! It remembers nothing, so a new operator carries on where the last one stopped. A step that must
//! follow another is planned only once the first one can be seen.

mod claims;
mod classes;
mod model;
mod progress;
mod slots;
mod standing;

use std::collections::{BTreeMap, BTreeSet};

use shimwright_api::{Assignment, Name, labels};

pub use classes::Classes;
pub use model::{Node, PresentClass, Runtime};
pub use progress::Progress;
use standing::Subject;

/// The next writes.
#[derive(Debug)]
#[non_exhaustive]
pub struct Plan<'a> {
    /// The nodes that need a write.
    pub nodes: Vec<NodePlan<'a>>,
    /// Every runtime, those whose NodeRuntime is gone included.
    pub runtimes: Vec<RuntimePlan<'a>>,
}

/// The writes for one node. Its orders go first, and its labels only if that worked.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct NodePlan<'a> {
    /// The node.
    pub name: &'a str,
    /// Its NodeInstallation's new runtimes, if they change. With none left, it is deleted.
    pub orders: Option<Vec<Assignment>>,
    /// The labels to set or, with `None`, to remove.
    pub labels: BTreeMap<String, Option<&'static str>>,
}

/// What follows for one runtime.
#[derive(Debug)]
#[non_exhaustive]
pub struct RuntimePlan<'a> {
    /// The runtime.
    pub name: Name,
    /// The RuntimeClasses that it should have now.
    pub classes: Classes<'a>,
    /// How far it has got.
    pub progress: Progress,
    /// Whether it is deleted and no trace of it is left, so that its finalizer can go.
    pub released: bool,
}

/// Plans the next writes. Where two runtimes make the same new claim, the earlier one wins.
pub fn plan<'a>(
    runtimes: &'a [Runtime],
    nodes: &[Node<'a>],
    present: &[PresentClass<'_>],
) -> Plan<'a> {
    let subjects = subjects(runtimes, nodes, present);
    let classes: Vec<_> = subjects.iter().map(|it| Classes::of(it, nodes, present)).collect();
    let labels = |node: &Node<'_>| class_labels(node, &subjects, &classes);
    let mut orders = slots::dispatch(&subjects, nodes, |node| labels(node).is_empty());

    let mut node_plans = Vec::new();
    for node in nodes {
        let orders = orders.remove(node.name);
        let mut labels = labels(node);
        let needs_installer = node.installation.is_some() || orders.is_some();
        let wanted = needs_installer.then_some(labels::INSTALLER_VALUE);
        if node.label(labels::INSTALLER) != wanted {
            labels.insert(labels::INSTALLER.to_owned(), wanted);
        }
        if orders.is_some() || !labels.is_empty() {
            node_plans.push(NodePlan { name: node.name, orders, labels });
        }
    }

    let installer_lingers = (nodes.iter())
        .any(|node| node.assignments().is_empty() && node.label(labels::INSTALLER).is_some());
    let runtime_plans = subjects.iter().zip(classes).map(|(subject, classes)| RuntimePlan {
        name: subject.name.clone(),
        progress: Progress::of(subject, nodes, &classes, present),
        released: subject.leaving
            && !installer_lingers
            && !subject.is_on_any(nodes)
            && subject.own(present).next().is_none(),
        classes,
    });
    Plan { nodes: node_plans, runtimes: runtime_plans.collect() }
}

/// Every runtime, and one that is leaving for each name that has outlived its NodeRuntime.
fn subjects<'a>(
    runtimes: &'a [Runtime],
    nodes: &[Node<'_>],
    present: &[PresentClass<'_>],
) -> Vec<Subject<'a>> {
    let conflicts = claims::conflicts(runtimes, nodes, present);
    let assigned = nodes.iter().flat_map(Node::assignments).map(|it| it.name.clone());
    let mut orphans: BTreeSet<_> =
        assigned.chain(present.iter().filter_map(|it| it.owner?.parse().ok())).collect();
    orphans.retain(|name| runtimes.iter().all(|runtime| runtime.name != *name));
    let known =
        runtimes.iter().zip(conflicts).map(|(runtime, conflict)| Subject::of(runtime, conflict));
    known.chain(orphans.into_iter().map(Subject::orphan)).collect()
}

/// The changes that leave a node with a ready label for each class that it has proven.
fn class_labels(
    node: &Node<'_>,
    subjects: &[Subject<'_>],
    classes: &[Classes<'_>],
) -> BTreeMap<String, Option<&'static str>> {
    let present = node.labels.keys().filter(|key| key.starts_with(labels::CLASS_PREFIX));
    let mut wanted: BTreeMap<_, _> = present.map(|key| (key.clone(), None)).collect();
    for (subject, classes) in subjects.iter().zip(classes) {
        // Without a spec that can be read, nothing can be decided about a runtime's labels.
        if subject.spec.is_none() && !subject.leaving {
            wanted.retain(|key, _| !classes.retained.iter().any(|it| *key == labels::class(it)));
        }
        let proven = classes.served.iter().filter(|(_, handler)| subject.serves(node, handler));
        wanted.extend(proven.map(|(class, _)| (labels::class(&class.name), Some(labels::READY))));
    }
    wanted.retain(|key, value| node.label(key) != *value);
    wanted
}
