//! One runtime, with all its nodes.

use k8s_openapi::jiff::Timestamp;
use shimwright_api::Phase;

use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::runtime_view::RuntimeView;

pub(crate) struct RuntimeOnFleet<'a, 'p> {
    pub(crate) runtime: &'p RuntimeView<'a>,
    /// The nodes that have the runtime or are to have it, in the order of the plan's input.
    pub(crate) nodes: Vec<&'p RuntimeOnNode<'p>>,
    /// The same nodes, without the abandoned ones.
    pub(crate) awaited: Vec<&'p RuntimeOnNode<'p>>,
    /// The nodes that a deletion no longer waits for, because they are dead or keep failing.
    pub(crate) abandoned: Vec<&'a str>,
}

impl<'a, 'p> RuntimeOnFleet<'a, 'p> {
    pub(crate) fn of(
        runtime: &'p RuntimeView<'a>,
        views: &'p [NodeView<'a, 'p>],
        now: Timestamp,
    ) -> Self {
        let mut fleet =
            Self { runtime, nodes: Vec::new(), awaited: Vec::new(), abandoned: Vec::new() };
        let has_given_up = runtime.has_given_up(now);
        for view in views {
            let Some(state) = view.runtime(&runtime.name) else { continue };
            fleet.nodes.push(state);
            if has_given_up
                && !state.is_droppable
                && (!view.node.takes_assignments() || state.phase == Phase::FailedToUninstall)
            {
                fleet.abandoned.push(view.node.name);
            } else {
                fleet.awaited.push(state);
            }
        }
        fleet
    }

    /// Whether any node is in this phase.
    pub(crate) fn has(&self, phase: Phase) -> bool {
        self.nodes.iter().any(|state| state.phase == phase)
    }
}
