//! Which nodes a spec's selectors choose. A selector that matches no node is likely a typo, so the
//! nodes that have the runtime or the class keep it.

use shimwright_api::{Class, Name, NodeRuntimeSpec, Payload, State};

use crate::fleet::input::node::Node;

/// One runtime's selectors, as they stand against the whole cluster.
pub(crate) struct Selection<'a> {
    runtime: &'a Name,
    spec: &'a NodeRuntimeSpec,
    /// Whether the selectors, taken together, choose no node at all.
    pub(crate) is_empty: bool,
    /// The classes whose selector matches none of the runtime's nodes.
    unmatched: Vec<&'a Class>,
}

impl<'a> Selection<'a> {
    pub(crate) fn of(runtime: &'a Name, spec: &'a NodeRuntimeSpec, nodes: &[Node<'_>]) -> Self {
        let is_matched = |class: &Class| {
            nodes
                .iter()
                .any(|node| node.is_in_pool(spec) && class.node_selector.matches(node.labels))
        };
        Self {
            runtime,
            spec,
            is_empty: !nodes.iter().any(|node| node.is_selected_by(spec)),
            unmatched: spec.classes.iter().filter(|class| !is_matched(class)).collect(),
        }
    }

    /// Whether the node is to have the runtime.
    pub(crate) fn has_node(&self, node: &Node<'_>) -> bool {
        if self.is_empty {
            return self.assigned(node).is_some();
        }
        node.is_selected_by(self.spec)
            || node.is_in_pool(self.spec)
                && self.unmatched.iter().any(|class| self.has_already(node, class))
    }

    /// Whether the node is to have the class, if it is to have the runtime.
    pub(crate) fn has_class(&self, node: &Node<'_>, class: &Class) -> bool {
        class.node_selector.matches(node.labels) || self.keeps(node, class)
    }

    /// Whether the node has the class only because its selectors match no node.
    pub(crate) fn keeps(&self, node: &Node<'_>, class: &Class) -> bool {
        self.unmatched.iter().any(|other| other.name == class.name) && self.has_already(node, class)
    }

    /// Whether the selector of the handler's class lets the node have it. That is also true of a
    /// handler that is not in the spec.
    pub(crate) fn has_handler(&self, node: &Node<'_>, handler: &str) -> bool {
        let mut classes = self.spec.classes.iter();
        classes.all(|class| *class.handler() != handler || self.has_class(node, class))
    }

    /// The message for the status, if nodes keep something only because its selector matches no
    /// node.
    pub(crate) fn describe_kept(&self, nodes: &[Node<'_>]) -> Option<String> {
        if self.is_empty {
            return nodes.iter().any(|node| self.assigned(node).is_some()).then(|| {
                "nodeSelector matches no Linux node, so the nodes that have the runtime keep it, \
                 and none is changed; correct the selector, or delete the NodeRuntime"
                    .to_owned()
            });
        }
        let is_kept = |class: &&&Class| {
            nodes.iter().any(|node| node.is_in_pool(self.spec) && self.has_already(node, class))
        };
        Some(format!(
            "the nodeSelector of the class {} matches no node, so the nodes that have the class \
             keep it; correct the selector, or drop the class",
            self.unmatched.iter().find(is_kept)?.name
        ))
    }

    fn has_already(&self, node: &Node<'_>, class: &Class) -> bool {
        self.assigned(node)
            .is_some_and(|payload| payload.handler(class.handler().as_str()).is_some())
    }

    /// What the node has been told to install.
    fn assigned<'n>(&self, node: &Node<'n>) -> Option<&'n Payload> {
        let assignment = node.assignment(self.runtime)?;
        (assignment.state == State::Present).then_some(&*assignment.payload)
    }
}
