//! Puts together all that follows for one node.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{Assignment, labels};

use super::clearance::Clearance;
use super::dispatch::{Dispatcher, Readiness};
use super::node_labels::LabelPlan;
use super::subject::Subject;
use super::{
    Classes, Evictions, Marks, Plan, PresentClass, Reservations, Reserved, Row, startup_taints,
    taints,
};

/// The writes for one node. Its orders go first, and its marks only if that worked.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct NodePlan<'a> {
    /// The node.
    pub name: &'a str,
    /// Its NodeInstallation's new runtimes, if they change. With none left, it is deleted.
    pub orders: Option<Vec<Assignment>>,
    /// The [`Reservations`] that must be stored before these writes are sent.
    pub reserve: Vec<Reserved>,
    /// The labels that its marks take away. [`Reservations::release`] must be told first.
    pub released: BTreeMap<String, String>,
    /// The changes to its Node, if any.
    pub marks: Option<Marks>,
}

/// What every node's plan is made from. The slices of runtimes are in one order.
pub(super) struct NodePlanner<'p> {
    pub(super) subjects: &'p [Subject<'p>],
    pub(super) classes: &'p [Classes<'p>],
    pub(super) present: &'p [PresentClass<'p>],
    pub(super) reservations: &'p Reservations,
    pub(super) now: Timestamp,
}

impl NodePlanner<'_> {
    /// Adds the node's writes, its evictions and its need of a watch to `plan`.
    pub(super) fn add<'a: 'd, 'd>(
        &self,
        row: &Row<'a, '_>,
        dispatcher: &mut Dispatcher<'d>,
        plan: &mut Plan<'a>,
    ) {
        let Self { subjects, classes, present, reservations, now } = *self;
        let node = row.node;
        // What it serves is not known, and orders that were read in part cannot be written back.
        if !node.unreadable.is_empty() {
            return;
        }
        let label_plan = LabelPlan::of(row, subjects, classes, reservations);
        let evictions = Evictions::on(row, subjects, present);
        let mut marks = Marks::of_labels(node, &label_plan);
        let steering = taints::steering(row, subjects, classes, &label_plan, evictions.as_ref());
        marks.taints = taints::next(row, steering);

        let has_no_pods_left = node.evicting.is_some_and(|(under_way, left)| {
            Some(under_way) == evictions.as_ref() && left.is_empty()
        });
        let readiness = Readiness {
            are_labels_settled: !marks.changes_a_class()
                && !label_plan.is_undecided
                && !reservations.holds(Reserved::ReadyLabel, node.name),
            is_drained: node.unschedulable && has_no_pods_left,
        };
        let orders = (dispatcher.orders(row, readiness))
            .filter(|orders| !(orders.runtimes.is_empty() && reservations.may_recreate(node.name)));
        marks.set_installer(row, node.installation.is_some() || orders.is_some());
        marks.set_cordon(row);
        let is_at_work = row.each().any(|(_, standing)| standing.is_at_work())
            || orders.as_ref().is_some_and(|orders| orders.starts_work)
            || row.reserved && node.annotations.contains_key(labels::PROTECTED);
        marks.set_protection(node, is_at_work);

        let turns_on_pods = row.each().any(|(index, standing)| {
            let is_decided =
                matches!(standing.clearance, Clearance::NotNeeded | Clearance::StillLabelled);
            standing.wants_repair
                || !is_decided
                || classes[index].awaits_pods && standing.orders.is_some()
        });
        if turns_on_pods
            || label_plan.needs_pods()
            || reservations.released_from(node.name).is_some()
        {
            plan.pod_watches.push(node.name);
        }
        plan.evictions.extend(evictions.map(|evictions| (node.name, evictions)));

        let mut reserve = Vec::new();
        if orders.as_ref().is_some_and(|orders| orders.start_turn) {
            reserve.push(Reserved::Turn);
        }
        if marks.adds_a_class() {
            reserve.push(Reserved::ReadyLabel);
        }
        let lift = || startup_taints::lifted(row, subjects, now).map(Marks::of_lift);
        let marks = (marks != Marks::default()).then_some(marks).or_else(lift);
        if orders.is_some() || marks.is_some() {
            plan.nodes.push(NodePlan {
                name: node.name,
                orders: orders.map(|orders| orders.runtimes),
                reserve,
                released: label_plan.released,
                marks,
            });
        }
    }
}
