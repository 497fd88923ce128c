//! Keeps what the node has recorded working: proofs after a boot, drift, and repairs.
//!
//! None of this needs a turn, because none of it goes by the orders' payload. Only a restart of
//! the daemon waits, for a `repairTurn`.

use std::time::{Duration, Instant};

use shimwright_api::{Assignment, Message, Phase, Proof, Proven, Reason, RuntimeReport, State};

use super::backoff::Backoff;
use super::ledger::{Check, Entry, failed_phase};
use super::{Failure, Restart, Served};

/// A config tool that runs now and then is no fight, so repairs this far apart are not counted.
const DRIFT_MEMORY: Duration = Duration::from_secs(3600);
const PROMPT_REPAIRS: u32 = 3;
/// After a boot, the daemon, the service manager and the kubelet may each be slow to answer.
const NODE_PATIENCE: Duration = Duration::from_secs(300);
/// The wait between tries is as long as the node has not answered, within these.
const ASK_NODE_AGAIN: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(20)];
/// Someone else may make the restart that a repair waits for.
const RECONSIDER_RESTART: Duration = Duration::from_secs(60);

/// What to do next about what the node has recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Chore {
    /// Put back what is missing, if that needs no restart.
    Repair,
    /// Prove it by running something under it.
    Verify,
}

/// What is remembered of one runtime's repairs.
#[derive(Debug, Clone, Default)]
pub(super) struct Upkeep {
    pub(super) next: Option<(Chore, Instant)>,
    /// This process has not looked at it yet. A proof from before it started may be stale.
    is_unseen: bool,
    /// Its last proof failed, so whole files are not enough to serve it again.
    needs_proof: bool,
    /// A repair took CRI down, so no other may restart the daemon.
    must_not_restart: bool,
    failures: u32,
    /// Since when the node has failed to answer.
    unanswered_since: Option<Instant>,
    drift: Option<Drift>,
}

#[derive(Debug, Clone)]
struct Drift {
    how: Option<String>,
    found: Instant,
    /// How often it has been found, with less than [`DRIFT_MEMORY`] between any two.
    count: u32,
}

impl Upkeep {
    /// For a runtime that has no report. If its turn has come, that will show what the node has.
    pub(super) fn new(orders: &Assignment) -> Self {
        Self { is_unseen: orders.hold.is_some(), needs_proof: true, ..Self::default() }
    }

    /// For a runtime on which an earlier installer has reported.
    pub(super) fn after(report: &RuntimeReport) -> Self {
        let is_unproven = report.proven.is_none();
        let was_in_place = matches!(report.phase, Phase::Installed | Phase::Installing)
            || report.reason == Some(Reason::Drifted);
        Self {
            is_unseen: true,
            needs_proof: is_unproven && !was_in_place,
            must_not_restart: is_unproven && report.reason == Some(Reason::RestartFailed),
            ..Self::default()
        }
    }

    /// After a boot, what kept the daemon from starting may be gone.
    pub(super) fn forgive_restarts(&mut self) {
        self.must_not_restart = false;
    }

    pub(super) fn look_again(&mut self) {
        self.is_unseen |= self.next.is_none();
    }

    pub(super) fn look_once(&mut self, now: Instant) {
        if std::mem::take(&mut self.is_unseen) {
            self.next = Some((Chore::Repair, now));
        }
    }

    /// Nothing is left to do. How often it has drifted is still remembered.
    pub(super) fn reset(&mut self) {
        let drift = self.drift.take().map(|drift| Drift { how: None, ..drift });
        *self = Self { drift, ..Self::default() };
    }

    /// Whether a failure is the node's not answering, and has not lasted long enough to count.
    fn excuses(&mut self, failure: &Failure, now: Instant) -> bool {
        failure.reason == Reason::NodeError
            && now - *self.unanswered_since.get_or_insert(now) < NODE_PATIENCE
    }

    fn next_question(&self, now: Instant) -> Instant {
        let [shortest, longest] = ASK_NODE_AGAIN;
        now + (now - self.unanswered_since.unwrap_or(now)).clamp(shortest, longest)
    }
}

impl Entry<'_> {
    /// What was proven is no longer so. It stops being served, and is repaired: at once, or later
    /// and later if that keeps happening.
    pub(super) fn drifted(&mut self, how: String, now: Instant) {
        let lately = match &self.upkeep.drift {
            Some(drift) if now - drift.found < DRIFT_MEMORY => drift.count,
            _ => 0,
        };
        let delay = match lately.checked_sub(PROMPT_REPAIRS) {
            None => {
                self.tell(Phase::Installing, Reason::Drifted, format!("{how}; repairing"));
                Duration::ZERO
            }
            Some(excess) => {
                let delay = Backoff::REPAIR.after(excess);
                let message = format!(
                    "{how}, after {lately} repairs, so the next waits {} s; find what keeps undoing them",
                    delay.as_secs()
                );
                self.tell(Phase::WaitingToInstall, Reason::Drifted, message);
                delay
            }
        };
        self.report.proven = None;
        self.upkeep.next = Some((Chore::Repair, now + delay));
        self.upkeep.drift =
            Some(Drift { how: Some(how), found: now, count: lately.saturating_add(1) });
    }

    /// The daemon may have been restarted for another runtime, which would do for this one too.
    pub(super) fn reconsider_restart(&mut self, now: Instant) {
        if self.report.wants_repair {
            self.upkeep.next = Some((Chore::Repair, now));
        }
    }

    pub(super) fn repaired(
        &mut self,
        restart: Restart,
        result: Result<Option<Served>, Failure>,
        now: Instant,
    ) {
        if restart == Restart::Allowed {
            self.report.repaired_turn.clone_from(&self.visit.orders.repair_turn);
            self.report.wants_repair = false;
        }
        match result {
            Ok(Some(_)) if self.upkeep.needs_proof => {
                self.report.wants_repair = false;
                self.upkeep.next = Some((Chore::Verify, now));
            }
            Ok(found) => self.found(found, now),
            Err(failure) if restart == Restart::Allowed => {
                self.upkeep.must_not_restart |=
                    matches!(failure.reason, Reason::RestartFailed | Reason::RestoreFailed);
                self.broken(failure, &Backoff::REPAIR, now);
            }
            Err(failure) if failure.reason == Reason::Drifted => self.needs_restart(&failure, now),
            Err(failure) if self.upkeep.excuses(&failure, now) => {
                self.wait_for_node(Chore::Repair, &failure, now);
            }
            Err(failure) => self.broken(failure, &Backoff::RETRY, now),
        }
    }

    pub(super) fn verified(&mut self, result: Result<Option<Served>, Failure>, now: Instant) {
        match result {
            Ok(found) => self.found(found, now),
            Err(failure) if self.upkeep.excuses(&failure, now) => {
                // A turn that failed may have left the daemon down.
                self.report.proven = None;
                self.wait_for_node(Chore::Verify, &failure, now);
            }
            Err(failure) => {
                self.upkeep.needs_proof = true;
                self.broken(failure, &Backoff::RETRY, now);
            }
        }
    }

    /// Ends the turn with the proof that follows `minReadySeconds`.
    pub(super) fn settled(&mut self, result: Result<Option<Served>, Failure>, now: Instant) {
        match &result {
            Err(failure) if self.upkeep.excuses(failure, now) => {
                self.visit.check = Some((Check::SecondProof, self.upkeep.next_question(now)));
            }
            _ => {
                self.end_turn(Phase::Installed);
                self.verified(result, now);
            }
        }
    }

    /// The node's record has this revision, and it works. With `None`, the record has nothing.
    fn found(&mut self, served: Option<Served>, now: Instant) {
        let (found, proof) = served.map(|served| (served.proven, served.proof)).unzip();
        // A reboot or a repair shows less than the proof that the revision was installed with.
        let is_superseded = |earlier: &Proof| {
            proof.as_ref().is_none_or(|new| new.revision != earlier.revision || new.ran_a_pod())
        };
        if self.report.proof.as_deref().is_none_or(is_superseded) {
            self.report.proof = proof.map(Box::new);
        }
        self.upkeep.reset();
        self.report.wants_repair = false;
        self.report.proven.clone_from(&found);
        let orders = &self.visit.orders;
        let as_ordered = found
            .filter(|proven| orders.state == State::Present && proven.revision == orders.revision);
        match as_ordered {
            Some(proven) if self.visit.is_carried_out => self.is_installed(&proven),
            Some(proven) => self.ask_to_finish(&proven, now),
            None if self.visit.is_carried_out => {
                let message = "the node's record no longer has this revision, so it waits for a turn to be installed again";
                self.tell(Phase::WaitingToInstall, Reason::Drifted, message);
                self.report.wants_turn = true;
            }
            None => {}
        }
    }

    fn is_installed(&mut self, proven: &Proven) {
        let ordered = self.visit.orders.payload.handlers.iter().map(|handler| &handler.name);
        let missing = ordered.filter(|name| !proven.handlers.contains(name));
        let missing = Vec::from_iter(missing.map(|name| name.as_str())).join(", ");
        let plainly =
            || Message::clipped(format!("left out, since the node fails `requires`: {missing}"));
        self.report.message =
            (!missing.is_empty()).then(|| self.visit.left_out.clone().unwrap_or_else(plainly));
        self.report.phase = Phase::Installed;
        self.report.reason = None;
        self.report.wants_turn = false;
        self.visit.check = None;
        self.visit.retries = 0;
    }

    /// The revision works though its turn failed, so the fault was the node's and may have cleared.
    /// Only a turn can do the rest, such as a hook.
    fn ask_to_finish(&mut self, proven: &Proven, now: Instant) {
        let ordered = self.visit.orders.payload.handlers.iter().map(|handler| &handler.name);
        // Each try to add or drop a handler restarts the daemon twice.
        let is_futile = !ordered.eq(&proven.handlers) && self.visit.retries > 1;
        let has_failed = matches!(self.report.phase, Phase::FailedToInstall | Phase::Ineligible);
        match self.report.reason {
            Some(Reason::RestartNeeded) => self.report.wants_turn = true,
            Some(Reason::RestartFailed) => {}
            _ if has_failed && !is_futile => {
                let wait = Backoff::RETRY.after(self.visit.retries.saturating_sub(1));
                self.visit.ask.get_or_insert(now + wait);
            }
            _ => {}
        }
    }

    fn needs_restart(&mut self, failure: &Failure, now: Instant) {
        self.report.proven = None;
        self.report.wants_repair = !self.upkeep.must_not_restart;
        self.upkeep.unanswered_since = None;
        self.upkeep.next = Some((Chore::Repair, now + RECONSIDER_RESTART));
        // A failure stands until a try succeeds.
        if self.report.phase != Phase::FailedToInstall {
            let how = self.upkeep.drift.as_ref().and_then(|drift| drift.how.as_deref());
            let how = how.unwrap_or("the container runtime has not loaded what was installed");
            let message = format!("{how}; {}", failure.message);
            self.tell(Phase::WaitingToInstall, Reason::Drifted, message);
        }
    }

    fn wait_for_node(&mut self, chore: Chore, failure: &Failure, now: Instant) {
        self.upkeep.next = Some((chore, self.upkeep.next_question(now)));
        if self.report.phase == Phase::Installing {
            let reason = self.report.reason.unwrap_or(failure.reason);
            self.tell(Phase::Installing, reason, format!("trying again: {}", failure.message));
        }
    }

    fn broken(&mut self, failure: Failure, backoff: &Backoff, now: Instant) {
        let later = now
            + backoff.next(&mut self.upkeep.failures).max(failure.retry_after.unwrap_or_default());
        self.upkeep.next = Some((Chore::Repair, later));
        self.upkeep.needs_proof |= failure.reason == Reason::ProofFailed;
        self.report.proven = None;
        self.report.wants_repair = false;
        if failure.reason == Reason::PodsRunning {
            // The restart would harm pods. That is a wait, and no fault of the revision.
            self.tell(Phase::WaitingToInstall, Reason::Drifted, failure.message);
        } else if self.report.reason != Some(Reason::RestartNeeded) {
            self.tell(
                failed_phase(State::Present, failure.reason),
                failure.reason,
                failure.message,
            );
        }
        // The classes whose `requires` the node still meets can go on, but only a turn drops one.
        if self.visit.is_carried_out && failure.reason == Reason::RequirementUnmet {
            self.visit.check.get_or_insert((Check::Requirements, now));
        }
    }

    /// Sets the phase, unless the report is about orders that are still to be carried out.
    fn tell(&mut self, phase: Phase, reason: Reason, message: impl std::fmt::Display) {
        if self.visit.is_carried_out {
            self.report.phase = phase;
            self.report.reason = Some(reason);
            self.report.message = Some(Message::clipped(message));
        }
    }
}
