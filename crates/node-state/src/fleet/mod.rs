//! The operator's decisions. [`plan`] looks at the whole cluster and gives the next writes.
//!
//! It remembers nothing, so a new operator carries on where the last one stopped. A step that must
//! follow another is planned only once the first one can be seen.

mod budget;
mod builds;
mod claims;
mod classes;
mod clearance;
mod dispatch;
mod evictions;
mod forecast;
mod marks;
mod model;
mod node_labels;
mod node_plan;
mod pins;
mod platforms;
mod pods;
mod progress;
mod reservations;
mod selection;
mod silenced;
mod standing;
mod startup_taints;
mod subject;
mod taints;
mod verdict;
mod wave;

use std::collections::BTreeSet;

pub use builds::{BuildOrder, BuildPlan, BuildState};
pub use classes::Classes;
use dispatch::Dispatcher;
pub use evictions::Evictions;
pub use forecast::{Effect, Forecast, NodeChange, forecast};
use k8s_openapi::jiff::Timestamp;
pub use marks::Marks;
pub use model::{Node, PresentClass, Refusal, Release, Runtime};
pub use node_plan::NodePlan;
use node_plan::NodePlanner;
pub use pods::{BoundPod, NodePods};
pub use progress::{Failure, Progress};
pub use reservations::{Reservations, Reserved};
use shimwright_api::{Name, NodeRuntimeSpec, Phase, labels};
use standing::{Activity, Standing};
use subject::Subject;

/// The next writes.
#[derive(Debug)]
#[non_exhaustive]
pub struct Plan<'a> {
    /// The nodes that need a write.
    pub nodes: Vec<NodePlan<'a>>,
    /// Every runtime, those whose NodeRuntime is gone included.
    pub runtimes: Vec<RuntimePlan<'a>>,
    /// The nodes from which pods are to be evicted, for as long as plans say so.
    pub evictions: Vec<(&'a str, Evictions)>,
    /// The nodes whose pods the next plans need to know.
    pub pod_watches: Vec<&'a str>,
    /// When to plan again, even if nothing has changed.
    pub deadline: Option<Timestamp>,
}

/// What follows for one runtime.
#[derive(Debug)]
#[non_exhaustive]
pub struct RuntimePlan<'a> {
    /// The runtime.
    pub name: Name,
    /// Its spec, if that can be read.
    pub spec: Option<&'a NodeRuntimeSpec>,
    /// The RuntimeClasses that it should have now.
    pub classes: Classes<'a>,
    /// The changes to its builds.
    pub builds: BuildPlan<'a>,
    /// How far it has got.
    pub progress: Progress,
    /// A revision to record as its last proven one.
    pub newly_proven: Option<&'a Release>,
    /// If its finalizer can go: the nodes that were given up on, and are cleaned if they return.
    pub released: Option<Vec<&'a str>>,
}

/// One node, and where each runtime stands on it.
struct Row<'a, 'n> {
    node: &'n Node<'a>,
    /// Whether a turn for it may be on its way.
    reserved: bool,
    standings: Vec<Option<Standing<'n>>>,
}

impl<'n> Row<'_, 'n> {
    fn each(&self) -> impl Iterator<Item = (usize, &Standing<'n>)> {
        self.standings.iter().enumerate().filter_map(|(index, it)| Some((index, it.as_ref()?)))
    }

    fn is(&self, activity: Activity) -> bool {
        self.each().any(|(_, it)| it.activity == activity)
    }

    fn holds_slot(&self) -> bool {
        self.reserved || self.each().any(|(_, standing)| standing.holds_slot())
    }

    /// What a reserved turn is for is not known, so it counts against every runtime.
    fn counts_against(&self, runtime: usize) -> bool {
        self.reserved
            || self.holds_slot() && self.standings[runtime].is_some_and(|it| it.orders.is_some())
    }
}

/// Plans the next writes. Where two runtimes make the same new claim, the earlier one wins.
pub fn plan<'a>(
    runtimes: &'a [Runtime],
    nodes: &[Node<'a>],
    present: &[PresentClass<'_>],
    reservations: &Reservations,
    now: Timestamp,
) -> Plan<'a> {
    let subjects = subjects(runtimes, nodes, present);
    let row = |node| Row {
        node,
        reserved: reservations.holds(Reserved::Turn, node.name),
        standings: subjects.iter().map(|it| Standing::of(it, node, now)).collect(),
    };
    let rows: Vec<_> = nodes.iter().map(row).collect();
    let column = |index: usize| -> Vec<_> {
        rows.iter().filter_map(|it| Some((it.node, it.standings[index].as_ref()?))).collect()
    };
    let (mut awaited, mut abandoned, mut classes) = (Vec::new(), Vec::new(), Vec::new());
    for (index, subject) in subjects.iter().enumerate() {
        let is_late = subject.gives_up_at().is_some_and(|at| now >= at);
        let (lost, rest): (Vec<_>, Vec<_>) = column(index).into_iter().partition(|(node, it)| {
            is_late
                && !it.is_droppable
                && (!node.takes_orders() || it.phase == Phase::FailedToUninstall)
        });
        classes.push(Classes::of(subject, &rest, present));
        awaited.push(rest.len());
        abandoned.push(lost);
    }

    let mut dispatcher = Dispatcher::new(&subjects, &rows, now);
    let mut plan = Plan {
        nodes: Vec::new(),
        runtimes: Vec::new(),
        evictions: Vec::new(),
        pod_watches: Vec::new(),
        deadline: None,
    };
    let planner =
        NodePlanner { subjects: &subjects, classes: &classes, present, reservations, now };
    for index in Dispatcher::queue(&rows) {
        planner.add(&rows[index], &mut dispatcher, &mut plan);
    }

    let installer_lingers = nodes.iter().any(|node| {
        node.assignments().is_empty()
            && node.label(labels::INSTALLER).is_some()
            && node.can_be_written()
    });
    for (index, (subject, classes)) in subjects.iter().zip(classes).enumerate() {
        let standings = column(index);
        let has = |phase| standings.iter().any(|(_, it)| it.phase == phase);
        let is_gone = subject.leaving.is_some()
            && awaited[index] == 0
            && !installer_lingers
            && subject.own(present).next().is_none();
        let is_recorded =
            |release: &&Release| subject.proven.is_some_and(|it| it.0.revision == release.revision);
        let is_overdue = subject.gives_up_at().is_some_and(|at| now >= at)
            || standings.iter().any(|(_, it)| it.has_waited_too_long);
        let is_spreading = standings.iter().any(|(node, it)| {
            node.takes_orders()
                && it.refusal.is_none()
                && matches!(it.phase, Phase::WaitingToInstall | Phase::Installing)
        });
        // One success is enough only while new nodes have nothing better to get.
        let is_first = subject.proven.is_none() && !has(Phase::FailedToInstall);
        let is_proven =
            has(Phase::Installed) && !dispatcher.is_halted(index) && (is_first || !is_spreading);
        let queue = progress::Queue {
            wait: dispatcher.wait(index),
            is_halted: dispatcher.is_halted(index),
            is_overdue,
        };
        plan.runtimes.push(RuntimePlan {
            name: subject.name.clone(),
            spec: subject.spec,
            builds: subject.builds.plan(&standings),
            progress: Progress::of(subject, &standings, &classes, present, queue),
            newly_proven: subject.release.filter(|it| !is_recorded(it) && is_proven),
            released: is_gone.then(|| abandoned[index].iter().map(|(node, _)| node.name).collect()),
            classes,
        });
    }
    let of_nodes = rows.iter().flat_map(|row| row.each().filter_map(|(_, it)| it.deadline));
    plan.deadline = of_nodes
        .chain(reservations.next_expiry())
        .chain(subjects.iter().filter_map(Subject::gives_up_at))
        .chain(nodes.iter().flat_map(|node| node.refusals).map(|refusal| refusal.retry_at))
        .chain(nodes.iter().filter_map(|node| Some(node.refused_lift?.retry_at)))
        .filter(|at| *at > now)
        .min();
    plan
}

/// Every runtime, and one that is leaving for each name that has outlived its NodeRuntime.
fn subjects<'a>(
    runtimes: &'a [Runtime],
    nodes: &[Node<'_>],
    present: &[PresentClass<'_>],
) -> Vec<Subject<'a>> {
    let conflicts = claims::conflicts(runtimes, nodes, present);
    let assigned = nodes.iter().flat_map(Node::assignments).map(|it| it.name.as_str());
    let names = assigned.chain(present.iter().filter_map(|it| it.owner));
    let leftovers: BTreeSet<_> =
        names.filter(|name| runtimes.iter().all(|it| it.name != *name)).collect();
    let known = runtimes
        .iter()
        .zip(conflicts)
        .map(|(runtime, conflict)| Subject::of(runtime, conflict, nodes));
    let leftovers = leftovers.into_iter().filter_map(|name| name.parse().ok());
    let mut subjects: Vec<_> = known.chain(leftovers.map(Subject::leftover)).collect();
    for subject in &mut subjects {
        subject.find_own_classes(present);
        subject.find_absent_classes(present, nodes);
    }
    subjects
}
