//! Which nodes a spec's selectors choose. A selector that matches no node takes nothing away.

use shimwright_api::{Class, Name, NodeRuntimeSpec, Payload, State};

use super::Node;

/// One runtime's selectors, as they stand against the whole cluster.
pub(super) struct Selection<'a> {
    runtime: &'a Name,
    spec: &'a NodeRuntimeSpec,
    /// Whether the selectors, taken together, choose no node at all.
    pub(super) is_empty: bool,
    /// The classes whose selector matches none of the runtime's nodes.
    unmatched: Vec<&'a Class>,
}

impl<'a> Selection<'a> {
    pub(super) fn of(runtime: &'a Name, spec: &'a NodeRuntimeSpec, nodes: &[Node<'_>]) -> Self {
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
    pub(super) fn has_node(&self, node: &Node<'_>) -> bool {
        if self.is_empty {
            return self.ordered(node).is_some();
        }
        node.is_selected_by(self.spec)
            || node.is_in_pool(self.spec)
                && self.unmatched.iter().any(|class| self.has_already(node, class))
    }

    /// Whether the node is to have the class, if it is to have the runtime.
    pub(super) fn has_class(&self, node: &Node<'_>, class: &Class) -> bool {
        class.node_selector.matches(node.labels) || self.keeps(node, class)
    }

    /// Whether the node has the class only because its selectors match no node.
    pub(super) fn keeps(&self, node: &Node<'_>, class: &Class) -> bool {
        self.unmatched.iter().any(|other| other.name == class.name) && self.has_already(node, class)
    }

    /// Whether no class of this handler leaves the node out.
    pub(super) fn has_handler(&self, node: &Node<'_>, handler: &str) -> bool {
        let mut classes = self.spec.classes.iter();
        classes.all(|class| *class.handler() != handler || self.has_class(node, class))
    }

    /// Says so, if nodes keep something only because its selector matches no node.
    pub(super) fn describe_kept(&self, nodes: &[Node<'_>]) -> Option<String> {
        if self.is_empty {
            return nodes.iter().any(|node| self.ordered(node).is_some()).then(|| {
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
        self.ordered(node)
            .is_some_and(|payload| payload.handler(class.handler().as_str()).is_some())
    }

    /// What the node has been told to install.
    fn ordered<'n>(&self, node: &Node<'n>) -> Option<&'n Payload> {
        let orders = node.installation?.spec.runtime(self.runtime)?;
        (orders.state == State::Present).then_some(&*orders.payload)
    }
}
