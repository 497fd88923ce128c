//! The waits that a user has asked for: for a window, for pods, and for the canaries.

use crate::fleet::state::canary::Gate;
use crate::fleet::state::restraint::{self, Restraint};
use crate::fleet::state::runtime_on_node::RuntimeOnNode;

/// Why a node gets no turn, however much room the budgets have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SteeringWait {
    Restraint(Restraint),
    Gate(Gate),
}

impl SteeringWait {
    pub(crate) fn of(state: &RuntimeOnNode<'_>, gate: Gate) -> Option<Self> {
        match restraint::on_next_turn(state) {
            Some(Restraint::OutsideWindow) => Some(Self::Restraint(Restraint::OutsideWindow)),
            // The end of its pods would not help a node that waits for the canaries.
            _ if gate.holds(state) => Some(Self::Gate(gate)),
            restraint => restraint.map(Self::Restraint),
        }
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Restraint(Restraint::OutsideWindow) => "none of rollout.windows is open",
            Self::Restraint(Restraint::HeldForPods) => {
                "pods that rollout.holdForPods selects must end first"
            }
            Self::Restraint(Restraint::PodsUnknown) => {
                "the operator is listing the pods that rollout.holdForPods selects; if this lasts, see its log"
            }
            Self::Gate(Gate::AwaitsApproval | Gate::NoCanary) => {
                "the revision must be approved first"
            }
            Self::Gate(Gate::Opening) => "the revision has just been approved",
            Self::Gate(Gate::Open | Gate::Trying | Gate::Failed) => {
                "the nodes of rollout.canary must succeed first"
            }
        }
    }
}
