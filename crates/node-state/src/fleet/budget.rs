//! How many of one runtime's nodes are unavailable, and whether there is room for one more.

use k8s_openapi::jiff::Timestamp;
use shimwright_api::State;

use super::Row;
use super::subject::Subject;

/// What a node is to be made unavailable for, as far as one runtime is concerned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The runtime's rollout reaches one more node.
    Spread,
    /// One more node stops taking the runtime's pods, before it loses the runtime.
    Depart,
    /// Anything else: another runtime's turn, a repair, or the end of a wait for pods.
    Restart,
}

pub(super) struct Budget {
    limit: usize,
    /// New nodes and urgent repairs need no room, so this can be past the limit.
    held: usize,
    /// Those of `held` that went silent in their turn.
    silent: usize,
    /// Nodes that wait for pods in mid-upgrade. They hold up that upgrade, and no other runtime.
    withdrawn: usize,
    /// Nodes that are losing their labels or their pods before a removal. They hold up only others
    /// that would do the same.
    departing: usize,
}

impl Budget {
    /// `index` is the runtime's place in each row.
    pub(super) fn of(
        subject: &Subject<'_>,
        index: usize,
        rows: &[Row<'_, '_>],
        now: Timestamp,
    ) -> Self {
        let mut budget = Self { limit: 0, held: 0, silent: 0, withdrawn: 0, departing: 0 };
        let has_given_up = subject.gives_up_at().is_some_and(|at| now >= at);
        // During a removal too, a percentage is of all that had the runtime.
        let mut total = 0;
        for row in rows {
            let standing = row.standings[index].as_ref();
            total += usize::from(standing.is_some() || subject.selects(row.node));
            if row.counts_against(index) {
                let is_silent = row.each().any(|(_, standing)| standing.is_silent);
                // A deletion does not wait for ever for a node that it did not silence itself.
                let orders = standing.and_then(|standing| standing.orders);
                let is_untouched = orders.is_some_and(|orders| orders.state == State::Present);
                let is_overdue = row.each().all(|(_, standing)| standing.deadline.is_none());
                if !(has_given_up && is_silent && is_overdue && is_untouched) {
                    budget.held += 1;
                    budget.silent += usize::from(is_silent);
                }
            } else if let Some(standing) = standing {
                let only_waits = standing.only_waits_for_pods();
                budget.withdrawn += usize::from(standing.is_withdrawn());
                budget.departing +=
                    usize::from(!standing.is_wanted && standing.is_clearing() && !only_waits);
            }
        }
        budget.limit = subject.rollout.max_unavailable.of(total);
        budget
    }

    /// `nodes` is 0 for a node that is counted already.
    pub(super) fn has_room(&self, nodes: usize, purpose: Purpose) -> bool {
        let waiting = match purpose {
            Purpose::Spread => self.withdrawn,
            Purpose::Depart => self.departing,
            Purpose::Restart => 0,
        };
        self.held + nodes + waiting <= self.limit
    }

    /// Whether no room will come until a silent node is back or deleted.
    pub(super) fn is_spent_on_silence(&self) -> bool {
        self.silent >= self.limit
    }

    pub(super) fn spend(&mut self, nodes: usize) {
        self.held += nodes;
    }
}
