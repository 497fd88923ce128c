//! How far one node is with its turn for one runtime: the planner's state machine.
//!
//! The planner stores no state, so [`step`] derives it anew in each plan from the assignment, the
//! installer's report and the time. A turn normally goes through these slots:
//!
//! ```text
//! Queued ─▶ Fetching ─▶ Fetched ─▶ Draining ─▶ Offered ─▶ Working ─▶ Settling ─▶ Done
//!    └────────────── without a drain ────────────▲
//! ```
//!
//! A node can lose contact, or need a repair, in any slot. So [`Contact`] and [`Repair`] stand
//! beside the [`Slot`], and are not variants of it.

#[cfg(test)]
mod tests;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{Assignment, Hold, Phase, RuntimeReport};

use crate::fleet::input::node::Node;
use crate::fleet::input::time::after;

/// Where a node is in its turn for one runtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Slot {
    /// No installer can run on the node, so it never gets a turn.
    Ineligible,
    /// The node has no assignment yet, or its last turn is over and it has cause for another.
    Queued,
    /// The node has an assignment and no turn. It has lost its turn, or must first be rid of some
    /// pods or labels.
    Parked,
    /// The node is downloading its files: ahead of a drain, so that it is not drained in vain, or
    /// to resolve a tag.
    Fetching,
    /// The node has its files. Its drain begins once its other runtimes have theirs.
    Fetched,
    /// The node's pods are being evicted.
    Draining,
    /// The node may change, and its installer has not begun. The turn can still be taken back.
    Offered,
    /// The installer is changing the node.
    Working,
    /// The change is proven, and is to be proven again after `minReadySeconds`.
    Settling,
    /// The turn has lasted for longer than `rollout.timeout`.
    Overdue(Response),
    /// The turn is over. The report says whether it succeeded, failed or met pods.
    Done,
}

/// What the installer has said about its turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Response {
    /// The installer has not reported on this assignment.
    Missing,
    /// The installer has seen the assignment and not begun, as while it downloads.
    Waiting,
    /// The installer has begun to change the node.
    Started,
}

/// Whether the node still answers during a change or a repair.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contact {
    /// The node is Ready, or nothing of ours was going on when it stopped being so.
    Normal,
    /// The node stopped being Ready in its turn. A restart of the daemon can cause that for a
    /// moment.
    Dark,
    /// The node is dark, and a restart no longer explains it: its kubelet is unreachable, or its
    /// turn is overdue. The node counts as failed.
    Silent,
}

/// Where a node is with a repair that must restart the daemon.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Repair {
    NotNeeded,
    /// The installer asks for a `repairTurn`, and has none.
    Wanted,
    /// The node has a `repairTurn` that has not ended.
    UnderWay,
    /// The `repairTurn` has lasted for longer than `rollout.timeout`.
    Overdue,
}

/// The state of the build for a module image that the node has found missing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MissingImage {
    /// No image is missing, or no build will bring it.
    NotAwaited,
    BeingBuilt,
    /// The image was pushed after the node last looked for it.
    JustPushed,
}

/// All that [`step`] decides from.
#[derive(Clone, Copy)]
pub(crate) struct TurnFacts<'p> {
    pub(crate) node: &'p Node<'p>,
    pub(crate) assignment: &'p Assignment,
    /// The installer's latest report, which may be about an earlier assignment.
    pub(crate) report: Option<&'p RuntimeReport>,
    pub(crate) image: MissingImage,
    /// The runtime's `rollout.timeout`.
    pub(crate) timeout: Duration,
    pub(crate) now: Timestamp,
}

/// What [`step`] decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TurnState {
    pub(crate) slot: Slot,
    pub(crate) contact: Contact,
    pub(crate) repair: Repair,
    /// Whether the installer has begun a turn, this one or an earlier one, and has not ended it.
    pub(crate) is_under_way: bool,
    /// When the turn or the repair will have taken too long, if that is still to come.
    pub(crate) deadline: Option<Timestamp>,
}

/// Derives the state of a turn. A node with no assignment has [`TurnState::at_rest`] instead.
pub(crate) fn step(facts: &TurnFacts<'_>) -> TurnState {
    let TurnFacts { node, assignment, now, .. } = *facts;
    let response = facts.response();
    let slot = match assignment.hold {
        Some(Hold::Drain) => Slot::Draining,
        Some(Hold::Fetch) | None if facts.is_over() && facts.asks_for_a_turn() => Slot::Queued,
        Some(Hold::Fetch) | None if facts.is_over() => Slot::Done,
        Some(Hold::Fetch) if facts.has_fetched() => Slot::Fetched,
        Some(Hold::Fetch) => Slot::Fetching,
        Some(_) => Slot::Parked,
        None if facts.is_late() => Slot::Overdue(response),
        None if response != Response::Started => Slot::Offered,
        None if facts.awaits_second_proof() => Slot::Settling,
        None => Slot::Working,
    };
    let is_under_way = match (facts.answer(), slot) {
        (None, _) => facts.has_unfinished_earlier_turn(),
        (Some(answer), Slot::Fetching) => !answer.wants_turn,
        (Some(_), Slot::Working | Slot::Settling | Slot::Overdue(Response::Started)) => true,
        (Some(_), _) => false,
    };
    let repair = facts.repair();
    let is_overdue = is_under_way && facts.is_late() || repair == Repair::Overdue;
    let contact = if node.ready || !(is_under_way || repair.has_turn()) {
        Contact::Normal
    } else if node.is_unreachable || is_overdue {
        Contact::Silent
    } else {
        Contact::Dark
    };
    let deadlines = [slot.is_in_flight().then(|| facts.turn_deadline()), facts.repair_deadline()];
    let deadline = deadlines.into_iter().flatten().filter(|deadline| *deadline > now).min();
    TurnState { slot, contact, repair, is_under_way, deadline }
}

impl TurnState {
    /// The state of a node on which nothing of ours can be going on.
    pub(crate) fn at_rest(slot: Slot) -> Self {
        Self {
            slot,
            contact: Contact::Normal,
            repair: Repair::NotNeeded,
            is_under_way: false,
            deadline: None,
        }
    }
}

impl Slot {
    /// Whether the node has a turn that is neither over nor overdue.
    pub(crate) fn is_in_flight(self) -> bool {
        match self {
            Self::Fetching
            | Self::Fetched
            | Self::Draining
            | Self::Offered
            | Self::Working
            | Self::Settling => true,
            Self::Ineligible | Self::Queued | Self::Parked | Self::Overdue(_) | Self::Done => false,
        }
    }

    /// Whether the node has no turn, and is not parked either.
    pub(crate) fn is_idle(self) -> bool {
        matches!(self, Self::Ineligible | Self::Queued | Self::Done)
    }
}

impl Repair {
    /// Whether the node has a `repairTurn` that it has not ended.
    pub(crate) fn has_turn(self) -> bool {
        matches!(self, Self::UnderWay | Self::Overdue)
    }
}

impl Response {
    /// `answer` is the installer's report on the present assignment.
    pub(crate) fn of(answer: Option<&RuntimeReport>) -> Self {
        let Some(answer) = answer else { return Self::Missing };
        let waits = matches!(answer.phase, Phase::WaitingToInstall | Phase::WaitingToUninstall);
        if waits || answer.wants_turn { Self::Waiting } else { Self::Started }
    }
}

impl<'p> TurnFacts<'p> {
    /// The installer's report, if that is about the present assignment.
    pub(crate) fn answer(&self) -> Option<&'p RuntimeReport> {
        self.report.filter(|report| report.answers(self.assignment))
    }

    /// Whether the installer has ended the assignment's turn.
    pub(crate) fn is_over(&self) -> bool {
        match self.answer() {
            Some(answer) => answer.finished_turn.as_ref() == Some(&self.assignment.turn),
            // If the NodeInstallation cannot be read in full, the turn counts as over unless
            // `observedGeneration` shows that the installer is still at work.
            None => !self.node.unreadable.is_empty() && !self.node.is_behind_its_assignments(),
        }
    }

    /// Whether the time that the turn may take is up.
    pub(crate) fn is_late(&self) -> bool {
        self.now >= self.turn_deadline()
    }

    fn turn_deadline(&self) -> Timestamp {
        let settling = Duration::from_secs(self.assignment.min_ready_seconds.into());
        after(self.assignment.turn.0, self.timeout + settling)
    }

    fn response(&self) -> Response {
        Response::of(self.answer())
    }

    fn asks_for_a_turn(&self) -> bool {
        match self.image {
            MissingImage::BeingBuilt => false,
            MissingImage::JustPushed => true,
            MissingImage::NotAwaited => self.answer().is_some_and(|answer| answer.wants_turn),
        }
    }

    fn has_fetched(&self) -> bool {
        self.answer()
            .is_some_and(|answer| answer.fetched_turn.as_ref() == Some(&self.assignment.turn))
    }

    fn awaits_second_proof(&self) -> bool {
        let is_proven = |answer: &RuntimeReport| {
            answer.proven.as_ref().is_some_and(|proven| proven.revision == answer.revision)
        };
        self.assignment.min_ready_seconds > 0 && self.answer().is_some_and(is_proven)
    }

    fn has_unfinished_earlier_turn(&self) -> bool {
        self.report.is_some_and(|report| {
            matches!(report.phase, Phase::Installing | Phase::Uninstalling)
                && report.finished_turn.is_none()
        })
    }

    /// The deadline of a `repairTurn` that the installer has not ended.
    fn repair_deadline(&self) -> Option<Timestamp> {
        let turn = self.assignment.repair_turn.as_ref()?;
        let is_open = self.report?.repaired_turn.as_ref() != Some(turn);
        is_open.then(|| after(turn.0, self.timeout))
    }

    fn repair(&self) -> Repair {
        let asks = self.report.is_some_and(|report| report.wants_repair);
        match self.repair_deadline() {
            Some(deadline) if self.now < deadline => Repair::UnderWay,
            // An installer that is Ready and has ignored the `repairTurn` needs no repair. After a
            // rollback of the chart, it knows nothing of repair turns and would never end one.
            Some(_) if self.node.ready && !asks => Repair::NotNeeded,
            Some(_) => Repair::Overdue,
            None if asks => Repair::Wanted,
            None => Repair::NotNeeded,
        }
    }
}
