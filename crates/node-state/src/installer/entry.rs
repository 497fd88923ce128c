//! What the installer remembers of one runtime's assignment: its turn, its retries and its report.

use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use shimwright_api::{
    Assignment, FailureLogs, Message, Name, Phase, Pin, Reason, RuntimeReport, State, Text,
};

use crate::installer::backoff::Backoff;
use crate::installer::due::Due;
use crate::installer::protocol::{Failure, LeftOut};
use crate::installer::upkeep::Upkeep;

/// How long a withdrawn resource waits for bystanders. An evicted holder counts as one for a moment,
/// while its sandbox is torn down.
const BYSTANDER_PATIENCE: Duration = Duration::from_secs(60);

/// What an assignment waits to find out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Check {
    /// Whether the revision passes its second proof, after `minReadySeconds`.
    SecondProof,
    /// Whether pods are still in the way.
    Pods,
    /// Whether the node meets `requires` by now.
    Requirements,
}

/// What is remembered of one runtime's assignment, until that asks for other work.
#[derive(Debug, Clone)]
pub(super) struct RuntimeState {
    pub(super) assignment: Assignment,
    pub(super) turn: Turn,
    /// Whether a turn has put this assignment on the node. Only then does a repair lead to the
    /// phase Installed.
    pub(super) is_carried_out: bool,
    pub(super) check: Option<Due<Check>>,
    /// Since when pods have been in the way. Each turn starts the count again.
    pub(super) blocked_since: Option<Instant>,
    /// Whether the resource was withdrawn, and then offered again during a wait for bystanders.
    has_offered_again: bool,
    /// When to ask for another turn.
    pub(super) ask: Option<Instant>,
    pub(super) retries: u32,
    /// Why the node did not get some of the handlers.
    pub(super) left_out: Option<Message>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Turn {
    None,
    Started(Time),
    /// The change is made, and waits for its second proof.
    Settling(Time),
}

/// All that is known of one runtime.
pub(super) struct Entry<'a> {
    pub(super) state: &'a mut RuntimeState,
    pub(super) upkeep: &'a mut Upkeep,
    pub(super) report: &'a mut RuntimeReport,
}

pub(super) fn has_failed(report: &RuntimeReport) -> bool {
    matches!(report.phase, Phase::FailedToInstall | Phase::FailedToUninstall)
}

/// Whether another try might succeed with nothing changed in the spec.
pub(super) fn is_transient(report: &RuntimeReport) -> bool {
    match report.reason {
        // A failed restart is not retried, since each try would take the daemon down again.
        Some(Reason::RestartFailed) => false,
        Some(
            Reason::DownloadFailed
            | Reason::RateLimited
            | Reason::ImageMissing
            | Reason::NodeError
            | Reason::RestoreFailed,
        ) => true,
        _ => report.phase == Phase::FailedToUninstall,
    }
}

pub(super) fn waiting_phase(state: State) -> Phase {
    match state {
        State::Present => Phase::WaitingToInstall,
        State::Absent => Phase::WaitingToUninstall,
    }
}

pub(super) fn working_phase(state: State) -> Phase {
    match state {
        State::Present => Phase::Installing,
        State::Absent => Phase::Uninstalling,
    }
}

pub(super) fn failed_phase(state: State, reason: Reason) -> Phase {
    match (state, reason) {
        (State::Absent, _) => Phase::FailedToUninstall,
        (State::Present, Reason::Unsupported | Reason::RequirementUnmet) => Phase::Ineligible,
        (State::Present, Reason::RestartNeeded | Reason::RateLimited) => Phase::WaitingToInstall,
        (State::Present, _) => Phase::FailedToInstall,
    }
}

impl RuntimeState {
    pub(super) fn new(assignment: &Assignment) -> Self {
        Self {
            assignment: assignment.clone(),
            turn: Turn::None,
            is_carried_out: false,
            check: None,
            blocked_since: None,
            has_offered_again: false,
            ask: None,
            retries: 0,
            left_out: None,
        }
    }
}

impl Turn {
    pub(super) fn stamp(&self) -> Option<&Time> {
        match self {
            Self::None => None,
            Self::Started(turn) | Self::Settling(turn) => Some(turn),
        }
    }
}

impl Entry<'_> {
    /// Picks up a new assignment from its report. The report may be an earlier installer's, so this
    /// works out what that installer was waiting for.
    pub(super) fn resume(&mut self, now: Instant) {
        let is_over = self.report.finished_turn.as_ref() == Some(&self.state.assignment.turn);
        let is_in_place = matches!(self.report.phase, Phase::Installed | Phase::Installing);
        self.state.is_carried_out =
            is_over && (is_in_place || self.report.reason == Some(Reason::Drifted));
        if is_in_place && self.report.reason.is_none() {
            self.state.left_out.clone_from(&self.report.message);
        }
        let is_removed = is_over && self.report.phase == Phase::Uninstalling;
        if is_removed {
            self.upkeep.reset();
        } else {
            self.upkeep.look_once(now);
        }
        if self.report.reason == Some(Reason::RestartNeeded) {
            // A new installer most likely means that someone has restarted the node, so it asks for
            // a turn soon.
            self.state.ask = Some(now + Backoff::RETRY.after(0));
        } else if !self.state.is_carried_out {
            self.plan_retry(now);
        }
    }

    /// Schedules whatever could lead to another turn: a check, or a plain retry.
    pub(super) fn plan_retry(&mut self, now: Instant) {
        match self.report.reason {
            None => {}
            Some(Reason::PodsRunning) => {
                self.state.check = Some(Due { work: Check::Pods, at: now })
            }
            Some(reason) => {
                let later = now + Backoff::RETRY.next(&mut self.state.retries);
                if is_transient(self.report) {
                    self.state.ask.get_or_insert(later);
                } else if reason == Reason::RequirementUnmet {
                    self.state.check = Some(Due { work: Check::Requirements, at: later });
                }
            }
        }
    }

    pub(super) fn end_turn(&mut self, phase: Phase) {
        if let Some(turn) = self.state.turn.stamp() {
            self.report.finished_turn = Some(turn.clone());
        }
        self.state.turn = Turn::None;
        self.state.check = None;
        self.state.is_carried_out = phase == Phase::Installed;
        self.report.phase = phase;
    }

    /// Replaces the report's reason, and forgets the details of the earlier one.
    pub(super) fn set_reason(&mut self, reason: Option<Reason>) {
        self.report.reason = reason;
        self.report.missing = None;
        self.report.keeps_drifting = false;
        self.report.logs = None;
    }

    /// Puts the logs of a failure in the report. A wait and an ineligible node have none.
    pub(super) fn keep_logs(&mut self, logs: Option<Box<FailureLogs>>) {
        if has_failed(self.report) {
            self.report.logs = logs;
        }
    }

    pub(super) fn withhold(&mut self, handlers: &[Name]) {
        if let Some(proven) = &mut self.report.proven {
            proven.handlers.retain(|handler| !handlers.contains(handler));
        }
    }

    /// Notes the pods that started under a default that is given back. Until the next turn the list
    /// only shrinks, so that a pod whose replacement is in the way too is not evicted again and
    /// again.
    pub(super) fn waits_for(&mut self, pods: &[Text]) {
        if let Some(listed) = &mut self.report.pods_to_replace {
            listed.retain(|pod| pods.contains(pod));
        } else if !pods.is_empty() {
            let first = pods.iter().take(RuntimeReport::MAX_PODS);
            self.report.pods_to_replace = Some(first.cloned().collect());
        }
    }

    /// Offers a withdrawn resource again once a wait for bystanders has lasted. That happens only
    /// once, or bystanders that come and go would have its holders evicted again and again.
    pub(super) fn waits_for_bystanders(&mut self, now: Instant) {
        let waited = now - self.state.blocked_since.unwrap_or(now);
        if self.state.assignment.state == State::Present
            && waited >= BYSTANDER_PATIENCE
            && !self.state.has_offered_again
        {
            self.state.has_offered_again = self.report.withdrawn.take().is_some();
        }
    }

    /// Notes that the assignment was carried out without some handlers.
    pub(super) fn left_out(&mut self, left_out: LeftOut) {
        self.withhold(&left_out.handlers);
        self.report.message = Some(left_out.message.clone());
        self.state.left_out = Some(left_out.message);
    }

    /// Notes that a turn that only fetches got the files, and found these digests for the images.
    pub(super) fn fetched(&mut self, images: Vec<Pin>) {
        self.report.fetched_turn = Some(self.state.assignment.turn.clone());
        self.report.images = images;
        self.state.turn = Turn::None;
        if self.report.phase == Phase::Ineligible
            || matches!(
                self.report.reason,
                Some(Reason::DownloadFailed | Reason::RateLimited | Reason::ImageMissing)
            )
        {
            self.report.phase = waiting_phase(self.state.assignment.state);
            self.set_reason(None);
            self.report.message = None;
        }
    }

    /// Asks for a turn, since neither a pod nor a requirement is known to be in the way any more.
    pub(super) fn unblocked(&mut self) {
        if self.report.reason == Some(Reason::PodsRunning) {
            self.report.message = None;
        }
        self.report.pods_to_replace = None;
        self.state.check = None;
        self.report.wants_turn = true;
    }

    /// Schedules the next check of a node that still fails `requires`.
    pub(super) fn still_ineligible(&mut self, failure: Failure, now: Instant) {
        // Fill `missing` in, since an older installer may have written the report without it.
        if failure.reason == Reason::RequirementUnmet && self.report.phase == Phase::Ineligible {
            self.report.missing = failure.missing;
        }
        let later = now + Backoff::RETRY.next(&mut self.state.retries);
        self.state.check = Some(Due { work: Check::Requirements, at: later });
    }

    /// Asks for a turn, since the node could now have a handler that it left out.
    pub(super) fn outgrown(&mut self) {
        self.report.wants_turn |= self.report.phase == Phase::Installed;
    }
}
