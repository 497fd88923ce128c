//! Where one runtime stands on one node: its turn, compared with what the spec wants.

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{
    Assignment, HandlerProof, Name, Phase, PodPolicy, Reason, RemovalPolicy, RuntimeReport, State,
    Unreadable,
};

use crate::fleet::input::node::{Node, Refusal};
use crate::fleet::input::runtime::BuildState;
use crate::fleet::input::time::after;
use crate::fleet::state::builds::AwaitedBuild;
use crate::fleet::state::clearance::{Clearance, GoingClasses};
use crate::fleet::state::runtime_view::RuntimeView;
use crate::fleet::state::slot::{
    Contact, MissingImage, Repair, Response, Slot, TurnFacts, TurnState, step,
};

/// One runtime on one node that has it, or is to have it.
#[derive(Clone, Copy)]
pub(crate) struct RuntimeOnNode<'p> {
    pub(crate) runtime: &'p RuntimeView<'p>,
    pub(crate) node: &'p Node<'p>,
    /// Whether the node is to have the runtime.
    pub(crate) is_wanted: bool,
    pub(crate) assignment: Option<&'p Assignment>,
    /// The installer's report on that assignment.
    pub(crate) answer: Option<&'p RuntimeReport>,
    pub(crate) turn: TurnState,
    /// The phase under which the runtime's status counts the node.
    pub(crate) phase: Phase,
    /// Whether the assignment is missing, or asks for something other than it should.
    pub(crate) is_outdated: bool,
    /// Whether the assignment can be deleted with nothing more done on the node.
    pub(crate) is_droppable: bool,
    /// Whether the node lacks a proof only because it has rebooted, or its installer has restarted.
    pub(crate) is_being_reproven: bool,
    /// Whether the node has waited for pods for longer than `removal.timeout`.
    pub(crate) has_waited_too_long: bool,
    /// When the turn, the repair or the wait for pods will have taken too long.
    pub(crate) deadline: Option<Timestamp>,
    /// Whether the node may lose the classes that its next turn takes away.
    pub(crate) clearance: Clearance,
    /// The build of the module image that the node has found missing.
    pub(crate) build: Option<AwaitedBuild<'p>>,
    /// Why the API server refuses the assignment.
    pub(crate) refusal: Option<&'p Refusal>,
    /// Why the assignment, or the report, cannot be read.
    pub(crate) unreadable: Option<&'p Unreadable>,
}

impl<'p> RuntimeOnNode<'p> {
    /// Gives `None` if the runtime has nothing to do with the node.
    pub(crate) fn of(
        runtime: &'p RuntimeView<'p>,
        node: &'p Node<'p>,
        now: Timestamp,
    ) -> Option<Self> {
        let mut state = Self::before_first_turn(runtime, node);
        if state.is_wanted && node.why_unfit().is_some() {
            state.turn.slot = Slot::Ineligible;
            state.phase = Phase::Ineligible;
            state.is_outdated = false;
            state.is_droppable = state.assignment.is_some();
        } else if let Some(assignment) = state.assignment {
            state.follow(assignment, now);
        } else if !state.is_wanted && state.unreadable.is_none() {
            return None;
        }
        Some(state)
    }

    fn before_first_turn(runtime: &'p RuntimeView<'p>, node: &'p Node<'p>) -> Self {
        let is_wanted = runtime.wants(node);
        let assignment = runtime.assignment(node);
        Self {
            runtime,
            node,
            is_wanted,
            assignment,
            answer: None,
            turn: TurnState::at_rest(Slot::Queued),
            phase: waiting_phase(is_wanted),
            is_outdated: true,
            is_droppable: false,
            is_being_reproven: false,
            has_waited_too_long: false,
            deadline: None,
            clearance: Clearance::NotNeeded,
            build: None,
            refusal: node.refusal(Some(&runtime.name)),
            unreadable: node.unreadable.iter().find(|part| match &part.runtime {
                Some(name) => runtime.name == name.as_str(),
                None => assignment.is_some(),
            }),
        }
    }

    /// Works out how far the node is with its assignment. The order matters, since each line reads
    /// fields that earlier lines have set.
    fn follow(&mut self, assignment: &'p Assignment, now: Timestamp) {
        let Self { runtime, node, .. } = *self;
        let report = runtime.report(node);
        self.answer = report.filter(|report| report.answers(assignment));
        if self.is_wanted && self.has_reason(Reason::ImageMissing) {
            self.build = runtime.builds.awaited(node, assignment);
        }
        let image = self.missing_image(assignment);
        let facts =
            TurnFacts { node, assignment, report, image, timeout: runtime.rollout.timeout(), now };
        self.turn = step(&facts);
        self.deadline = self.turn.deadline;
        self.is_being_reproven = is_being_reproven(&facts);
        self.is_outdated = self.differs_from_spec(assignment) || self.is_retried(&facts);
        self.is_droppable = self.can_be_dropped(&facts);
        self.phase = self.phase_from(&facts);
        if self.needs_turn() {
            self.clearance = GoingClasses::on(runtime, node).clearance(node);
        } else if self.phase == Phase::Installed && self.turn.repair != Repair::Wanted {
            // Nothing is left to write, so an earlier refusal no longer matters.
            self.refusal = None;
        }
        self.time_wait_for_pods(&facts);
    }

    fn missing_image(&self, assignment: &Assignment) -> MissingImage {
        match self.build {
            Some(build) if build.is_under_way() => MissingImage::BeingBuilt,
            Some(build) if build.was_pushed_after(assignment) => MissingImage::JustPushed,
            _ => MissingImage::NotAwaited,
        }
    }

    fn differs_from_spec(&self, assignment: &Assignment) -> bool {
        if self.is_wanted != (assignment.state == State::Present) {
            return true;
        }
        let is_selected =
            |handler: &Name| self.runtime.selects_handler(self.node, handler.as_str());
        let has_its_classes = || {
            assignment.payload.handlers.iter().all(|handler| is_selected(&handler.name))
                && !assignment.unselected().any(is_selected)
        };
        self.is_wanted
            && self
                .runtime
                .target
                .is_some_and(|target| target.revision != assignment.revision || !has_its_classes())
    }

    /// Whether the node is stuck, and the user has asked for a retry since it got its assignment.
    fn is_retried(&self, facts: &TurnFacts<'_>) -> bool {
        let is_stuck = self.is_timed_out(facts)
            || self.has_reason(Reason::Drifted)
            || matches!(
                self.reported_phase(),
                Some(Phase::FailedToInstall | Phase::FailedToUninstall | Phase::Ineligible)
            );
        // A dark node is not retried. It would stop counting as a failure, and the revision that
        // may have cut it off would spread.
        is_stuck && !self.is_dark() && facts.assignment.retry.as_ref() != self.runtime.retry
    }

    /// Whether a node that could have finished its turn by now has not.
    fn is_timed_out(&self, facts: &TurnFacts<'_>) -> bool {
        let is_open = matches!(
            self.turn.slot,
            Slot::Fetching | Slot::Fetched | Slot::Draining | Slot::Overdue(_)
        );
        is_open && facts.is_late() && self.node.takes_assignments()
    }

    fn can_be_dropped(&self, facts: &TurnFacts<'_>) -> bool {
        // An installer reports before it starts, so with no report it has done nothing.
        let is_clean = facts.report.is_none()
            || facts.is_over() && self.reported_phase() == Some(Phase::Uninstalling);
        let is_orphaned =
            self.runtime.removal.policy == RemovalPolicy::Orphan && !self.runtime.is_paused();
        !self.is_wanted && self.node.unreadable.is_empty() && (is_clean || is_orphaned)
    }

    /// The phase under which the status counts the node. The first arm that matches decides.
    fn phase_from(&self, facts: &TurnFacts<'_>) -> Phase {
        let waiting = waiting_phase(self.is_wanted);
        let failed = if self.is_wanted { Phase::FailedToInstall } else { Phase::FailedToUninstall };
        let is_built =
            matches!(self.build.and_then(|build| build.state), Some(BuildState::Succeeded(_)));
        match self.reported_phase() {
            _ if self.is_silent() || self.turn.repair == Repair::Overdue => failed,
            _ if self.is_outdated => waiting,
            _ if self.is_timed_out(facts) => failed,
            _ if facts.image != MissingImage::NotAwaited => waiting,
            // The report shows the missing image as a failure until this new try has ended.
            _ if self.is_in_flight() && is_built => Phase::Installing,
            Some(Phase::Installed) if self.node.has_rebooted() || !self.turn.slot.is_idle() => {
                waiting
            }
            reported => reported.unwrap_or(waiting),
        }
    }

    /// Applies `removal.timeout` to a wait for pods, which is timed from the assignment's `turn`.
    fn time_wait_for_pods(&mut self, facts: &TurnFacts<'_>) {
        let has_no_turn = self.turn.slot.is_idle() || self.turn.slot == Slot::Parked;
        if !(self.is_blocked_by_pods() && has_no_turn) || self.is_outdated {
            return;
        }
        let deadline = after(facts.assignment.turn.0, self.runtime.removal.timeout());
        if facts.now >= deadline {
            self.has_waited_too_long = true;
        } else {
            self.deadline = Some(self.deadline.map_or(deadline, |known| known.min(deadline)));
        }
    }

    fn reported_phase(&self) -> Option<Phase> {
        self.answer.map(|answer| answer.phase)
    }

    pub(crate) fn has_reason(&self, reason: Reason) -> bool {
        self.answer.is_some_and(|answer| answer.reason == Some(reason))
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        self.turn.slot.is_in_flight()
    }

    /// Whether the node stopped being Ready in its turn, for however long.
    pub(crate) fn is_dark(&self) -> bool {
        self.turn.contact != Contact::Normal
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.turn.contact == Contact::Silent
    }

    pub(crate) fn needs_turn(&self) -> bool {
        match self.turn.slot {
            _ if self.is_droppable => false,
            Slot::Queued | Slot::Parked => true,
            // A change that has begun must end first. Otherwise the new assignment could lose its
            // turn while the old change still ran, and the node would stop counting as unavailable.
            Slot::Working => false,
            _ => self.is_outdated,
        }
    }

    /// Whether the node counts against `maxUnavailable`. A change that has begun counts until it
    /// ends, however long that takes, because it may be why the node does not answer.
    pub(crate) fn is_unavailable(&self) -> bool {
        let TurnState { slot, repair, is_under_way, .. } = self.turn;
        // An installer that is still downloading will go on to the change without asking again.
        let may_still_begin =
            slot == Slot::Overdue(Response::Waiting) && self.node.takes_assignments();
        slot.is_in_flight() || is_under_way || repair.has_turn() || may_still_begin
    }

    /// Whether the node is being changed or repaired, and is still expected to finish.
    pub(crate) fn is_at_work(&self) -> bool {
        let is_in_time = self.is_in_flight() && self.deadline.is_some();
        (is_in_time || self.turn.repair == Repair::UnderWay) && !self.is_silent()
    }

    /// Whether the node is clearing: its assignment takes a class away or switches one, and is
    /// parked until no pod of that class is in the way.
    pub(crate) fn is_clearing(&self) -> bool {
        self.turn.slot == Slot::Parked
            && !self.is_outdated
            && self.node.takes_assignments()
            && self.clearance != Clearance::NotNeeded
    }

    /// Whether the next turn may start only on a node that takes no new pods, and no pod is in its way.
    pub(crate) fn needs_closed_node(&self) -> bool {
        !matches!(self.clearance, Clearance::NotNeeded | Clearance::PodsInTheWay)
            && GoingClasses::on(self.runtime, self.node).needs_closed_node()
    }

    /// Whether the node has stopped taking the runtime's pods, for an upgrade that must wait for
    /// the old pods to end.
    pub(crate) fn is_withdrawn(&self) -> bool {
        let has_met_pods = !self.is_outdated && self.has_reason(Reason::PodsRunning);
        self.is_wanted && (has_met_pods || self.is_clearing())
    }

    /// Whether the node loses the runtime once its pods end by themselves, which may be never.
    pub(crate) fn only_waits_for_pods(&self) -> bool {
        !self.is_wanted
            && self.runtime.removal.pods == PodPolicy::Wait
            && self.is_clearing()
            && self.clearance == Clearance::PodsInTheWay
    }

    /// Whether the node could take a turn now, so that others may have to wait for it.
    pub(crate) fn could_take_turn(&self) -> bool {
        self.needs_turn()
            && self.node.takes_assignments()
            && self.refusal.is_none()
            && !self.only_waits_for_pods()
    }

    pub(crate) fn awaits_build(&self) -> bool {
        self.build.is_some_and(|build| build.is_under_way())
    }

    /// Whether the operator or the installer sees pods in the way of the node's change.
    pub(crate) fn is_blocked_by_pods(&self) -> bool {
        self.clearance == Clearance::PodsInTheWay || self.reports_pods()
    }

    /// Whether the installer has found pods in the way, and waits for them.
    pub(crate) fn reports_pods(&self) -> bool {
        !self.is_outdated && self.has_reason(Reason::PodsRunning) && !self.needs_turn()
    }

    /// Whether the last try failed or met pods, whatever is asked now. A fix is tried there first.
    pub(crate) fn last_try_failed(&self) -> bool {
        self.reported_phase() == Some(Phase::FailedToInstall)
            || self.is_wanted && self.has_reason(Reason::PodsRunning)
    }

    /// On an installed node, the first handler whose proof fell short of what its class asks for.
    pub(crate) fn shortfall(&self) -> Option<&'p HandlerProof> {
        if self.phase != Phase::Installed {
            return None;
        }
        self.answer?.proof.as_ref()?.shortfall()
    }
}

fn waiting_phase(is_wanted: bool) -> Phase {
    if is_wanted { Phase::WaitingToInstall } else { Phase::WaitingToUninstall }
}

fn is_being_reproven(facts: &TurnFacts<'_>) -> bool {
    let Some(report) = facts.report else { return false };
    let is_unproven = report.proven.is_none() && report.reason.is_none() && !report.wants_repair;
    facts.assignment.state == State::Present && (facts.node.has_rebooted() || is_unproven)
}
