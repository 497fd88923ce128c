//! Whether a revision may go past the nodes that `rollout.canary` selects.

use shimwright_api::{Approval, Phase};

use crate::fleet::input::runtime::is_pinned;
use crate::fleet::state::approvals::TargetApproval;
use crate::fleet::state::restraint;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::runtime_view::RuntimeView;

/// What the nodes that are no canaries wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gate {
    /// Nothing: every node may get the target.
    Open,
    /// A canary has yet to prove the target.
    Trying,
    /// The target has failed on a canary.
    Failed,
    /// The canaries are proven, and the approval is Manual.
    AwaitsApproval,
    /// No node has proven the target, and there is no canary that could. Only an approval lets it
    /// go on untried, even if the approval is Automatic.
    NoCanary,
    /// The approval has come, and the status has yet to record it.
    Opening,
}

impl Gate {
    /// `nodes` are all those that have the runtime, or are to have it.
    pub(crate) fn of(runtime: &RuntimeView<'_>, nodes: &[&RuntimeOnNode<'_>]) -> Self {
        let (Some(canary), Some(target)) = (&runtime.rollout.canary, runtime.target) else {
            return Self::Open;
        };
        let eligible =
            || nodes.iter().filter(|state| state.is_wanted && state.phase != Phase::Ineligible);
        if runtime.is_target_proven() || eligible().next().is_none() {
            return Self::Open;
        }
        let is_tried = eligible().any(|state| state.phase == Phase::Installed && state.node.ready);
        let mut is_trying = false;
        for state in eligible().filter(|state| runtime.is_canary(state.node)) {
            if state.phase == Phase::FailedToInstall && !state.is_outdated {
                return Self::Failed;
            }
            // A canary that its pods hold is passed over, but only once another node has tried.
            let is_passed_over = is_tried && restraint::is_held_for_pods(state);
            is_trying |= state.phase != Phase::Installed && is_reachable(state) && !is_passed_over;
        }
        if is_trying {
            return Self::Trying;
        }
        // Some node must resolve the tags, or there would be no revision to approve. That installs
        // nothing.
        if !is_pinned(&target.payload) || is_tried && canary.approval == Approval::Automatic {
            return Self::Open;
        }
        match runtime.approvals.of_target {
            TargetApproval::Recorded => Self::Open,
            TargetApproval::BeingRecorded => Self::Opening,
            TargetApproval::Missing if is_tried => Self::AwaitsApproval,
            TargetApproval::Missing => Self::NoCanary,
        }
    }

    /// Whether the node must not be given the target yet.
    pub(crate) fn holds(self, state: &RuntimeOnNode<'_>) -> bool {
        // A node that got the target while the gate was open, and has failed or takes no pods, may
        // go on. Otherwise it could use up `maxFailures` or `maxUnavailable`, and stop the canaries.
        let is_past =
            !state.is_outdated && (state.phase == Phase::FailedToInstall || state.is_withdrawn());
        self != Self::Open && state.is_wanted && !is_past && !state.runtime.is_canary(state.node)
    }
}

/// Whether a canary is worth waiting for. One that went dark in its turn is, since the revision may
/// be the cause.
fn is_reachable(state: &RuntimeOnNode<'_>) -> bool {
    state.node.ready && state.node.can_be_written() && state.refusal.is_none()
        || state.is_dark() && !state.is_outdated
}
