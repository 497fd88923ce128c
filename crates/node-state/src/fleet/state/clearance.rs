//! Whether a node may lose the classes that its next turn would take away, or give to a binary that
//! cannot share pods with the old one.
//!
//! The installer sees only sandboxes. Only the operator sees a pod that is bound and has no sandbox
//! yet, as when it waits for a volume or its node has just booted.

use shimwright_api::{Reason, labels};

use crate::fleet::input::node::Node;
use crate::fleet::input::pods::{BoundPod, Loss, holds_label};
use crate::fleet::state::runtime_view::{OwnClass, RuntimeView};

/// The most pods that one message names.
const NAMED_PODS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clearance {
    /// The turn takes no class away.
    NotNeeded,
    /// Pods need a class that would go.
    PodsInTheWay,
    /// New pods can still find the node by a class's label.
    StillLabelled,
    /// No running watch shows the node's pods.
    PodsUnknown,
    /// The classes can go.
    Clear,
}

/// The classes that a node's next turn would take away.
#[derive(Default)]
pub(crate) struct GoingClasses<'a> {
    classes: Vec<&'a OwnClass>,
    /// Whether the classes only go for as long as their binary is being replaced.
    come_back: bool,
}

impl<'a> GoingClasses<'a> {
    pub(crate) fn on(runtime: &'a RuntimeView<'_>, node: &Node<'_>) -> Self {
        let Some(assignment) = runtime.assignment(node) else { return Self::default() };
        let classes = runtime.own_classes.iter().chain(&runtime.absent_classes);
        if !runtime.wants(node) {
            return Self { classes: classes.collect(), come_back: false };
        }
        let Some(target) = runtime.target else { return Self::default() };
        let report = runtime.report(node);
        let proven = report.and_then(|report| report.proven.as_ref());
        let is_proven = |class: &OwnClass| {
            proven.is_some_and(|proven| {
                proven.handlers.iter().any(|name| name.as_str() == class.handler)
            })
        };
        let is_on_node = |class: &OwnClass| {
            assignment.payload.handler(&class.handler).is_some()
                || is_proven(class)
                || node.label(&class.label).is_some()
        };
        let stays = |class: &OwnClass| {
            target.payload.handler(&class.handler).is_some()
                && runtime.selects_handler(node, &class.handler)
        };
        // An installer that waits for a handler's pods leaves that handler out of its proof. At
        // its next turn, it trusts that no pod of the handler can start any more.
        let has_waited_for_pods = assignment.revision == target.revision
            && proven.is_some()
            && report.is_some_and(|report| {
                report.answers(assignment) && report.reason == Some(Reason::PodsRunning)
            });
        let is_withheld = |class: &OwnClass| has_waited_for_pods && !is_proven(class);
        let going =
            classes.filter(|class| is_on_node(class) && (!stays(class) || is_withheld(class)));
        let classes = Vec::from_iter(going);
        Self { come_back: classes.iter().all(|class| stays(class)), classes }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'a str> {
        self.classes.iter().map(|class| class.name.as_str())
    }

    pub(crate) fn clearance(&self, node: &Node<'_>) -> Clearance {
        if self.classes.is_empty() {
            Clearance::NotNeeded
        } else if !self.pods_in_the_way(node).is_empty() {
            Clearance::PodsInTheWay
        } else if self
            .classes
            .iter()
            .any(|class| class.is_open && node.label(&class.label).is_some())
        {
            Clearance::StillLabelled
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
        if self.come_back {
            format!("the new revision cannot take over {pods}; delete or move those pods")
        } else {
            format!("a class that is to go is in use by {pods}")
        }
    }

    /// The pods that run under one of the classes, and those that keep an open class's label on the
    /// node. That label would draw new pods to a handler that is gone.
    fn pods_in_the_way<'n>(&self, node: &Node<'n>) -> Vec<&'n BoundPod> {
        let needs = |pod: &BoundPod, class: &OwnClass| {
            let keeps_label = node.label(&class.label).is_some()
                && holds_label(pod, &class.label, labels::READY, None, Loss::ForGood);
            pod.class.as_ref() == Some(&class.name) || class.is_open && keeps_label
        };
        let pods = node.known_pods().iter();
        pods.filter(|pod| self.classes.iter().any(|class| needs(pod, class))).collect()
    }
}
