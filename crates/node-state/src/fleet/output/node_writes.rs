//! Puts together the planner's decisions for one node: its writes, its evictions and its pod watch.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{Assignment, labels};

use crate::fleet::input::evictions::Evictions;
use crate::fleet::input::reservations::{Reservations, Reserved};
use crate::fleet::output::classes::{Classes, ClassesByRuntime};
use crate::fleet::output::evictions::evictions_on;
use crate::fleet::output::node_labels::LabelPlan;
use crate::fleet::output::node_patch::NodePatch;
use crate::fleet::output::{startup_taints, taints};
use crate::fleet::schedule::assignments::{NewAssignments, Preconditions};
use crate::fleet::schedule::dispatch::Dispatcher;
use crate::fleet::state::clearance::Clearance;
use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::slot::Repair;

/// The writes for one node. The assignments go first, and the patch only if they were stored.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct NodeWrites<'a> {
    /// The node.
    pub name: &'a str,
    /// All the assignments of the NodeInstallation, if they change. With none left, it is deleted.
    pub assignments: Option<Vec<Assignment>>,
    /// The [`Reservations`] that must be stored before these writes are sent.
    pub reserve: Vec<Reserved>,
    /// The labels that the patch takes away. [`Reservations::release`] must be told first.
    pub released: BTreeMap<String, String>,
    /// The changes to the Node, if any.
    pub patch: Option<NodePatch>,
}

/// All that the planner has decided for one node.
#[derive(Default)]
pub(crate) struct NodeOutput<'a> {
    pub(crate) writes: Option<NodeWrites<'a>>,
    pub(crate) evictions: Option<Evictions>,
    /// Whether the next plans need to know the node's pods.
    pub(crate) needs_pods: bool,
}

impl<'a> NodeOutput<'a> {
    /// Decides the node's labels, and then offers it a turn, which `dispatcher` counts.
    pub(crate) fn of<'p>(
        view: &'p NodeView<'a, 'p>,
        classes: &ClassesByRuntime<'_>,
        dispatcher: &mut Dispatcher<'p>,
        reservations: &Reservations,
        now: Timestamp,
    ) -> Self {
        let node = view.node;
        // A node whose NodeInstallation cannot be read in full is left alone. What it serves is not
        // known, and assignments that were read in part cannot be written back.
        if !node.unreadable.is_empty() {
            return Self::default();
        }
        let label_plan = LabelPlan::of(view, classes, reservations);
        let evictions = evictions_on(view, dispatcher);
        let mut patch = NodePatch::of_labels(node, &label_plan);

        let has_no_pods_left = node.evicting.is_some_and(|progress| {
            Some(&progress.evictions) == evictions.as_ref() && progress.left.is_empty()
        });
        let preconditions = Preconditions {
            are_labels_settled: !patch.changes_a_class()
                && !label_plan.is_undecided
                && !reservations.holds(Reserved::ReadyLabel, node.name),
            is_drained: node.unschedulable && has_no_pods_left,
        };
        let grant = dispatcher.grant(view, preconditions.are_labels_settled);
        let steering =
            taints::steering(view, classes, &label_plan, evictions.as_ref(), grant.closes_node);
        patch.taints = taints::next(view, steering);
        // An empty NodeInstallation is deleted, which must wait while a late write could bring it back.
        let assignments = NewAssignments::of(view, grant, dispatcher, preconditions)
            .filter(|new| !(new.runtimes.is_empty() && reservations.may_recreate(node.name)));

        // The patch is sent only after the assignments, so the label never goes before the object.
        let has_installation = match &assignments {
            Some(new) => !new.runtimes.is_empty(),
            None => node.installation.is_some(),
        };
        patch.set_installer(view, has_installation);
        patch.set_cordon(view);
        let is_at_work = view.any(RuntimeOnNode::is_at_work)
            || assignments.as_ref().is_some_and(|new| new.starts_work)
            || view.reserved && node.annotations.contains_key(labels::PROTECTED);
        patch.set_protection(node, is_at_work);

        let needs_pods = view.any(|state| depends_on_pods(state, &classes[&state.runtime.name]))
            || label_plan.needs_pods()
            || reservations.released_from(node.name).is_some();

        let mut reserve = Vec::new();
        if assignments.as_ref().is_some_and(|new| new.start_turn) {
            reserve.push(Reserved::Turn);
        }
        if patch.adds_a_class() {
            reserve.push(Reserved::ReadyLabel);
        }
        let patch = if patch == NodePatch::default() {
            startup_taints::lifted(view, now).map(NodePatch::of_lift)
        } else {
            Some(patch)
        };
        let writes = (assignments.is_some() || patch.is_some()).then(|| NodeWrites {
            name: node.name,
            assignments: assignments.map(|new| new.runtimes),
            reserve,
            released: label_plan.released,
            patch,
        });
        Self { writes, evictions, needs_pods }
    }
}

/// Whether what happens next to the runtime on this node depends on the node's pods.
fn depends_on_pods(state: &RuntimeOnNode<'_>, classes: &Classes<'_>) -> bool {
    let is_decided = matches!(state.clearance, Clearance::NotNeeded | Clearance::StillOpen);
    let may_hold_repairs = state.assignment.is_some() && state.node.why_busy().is_some();
    state.turn.repair == Repair::Wanted
        || may_hold_repairs
        || !is_decided
        || classes.awaits_pods && state.assignment.is_some()
}
