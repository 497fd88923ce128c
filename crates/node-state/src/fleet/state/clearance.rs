//! Clearing: getting a node free of the pods that its next turn would harm. That turn may take a
//! class away, or make a switch that the class's pods cannot live through. A switch goes to a
//! binary that cannot share pods with the old one, or stops or adds a service or a snapshotter.
//!
//! The installer cannot decide this alone, since it sees only sandboxes. Only the operator sees a
//! pod that is bound and has no sandbox yet, as when the pod waits for a volume or its node has
//! just booted.

use shimwright_api::{Name, Reason, RuntimeReport, TaintEffect, labels};

use crate::fleet::input::node::Node;
use crate::fleet::input::pods::{BoundPod, Loss, holds_label};
use crate::fleet::state::runtime_view::{OwnClass, RuntimeView};

/// The most pods that one message names.
const NAMED_PODS: usize = 10;

/// Whether a node is clear for its next turn and, if not, why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clearance {
    /// The turn takes no class away, and makes no switch.
    NotNeeded,
    /// Pods need a class that would go or switch, or have yet to start under a default that would
    /// switch.
    PodsInTheWay,
    /// New pods of a class can still be scheduled to the node.
    StillOpen,
    /// No running watch shows the node's pods.
    PodsUnknown,
    /// The turn can start.
    Clear,
}

/// The classes that a node's next turn would take away, or switch.
#[derive(Default)]
pub(crate) struct GoingClasses<'a> {
    classes: Vec<&'a OwnClass>,
    /// The classes that stay, and switch to another binary or service. The installer relies on the
    /// operator to let none of their containers start during the next turn: an undo would take the
    /// new binary or service away from such a container.
    switching: Vec<&'a OwnClass>,
    /// Whether the switch is of a default, and so concerns the pods of no class too.
    switches_default: bool,
}

impl<'a> GoingClasses<'a> {
    pub(crate) fn on(runtime: &'a RuntimeView<'_>, node: &Node<'_>) -> Self {
        let Some(assignment) = runtime.assignment(node) else { return Self::default() };
        let classes = runtime.own_classes.iter().chain(&runtime.absent_classes);
        if !runtime.wants(node) {
            return Self { classes: classes.collect(), ..Self::default() };
        }
        let Some(target) = runtime.target else { return Self::default() };
        let proven = runtime.report(node).and_then(|report| report.proven.as_ref());
        let is_on_node = |class: &OwnClass| {
            let handler = class.handler.as_str();
            assignment.payload.handler(handler).is_some()
                || proven.is_some_and(|proven| proven.handlers.iter().any(|name| *name == handler))
                || node.label(&class.label).is_some()
        };
        let stays = |class: &OwnClass| {
            target.payload.handler(&class.handler).is_some()
                && runtime.selects_handler(node, &class.handler)
        };
        let has_waited_for_pods = assignment.revision == target.revision
            && runtime.report(node).is_some_and(|report| {
                report.answers(assignment) && report.reason == Some(Reason::PodsRunning)
            });
        let mut switching: Vec<&OwnClass> = Vec::new();
        if has_waited_for_pods {
            switching.extend(withheld_classes(runtime, node).filter(|class| stays(class)));
        }
        let going = classes.filter(|class| !stays(class) && is_on_node(class));
        let is_switching =
            |name: &Name| switching.iter().any(|class| name.as_str() == class.handler);
        let switches_default = has_waited_for_pods && target.payload.serves_default_snapshotter()
            || target.payload.default_handler().is_some_and(|handler| is_switching(&handler.name));
        Self { classes: going.collect(), switching, switches_default }
    }

    /// Whether the turn needs a node that takes no new pods at all. Removing the ready label would
    /// not do for the pods of no class, nor for a RuntimeClass that does not select that label.
    pub(crate) fn needs_closed_node(&self) -> bool {
        self.switches_default || !self.switching.is_empty()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'a str> {
        self.classes.iter().chain(&self.switching).map(|class| class.name.as_str())
    }

    pub(crate) fn clearance(&self, node: &Node<'_>) -> Clearance {
        let has_label = |class: &&OwnClass| class.is_open && node.label(&class.label).is_some();
        // A class that switches loses its ready label too, since a pod may tolerate the taint that
        // closes the node. But the label stays while a bound pod selects it, as a DaemonSet's may for
        // ever. Then the turn relies on the taint alone.
        let can_lose_label = |class: &&OwnClass| {
            let keeps_it = |pod: &BoundPod| {
                holds_label(pod, &class.label, labels::READY, None, Loss::Temporary)
            };
            has_label(class) && !node.known_pods().iter().any(keeps_it)
        };
        if self.classes.is_empty() && !self.needs_closed_node() {
            Clearance::NotNeeded
        } else if !self.pods_in_the_way(node).is_empty() {
            Clearance::PodsInTheWay
        } else if self.classes.iter().any(has_label)
            || self.switching.iter().any(can_lose_label)
            || self.needs_closed_node() && !is_closed(node)
        {
            Clearance::StillOpen
        } else if node.current_pods().is_none() {
            Clearance::PodsUnknown
        } else {
            Clearance::Clear
        }
    }

    pub(crate) fn describe_pods(&self, node: &Node<'_>) -> String {
        let pods = self.pods_in_the_way(node);
        let names: Vec<_> = pods.iter().take(NAMED_PODS).map(|pod| pod.name.as_str()).collect();
        let more = match pods.len() - names.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let pods = format!("{}{more}", names.join(", "));
        if self.classes.is_empty() && self.switching.is_empty() {
            format!(
                "the upgrade changes a binary or the services of the runtime, and waits for {pods} to start, or to be deleted"
            )
        } else if self.classes.is_empty() {
            format!(
                "the upgrade changes a binary or the services of the runtime, and waits for {pods}; delete or move those pods"
            )
        } else {
            format!(
                "a class that is to go is in use by {pods}; the node keeps it until those pods end or are deleted"
            )
        }
    }

    /// The pods that hold the turn up: those of a class that goes or switches, and those that select
    /// the ready label of one that goes and is still open. That label would stay for them, and draw
    /// new pods to a handler that is gone.
    fn pods_in_the_way<'n>(&self, node: &Node<'n>) -> Vec<&'n BoundPod> {
        let needs = |pod: &BoundPod, class: &OwnClass| {
            let keeps_label = node.label(&class.label).is_some()
                && holds_label(pod, &class.label, labels::READY, None, Loss::ForGood);
            pod.class.as_ref() == Some(&class.name) || class.is_open && keeps_label
        };
        let is_in_the_way = |pod: &&BoundPod| {
            self.classes.iter().any(|class| needs(pod, class))
                || self.switching.iter().any(|class| pod.class.as_ref() == Some(&class.name))
                || pod.is_waiting && self.switches_default
        };
        node.known_pods().iter().filter(is_in_the_way).collect()
    }
}

/// The classes that the node has served, and that its installer has taken out of its report so
/// that they get no new pods.
pub(crate) fn withheld_classes<'a>(
    runtime: &'a RuntimeView<'_>,
    node: &Node<'_>,
) -> impl Iterator<Item = &'a OwnClass> {
    let report = runtime.report(node);
    runtime.own_classes.iter().filter(move |class| {
        let is_its_handler = |handler: &Name| handler.as_str() == class.handler;
        match report {
            Some(report) if report.proof.is_some() => report.withheld().any(is_its_handler),
            // Release 0.1.0 stored no proof, so only the label shows that the class was served.
            Some(RuntimeReport { proven: Some(proven), .. }) => {
                node.label(&class.label).is_some() && !proven.handlers.iter().any(is_its_handler)
            }
            _ => false,
        }
    })
}

/// Whether our taint keeps the scheduler from sending the node any new pod.
pub(crate) fn is_closed(node: &Node<'_>) -> bool {
    let effect = TaintEffect::NoSchedule.to_string();
    node.taints.iter().any(|taint| taint.key == labels::UNAVAILABLE && taint.effect == effect)
}
