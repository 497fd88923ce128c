//! A node's next assignments: the turns that it is granted, and the changes of `hold` that move its
//! running turns to their next stage.

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{Assignment, Drain, Hold, Phase, State};

use crate::fleet::input::runtime::only_resolves;
use crate::fleet::schedule::dispatch::{
    Dispatcher, Grant, Turn, is_affected, is_new_node, next_turn, turn_for,
};
use crate::fleet::schedule::rollout::RolloutSummary;
use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::repair_hold::holds_repairs;
use crate::fleet::state::restraint::{self, Restraint};
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::slot::{Response, Slot};

/// All the assignments that a node is to have.
pub(crate) struct NewAssignments {
    pub(crate) runtimes: Vec<Assignment>,
    /// Whether the assignments give the node a turn, or a repair turn.
    pub(crate) start_turn: bool,
    /// Whether the node gets work to do, and not only an assignment that is parked until its pods
    /// have gone.
    pub(crate) starts_work: bool,
}

/// What must be in place before a node's turn can start or move on.
#[derive(Clone, Copy)]
pub(crate) struct Preconditions {
    /// No label is still to be decided on, and no write of a class's label is on its way. Only then
    /// may a turn start, or an assignment be dropped.
    pub(crate) are_labels_settled: bool,
    /// The node is cordoned, and no pod is left to evict.
    pub(crate) is_drained: bool,
}

/// An assignment that stays, with the holds that it is to have.
struct Kept<'p> {
    state: &'p RuntimeOnNode<'p>,
    assignment: &'p Assignment,
    hold: Option<Hold>,
    hold_repairs: bool,
}

impl NewAssignments {
    /// Turns what the node was granted into assignments. Gives `None` if they are to stay as they
    /// are.
    pub(crate) fn of<'p>(
        view: &'p NodeView<'_, 'p>,
        grant: Grant<'p>,
        dispatcher: &Dispatcher<'p>,
        preconditions: Preconditions,
    ) -> Option<Self> {
        let Grant { turns, repairs, .. } = grant;
        let (clearings, turns): (Vec<_>, Vec<_>) =
            turns.into_iter().partition(|turn| turn.only_clears);
        let starts_work = !(turns.is_empty() && repairs.is_empty());
        let start_turn = starts_work || !clearings.is_empty();

        // All runtimes that change together share one drain, which begins once the last has its files.
        let first_hold = first_hold(view, &turns);
        let is_fetching =
            |state: &RuntimeOnNode<'_>| state.turn.slot == Slot::Fetching && will_install(state);
        let drain = SharedDrain {
            may_begin: first_hold != Some(Hold::Fetch) && !view.any(is_fetching),
            has_ended: preconditions.is_drained && first_hold.is_none(),
        };

        let is_empty = view.node.installation.is_some_and(|object| object.spec.runtimes.is_empty());
        let mut is_changed = start_turn || is_empty;
        let mut kept = Vec::new();
        for state in &view.runtimes {
            let Some(assignment) = state.assignment else { continue };
            if turn_for(state, &turns).or(turn_for(state, &clearings)).is_some() {
                continue;
            }
            if state.is_droppable && preconditions.are_labels_settled {
                is_changed = true;
                continue;
            }
            let hold = next_hold(state, dispatcher.summary(&state.runtime.name), drain);
            let lacks_a_build = state.is_wanted
                && state.refusal.is_none()
                && assignment.built_images != state.runtime.builds.images;
            let refusal = view.node.refusal(Some(&assignment.name));
            let hold_repairs = if refusal.is_none_or(|refusal| refusal.retry_at <= dispatcher.now) {
                holds_repairs(state.runtime, state.node, assignment)
            } else {
                assignment.hold_repairs
            };
            is_changed |=
                hold != assignment.hold || hold_repairs != assignment.hold_repairs || lacks_a_build;
            kept.push(Kept { state, assignment, hold, hold_repairs });
        }
        if !is_changed {
            return None;
        }

        let mut runtimes: Vec<_> =
            kept.iter().map(|kept| kept.updated(&repairs, dispatcher.now)).collect();
        for Turn { mut assignment, .. } in clearings {
            assignment.hold = Some(Hold::Turn);
            runtimes.push(assignment);
        }
        for Turn { mut assignment, .. } in turns {
            assignment.hold =
                if only_resolves(&assignment) { Some(Hold::Fetch) } else { first_hold };
            runtimes.push(assignment);
        }
        runtimes.sort_by(|one, other| one.name.cmp(&other.name));
        Some(Self { runtimes, start_turn, starts_work })
    }
}

impl Kept<'_> {
    fn updated(&self, repairs: &[&RuntimeOnNode<'_>], now: Timestamp) -> Assignment {
        let RuntimeOnNode { runtime, node, .. } = *self.state;
        let mut assignment = self.assignment.clone();
        // Each stage of a turn gets a new time stamp, so that it has all of `rollout.timeout`.
        if assignment.hold != self.hold && self.hold != Some(Hold::Turn) {
            assignment.turn = next_turn(Some(&assignment.turn), now);
        }
        if repairs.iter().any(|repair| repair.runtime.name == runtime.name) {
            let repaired = runtime.report(node).and_then(|report| report.repaired_turn.as_ref());
            assignment.repair_turn =
                Some(next_turn(assignment.repair_turn.as_ref().max(repaired), now));
        }
        assignment.hold = self.hold;
        assignment.hold_repairs = self.hold_repairs;
        assignment.built_images.clone_from(&runtime.builds.images);
        assignment
    }
}

/// The progress of the one drain that a node's runtimes share.
#[derive(Clone, Copy)]
struct SharedDrain {
    may_begin: bool,
    has_ended: bool,
}

/// The hold that an assignment is to have next. That moves its turn to the next stage or, with
/// [`Hold::Turn`], takes the turn back.
fn next_hold(
    state: &RuntimeOnNode<'_>,
    rollout: RolloutSummary,
    drain: SharedDrain,
) -> Option<Hold> {
    let is_stopped = state.runtime.is_paused()
        || rollout.is_halted && state.phase == Phase::WaitingToInstall && !state.is_withdrawn();
    let is_out_of_reach = !state.node.takes_assignments();
    let restraint = restraint::on_assignment(state);
    let must_not_begin = restraint.is_some_and(|why| why != Restraint::PodsUnknown);
    let hold = match state.turn.slot {
        // A node that went dark after it began keeps its turn: our change may be the cause.
        _ if state.is_dark() && state.turn.is_under_way => state.assignment?.hold,
        Slot::Fetching | Slot::Fetched | Slot::Draining
            if is_out_of_reach || is_stopped || state.is_outdated || must_not_begin =>
        {
            Some(Hold::Turn)
        }
        Slot::Draining if drain.has_ended && restraint.is_none() => None,
        Slot::Offered | Slot::Overdue(Response::Missing | Response::Waiting)
            if is_out_of_reach || must_not_begin =>
        {
            Some(Hold::Turn)
        }
        // An overdue download of an outdated assignment loses its turn. Otherwise such downloads
        // could use up the budget, and leave no room for the assignments that would replace them.
        Slot::Overdue(Response::Waiting) if state.is_outdated && !is_stopped => Some(Hold::Turn),
        _ => state.assignment?.hold,
    };
    let is_fetched = state.turn.slot == Slot::Fetched && will_install(state);
    if hold == Some(Hold::Fetch) && is_fetched && drain.may_begin && restraint.is_none() {
        Some(Hold::Drain)
    } else {
        hold
    }
}

/// Whether the node fetches files that it will then install, and does not only resolve a tag.
fn will_install(state: &RuntimeOnNode<'_>) -> bool {
    state.assignment.is_some_and(|assignment| !only_resolves(assignment))
}

/// The hold with which new turns start. Turns have no hold unless the node is to be drained.
fn first_hold(view: &NodeView<'_, '_>, turns: &[Turn<'_>]) -> Option<Hold> {
    let needs_drain = turns.iter().any(changes_node)
        && !is_new_node(view, turns)
        && view.any(|state| is_affected(state, turns) && asks_for_drain(state));
    if !needs_drain {
        return None;
    }
    let needs_files = |turn: &Turn<'_>| {
        turn.assignment.state == State::Present && !only_resolves(&turn.assignment)
    };
    Some(if turns.iter().any(needs_files) { Hold::Fetch } else { Hold::Drain })
}

/// Whether the turn would change what the node has proven.
fn changes_node(turn: &Turn<'_>) -> bool {
    let Turn { state, assignment, .. } = turn;
    if only_resolves(assignment) {
        return false;
    }
    if let Some(report) = state.runtime.report(state.node)
        && let Some(proven) = &report.proven
    {
        let handlers = assignment.payload.handlers.iter().map(|handler| &handler.name);
        return assignment.state == State::Absent
            || !proven.is_in_force(&assignment.revision)
            || !proven.handlers.iter().eq(handlers)
                && (report.wants_turn || !report.answers(assignment));
    }
    assignment.state == State::Present
}

/// Whether the runtime wants the node drained before a change. A departing runtime does not, since
/// `removal` says what becomes of its pods.
fn asks_for_drain(state: &RuntimeOnNode<'_>) -> bool {
    let may_have_pods =
        state.runtime.report(state.node).is_some_and(|report| report.proven.is_some());
    let drain = state.runtime.rollout.drain;
    state.is_wanted && (drain == Drain::Node || drain == Drain::RuntimePods && may_have_pods)
}
