//! Whether a node may lose the classes that its next turn would take away.
//!
//! The installer sees only sandboxes. A pod that is bound and has none yet, since it waits for a
//! volume or its node has just booted, is seen only here.

use shimwright_api::labels;

use super::node_labels::{Loss, holds_label};
use super::subject::{OwnClass, Subject};
use super::{BoundPod, Node};

/// The most pods that one message names.
const NAMED_PODS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Clearance {
    /// The turn takes no class away.
    NotNeeded,
    /// Pods need a class that would go.
    PodsInTheWay,
    /// New pods can still find the node by a class's label.
    StillLabelled,
    PodsUnknown,
    Clear,
}

/// The classes that a node's next turn would take away.
pub(super) struct GoingClasses<'a>(Vec<&'a OwnClass>);

impl<'a> GoingClasses<'a> {
    pub(super) fn on(subject: &'a Subject<'_>, node: &Node<'_>) -> Self {
        let Some(orders) = subject.assignment(node) else { return Self(Vec::new()) };
        let classes = subject.own_classes.iter().chain(&subject.absent_classes);
        if !subject.wants(node) {
            return Self(classes.collect());
        }
        let Some(release) = subject.release else { return Self(Vec::new()) };
        let proven = subject.report(node).and_then(|report| report.proven.as_ref());
        let is_on_node = |class: &OwnClass| {
            let handler = class.handler.as_str();
            orders.payload.handler(handler).is_some()
                || proven.is_some_and(|proven| proven.handlers.iter().any(|name| *name == handler))
                || node.label(&class.label).is_some()
        };
        let stays = |class: &OwnClass| {
            release.payload.handler(&class.handler).is_some()
                && subject.selects_handler(node, &class.handler)
        };
        Self(classes.filter(|class| !stays(class) && is_on_node(class)).collect())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().map(|class| class.name.as_str())
    }

    pub(super) fn clearance(&self, node: &Node<'_>) -> Clearance {
        if self.0.is_empty() {
            Clearance::NotNeeded
        } else if !self.pods_in_the_way(node).is_empty() {
            Clearance::PodsInTheWay
        } else if self.0.iter().any(|class| class.is_open && node.label(&class.label).is_some()) {
            Clearance::StillLabelled
        } else if node.current_pods().is_none() {
            Clearance::PodsUnknown
        } else {
            Clearance::Clear
        }
    }

    pub(super) fn describe_pods(&self, node: &Node<'_>) -> String {
        let pods = self.pods_in_the_way(node);
        let names: Vec<_> = pods.iter().take(NAMED_PODS).map(|pod| pod.name.as_str()).collect();
        let more = match pods.len() - names.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        format!("a class that is to go is in use by {}{more}", names.join(", "))
    }

    /// Those of the classes, and those that keep an open class's label on the node: that label
    /// would draw new pods to a handler that is gone.
    fn pods_in_the_way<'n>(&self, node: &Node<'n>) -> Vec<&'n BoundPod> {
        let needs = |pod: &BoundPod, class: &OwnClass| {
            let keeps_label = node.label(&class.label).is_some()
                && holds_label(pod, &class.label, labels::READY, None, Loss::ForGood);
            pod.class.as_ref() == Some(&class.name) || class.is_open && keeps_label
        };
        let pods = node.known_pods().iter();
        pods.filter(|pod| self.0.iter().any(|class| needs(pod, class))).collect()
    }
}
