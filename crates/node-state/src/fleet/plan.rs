//! The planner's sequence, from the cluster to the next writes.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{Name, NodeRuntimeSpec, Phase, labels};

use crate::fleet::input::evictions::Evictions;
use crate::fleet::input::node::Node;
use crate::fleet::input::present_class::PresentClass;
use crate::fleet::input::reservations::Reservations;
use crate::fleet::input::runtime::{HashedPayload, Runtime};
use crate::fleet::output::builds::BuildPlan;
use crate::fleet::output::classes::{Classes, ClassesByRuntime};
use crate::fleet::output::jobs::JobPlan;
use crate::fleet::output::node_writes::{NodeOutput, NodeWrites};
use crate::fleet::schedule::dispatch::{Dispatcher, in_turn_order};
use crate::fleet::schedule::rollout::RolloutSummary;
use crate::fleet::state::canary::Gate;
use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::restraint;
use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;
use crate::fleet::state::runtime_view::RuntimeView;
use crate::fleet::state::upcoming::Upcoming;
use crate::fleet::status::runtime_status::RuntimeStatus;

/// The next writes.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Plan<'a> {
    /// The nodes that need a write.
    pub nodes: Vec<NodeWrites<'a>>,
    /// Every runtime, including those whose NodeRuntime is gone.
    pub runtimes: Vec<RuntimePlan<'a>>,
    /// By node, the pods to evict. Evictions go on for as long as plans list them.
    pub evictions: BTreeMap<&'a str, Evictions>,
    /// The nodes whose pods the next plans need to know.
    pub pod_watches: Vec<&'a str>,
    /// When to plan again, even if nothing has changed.
    pub deadline: Option<Timestamp>,
}

/// What the planner has decided for one runtime.
#[derive(Debug)]
#[non_exhaustive]
pub struct RuntimePlan<'a> {
    /// The runtime's name.
    pub name: Name,
    /// The runtime's spec, if that can be used.
    pub spec: Option<&'a NodeRuntimeSpec>,
    /// The RuntimeClasses that the runtime should have now.
    pub classes: Classes<'a>,
    /// The build Jobs to create and to delete.
    pub builds: BuildPlan<'a>,
    /// The Jobs to create and to delete for the runtime's own `jobs`.
    pub jobs: JobPlan<'a>,
    /// How far the rollout has got.
    pub status: RuntimeStatus,
    /// A revision to record as the runtime's last proven one.
    pub newly_proven: Option<&'a HashedPayload>,
    /// Whether the next plans need to know the pods that `rollout.holdForPods` selects.
    pub needs_holding_pods: bool,
    /// Set once a deleted runtime has nothing left to wait for, so that its finalizer can go.
    pub finished_deletion: Option<FinishedDeletion<'a>>,
}

/// The end of a runtime's deletion.
#[derive(Debug)]
#[non_exhaustive]
pub struct FinishedDeletion<'a> {
    /// The nodes that the deletion gave up on. Each is cleaned if it returns.
    pub abandoned_nodes: Vec<&'a str>,
}

/// Plans the next writes. If two runtimes ask for the same class, handler or setting and neither
/// has it yet, the one that comes first in `runtimes` wins.
///
/// Each runtime must have a name of its own.
pub fn plan<'a>(
    runtimes: &'a [Runtime],
    nodes: &[Node<'a>],
    present: &[PresentClass<'_>],
    reservations: &Reservations,
    now: Timestamp,
) -> Plan<'a> {
    let mut all = Vec::new();
    let rest =
        plan_streaming(runtimes, nodes, present, reservations, now, |writes| all.push(writes));
    Plan { nodes: all, ..rest }
}

/// Like [`plan()`], but gives each node's writes to `on_writes` as soon as they are decided, and
/// leaves [`Plan::nodes`] empty. A plan may have writes for thousands of nodes while the
/// reservations have room for a few hundred, and this way the rest are never held all at once.
pub fn plan_streaming<'a>(
    runtimes: &'a [Runtime],
    nodes: &[Node<'a>],
    present: &[PresentClass<'_>],
    reservations: &Reservations,
    now: Timestamp,
    mut on_writes: impl FnMut(NodeWrites<'a>),
) -> Plan<'a> {
    // Work out where each runtime stands on each node, and group that by node and by runtime.
    let runtimes = RuntimeView::all(runtimes, nodes, present, now);
    let by_node: Vec<_> =
        nodes.iter().map(|node| NodeView::of(node, &runtimes, reservations, now)).collect();
    let by_runtime: Vec<_> =
        runtimes.iter().map(|runtime| RuntimeOnFleet::of(runtime, &by_node, now)).collect();

    // A node's labels depend on which classes take pods, so the classes come first.
    let classes: ClassesByRuntime<'_> = by_runtime
        .iter()
        .map(|fleet| (fleet.runtime.name.clone(), Classes::of(fleet, present)))
        .collect();

    // Offer each node a turn, for as long as the budgets last.
    let mut plan = Plan::default();
    let mut dispatcher = Dispatcher::new(&by_runtime, &by_node, now);
    for view in in_turn_order(&by_node) {
        let output = NodeOutput::of(view, &classes, &mut dispatcher, reservations, now);
        if let Some(writes) = output.writes {
            on_writes(writes);
        }
        if let Some(evictions) = output.evictions {
            plan.evictions.insert(view.node.name, evictions);
        }
        if output.needs_pods {
            plan.pod_watches.push(view.node.name);
        }
    }

    // A status says why nodes had to wait, so the statuses come last.
    for fleet in &by_runtime {
        let name = &fleet.runtime.name;
        plan.add_runtime(fleet, classes[name].clone(), dispatcher.summary(name), nodes, now);
    }
    plan.deadline = next_deadline(&runtimes, &by_node, reservations, now);
    plan
}

impl<'a> Plan<'a> {
    fn add_runtime(
        &mut self,
        fleet: &RuntimeOnFleet<'a, '_>,
        classes: Classes<'a>,
        rollout: RolloutSummary,
        nodes: &[Node<'_>],
        now: Timestamp,
    ) {
        let upcoming = Upcoming::all(fleet);
        self.runtimes.push(RuntimePlan {
            name: fleet.runtime.name.clone(),
            spec: fleet.runtime.spec,
            builds: BuildPlan::of(fleet, &upcoming),
            status: RuntimeStatus::of(fleet, &classes, &upcoming, rollout, now),
            jobs: JobPlan::of(fleet),
            newly_proven: newly_proven(fleet, rollout),
            needs_holding_pods: fleet.needs_holding_pods(),
            finished_deletion: finished_deletion(fleet, nodes),
            classes,
        });
    }
}

/// The runtime's target, if nodes have proven it and it is not recorded yet.
fn newly_proven<'a>(
    fleet: &RuntimeOnFleet<'a, '_>,
    rollout: RolloutSummary,
) -> Option<&'a HashedPayload> {
    let runtime = fleet.runtime;
    if runtime.is_target_proven() || rollout.is_halted || !fleet.has(Phase::Installed) {
        return None;
    }
    // New nodes get the recorded revision at once, so it must be one that any node may have.
    if fleet.gate != Gate::Open {
        return None;
    }
    let is_spreading = fleet.nodes.iter().any(|state| {
        // A fleet may never be free of held nodes, so they are not waited for. A joining node is,
        // since a later record would make it an old node that has no runtime.
        let is_passed_over = restraint::is_held_for_pods(state) && !restraint::is_joining(state);
        state.node.takes_assignments()
            && !is_passed_over
            && state.refusal.is_none()
            && matches!(state.phase, Phase::WaitingToInstall | Phase::Installing)
    });
    // A revision normally counts as proven once its rollout has ended. A runtime's first revision
    // counts after one success, since new nodes have nothing else to get.
    let is_first = runtime.proven.is_none() && !fleet.has(Phase::FailedToInstall);
    if is_first || !is_spreading { runtime.target } else { None }
}

fn finished_deletion<'a>(
    fleet: &RuntimeOnFleet<'a, '_>,
    nodes: &[Node<'_>],
) -> Option<FinishedDeletion<'a>> {
    let has_idle_installer = |node: &Node<'_>| {
        node.assignments().is_empty()
            && node.label(labels::INSTALLER).is_some()
            && node.can_be_written()
    };
    let is_finished = fleet.runtime.deleted.is_some()
        && fleet.awaited.is_empty()
        && fleet.runtime.own_classes.is_empty()
        && fleet.runtime.jobs.awaited.is_none()
        && fleet.runtime.jobs.mistake.is_none()
        && !nodes.iter().any(has_idle_installer);
    is_finished.then(|| FinishedDeletion { abandoned_nodes: fleet.abandoned.clone() })
}

/// The next moment at which the time alone changes the plan.
fn next_deadline(
    runtimes: &[RuntimeView<'_>],
    views: &[NodeView<'_, '_>],
    reservations: &Reservations,
    now: Timestamp,
) -> Option<Timestamp> {
    let of_turns = views.iter().flat_map(|view| &view.runtimes).filter_map(|state| state.deadline);
    let refusals =
        views.iter().flat_map(|view| view.node.refusals.iter().chain(view.node.refused_lift));
    of_turns
        .chain(reservations.next_expiry())
        .chain(runtimes.iter().filter_map(RuntimeView::gives_up_at))
        .chain(runtimes.iter().filter_map(|runtime| runtime.window.changes_at()))
        .chain(refusals.map(|refusal| refusal.retry_at))
        .filter(|deadline| *deadline > now)
        .min()
}
