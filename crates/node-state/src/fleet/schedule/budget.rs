//! How many of one runtime's nodes are unavailable, and whether there is room for one more.

use k8s_openapi::jiff::Timestamp;
use shimwright_api::State;

use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::runtime_view::RuntimeView;

/// What a node is to be made unavailable for, as far as one runtime is concerned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The runtime's rollout reaches one more node.
    Spread,
    /// One more node stops taking the runtime's pods, before it loses the runtime.
    Depart,
    /// Anything else: another runtime's turn, a repair, or the end of a wait for pods.
    Restart,
}

/// One runtime's `maxUnavailable`, and the nodes that use it up.
pub(crate) struct Budget {
    limit: usize,
    /// The nodes that count as unavailable. New nodes and urgent repairs need no room, so this can
    /// be past the limit.
    held: usize,
    /// Those of `held` that went silent in their turn.
    silent: usize,
    /// Nodes that wait for pods in the middle of an upgrade. They count only against that upgrade's
    /// next nodes, and hold up no other runtime.
    withdrawn: usize,
    /// Nodes that are losing their labels or their pods before a removal. They count only against
    /// other nodes that would start to do the same.
    departing: usize,
    /// Nodes on which this plan evicts the pods that started under a default that is given back.
    evicting: usize,
}

impl Budget {
    pub(crate) fn of(
        runtime: &RuntimeView<'_>,
        views: &[NodeView<'_, '_>],
        now: Timestamp,
    ) -> Self {
        let mut budget =
            Self { limit: 0, held: 0, silent: 0, withdrawn: 0, departing: 0, evicting: 0 };
        let has_given_up = runtime.has_given_up(now);
        // A percentage is of all the nodes that had the runtime, during a removal too.
        let mut total = 0;
        for view in views {
            let state = view.runtime(&runtime.name);
            total += usize::from(state.is_some() || runtime.selects(view.node));
            if view.counts_against(&runtime.name) {
                let is_silent = view.any(RuntimeOnNode::is_silent);
                // A deletion that has timed out stops counting a silent node that was never told to
                // remove the runtime. The deletion did not silence that node, and would otherwise
                // wait for ever.
                let assignment = state.and_then(|state| state.assignment);
                let is_untouched =
                    assignment.is_some_and(|assignment| assignment.state == State::Present);
                let is_overdue = !view.any(|state| state.deadline.is_some());
                if !(has_given_up && is_silent && is_overdue && is_untouched) {
                    budget.held += 1;
                    budget.silent += usize::from(is_silent);
                }
            } else if let Some(state) = state {
                budget.withdrawn += usize::from(state.is_withdrawn());
                budget.departing += usize::from(
                    !state.is_wanted && state.is_clearing() && !state.only_waits_for_pods(),
                );
            }
        }
        budget.limit = runtime.rollout.max_unavailable.of(total);
        budget
    }

    /// Whether `nodes` more may be unavailable. Pass 0 for a node that is counted already.
    pub(crate) fn has_room(&self, nodes: usize, purpose: Purpose) -> bool {
        let waiting = match purpose {
            Purpose::Spread => self.withdrawn,
            Purpose::Depart => self.departing,
            Purpose::Restart => 0,
        };
        self.held + nodes + waiting <= self.limit
    }

    /// Whether no room will come until a silent node is back or deleted.
    pub(crate) fn is_spent_on_silence(&self) -> bool {
        self.silent >= self.limit
    }

    /// Counts a node that is to evict the pods of a default that is given back, and says whether it
    /// may do so now. Those can be all the pods of a cluster, so no more than `maxUnavailable`
    /// nodes evict them at once.
    pub(crate) fn admit_evictions(&mut self) -> bool {
        self.evicting += 1;
        self.evicting <= self.limit
    }

    pub(crate) fn spend(&mut self, nodes: usize) {
        self.held += nodes;
    }
}
