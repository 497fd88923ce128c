//! One node, with all its runtimes.

use k8s_openapi::jiff::Timestamp;
use shimwright_api::Name;

use crate::fleet::input::node::Node;
use crate::fleet::input::reservations::{Reservations, Reserved};
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::runtime_view::RuntimeView;
use crate::fleet::state::slot::Slot;

pub(crate) struct NodeView<'a, 'p> {
    pub(crate) node: &'p Node<'a>,
    /// Whether a write that gives the node a turn may be on its way to the API server.
    pub(crate) reserved: bool,
    /// The runtimes that the node has or is to have, in the order of the plan's input.
    pub(crate) runtimes: Vec<RuntimeOnNode<'p>>,
}

impl<'a, 'p> NodeView<'a, 'p> {
    pub(crate) fn of(
        node: &'p Node<'a>,
        runtimes: &'p [RuntimeView<'a>],
        reservations: &Reservations,
        now: Timestamp,
    ) -> Self {
        let mut on_node = Vec::with_capacity(runtimes.len());
        on_node.extend(runtimes.iter().filter_map(|runtime| RuntimeOnNode::of(runtime, node, now)));
        // Spare room adds up over thousands of nodes.
        on_node.shrink_to_fit();
        Self { node, reserved: reservations.holds(Reserved::Turn, node.name), runtimes: on_node }
    }

    pub(crate) fn runtime(&self, name: &Name) -> Option<&RuntimeOnNode<'p>> {
        self.runtimes.iter().find(|state| state.runtime.name == *name)
    }

    /// Whether something holds for any of the node's runtimes.
    pub(crate) fn any(&self, holds: impl Fn(&RuntimeOnNode<'p>) -> bool) -> bool {
        self.runtimes.iter().any(holds)
    }

    /// Whether the node joined after every runtime that it has been given was proven.
    pub(crate) fn is_new(&self) -> bool {
        !self.any(|state| state.assignment.is_some() && !state.runtime.predates(self.node))
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.any(|state| state.turn.slot == Slot::Draining)
    }

    pub(crate) fn is_unavailable(&self) -> bool {
        self.reserved || self.any(RuntimeOnNode::is_unavailable)
    }

    /// Whether the node uses up a runtime's `maxUnavailable`. A reservation does not say which
    /// runtime its turn is for, so it counts against every runtime.
    pub(crate) fn counts_against(&self, runtime: &Name) -> bool {
        self.reserved
            || self.is_unavailable()
                && self.runtime(runtime).is_some_and(|state| state.assignment.is_some())
    }
}
