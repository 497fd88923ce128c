//! Keeps the runtimes in the node's record working: proofs after a boot, drift, and repairs.
//!
//! None of this needs a turn, because none of it goes by the assignment's payload. A restart of the
//! daemon waits for a `repairTurn`, and any other repair only while `holdRepairs` is set.

use std::time::{Duration, Instant};

use shimwright_api::{Message, Phase, Proof, Proven, Reason, State};
use shimwright_node_plan::logs::clean;

use crate::installer::backoff::Backoff;
use crate::installer::due::Due;
use crate::installer::entry::{Check, Entry, failed_phase};
use crate::installer::protocol::{Failure, Restart, Served};
use crate::installer::upkeep::{Chore, Drift};

/// Drift that comes back within this time counts as repeated, and is repaired more and more slowly.
/// A config tool that runs less often than this is not fighting the installer.
const DRIFT_MEMORY: Duration = Duration::from_secs(3600);
/// How many times repeated drift is repaired at once, before the back-off begins.
const PROMPT_REPAIRS: u32 = 3;

/// How often a repair that waits for a restart is tried again, since someone else may make that
/// restart.
const RECONSIDER_RESTART: Duration = Duration::from_secs(60);

impl Entry<'_> {
    /// Notes that the runtime has drifted. It stops being served, and is repaired. The first few
    /// repairs start at once, and later ones back off.
    pub(super) fn drifted(&mut self, how: String, now: Instant) {
        let lately = match &self.upkeep.drift {
            Some(drift) if now - drift.found < DRIFT_MEMORY => drift.count,
            _ => 0,
        };
        let delay = match lately.checked_sub(PROMPT_REPAIRS) {
            None if self.upkeep.is_held_by(&self.state.assignment) => {
                let message = format!("{how}; the repair waits for the Machine Config Operator");
                self.tell(Phase::WaitingToInstall, Reason::Drifted, message);
                Duration::ZERO
            }
            None => {
                self.tell(
                    Phase::Installing,
                    Reason::Drifted,
                    format!("{how}; the installer is repairing that"),
                );
                Duration::ZERO
            }
            Some(excess) => {
                let delay = Backoff::REPAIR.after(excess);
                let message = format!(
                    "{how}, after {lately} repairs, so the next waits {} s; find what keeps undoing them",
                    delay.as_secs()
                );
                self.tell(Phase::WaitingToInstall, Reason::Drifted, message);
                self.report.keeps_drifting = self.report.reason == Some(Reason::Drifted);
                delay
            }
        };
        self.report.proven = None;
        self.upkeep.next = Some(Due { work: Chore::Repair, at: now + delay });
        self.upkeep.drift =
            Some(Drift { how: Some(how), found: now, count: lately.saturating_add(1) });
    }

    /// Tries a waiting repair again. A restart that was made for another runtime may have been all
    /// that this one needed.
    pub(super) fn reconsider_restart(&mut self, now: Instant) {
        if self.report.wants_repair {
            self.upkeep.next = Some(Due { work: Chore::Repair, at: now });
        }
    }

    pub(super) fn repaired(
        &mut self,
        restart: Restart,
        result: Result<Option<Served>, Failure>,
        now: Instant,
    ) {
        if restart == Restart::Allowed {
            self.report.repaired_turn.clone_from(&self.state.assignment.repair_turn);
            self.report.wants_repair = false;
        }
        match result {
            Ok(Some(_)) if self.upkeep.needs_proof => {
                self.report.wants_repair = false;
                self.upkeep.next = Some(Due { work: Chore::Verify, at: now });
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
                // The runtime is not served meanwhile, since a turn that failed may have left the
                // daemon down.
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
                self.state.check =
                    Some(Due { work: Check::SecondProof, at: self.upkeep.next_question(now) });
            }
            _ => {
                self.end_turn(Phase::Installed);
                self.verified(result, now);
            }
        }
    }

    /// Notes the revision that the node's record has, and that works. With `None`, the record lacks
    /// the runtime.
    fn found(&mut self, served: Option<Served>, now: Instant) {
        let found = served.as_ref().map(|served| served.proven.clone());
        let proof = served.map(|served| served.proof);
        // The proof after a reboot or a repair runs no Pod, so it does not replace the fuller proof
        // that the revision was installed with.
        let is_superseded = |earlier: &Proof| {
            proof.as_ref().is_none_or(|new| new.revision != earlier.revision || new.ran_a_pod())
        };
        if self.report.proof.as_deref().is_none_or(is_superseded) {
            self.report.proof = proof.map(Box::new);
        }
        self.upkeep.reset();
        self.report.wants_repair = false;
        self.report.proven.clone_from(&found);
        let assignment = &self.state.assignment;
        let as_assigned = found.filter(|proven| {
            assignment.state == State::Present && proven.revision == assignment.revision
        });
        match as_assigned {
            Some(proven) if self.state.is_carried_out => self.is_installed(&proven),
            Some(proven) => self.ask_to_finish(&proven, now),
            None if self.state.is_carried_out => {
                let message = "the node's record no longer has this revision, so it waits for a turn to be installed again";
                self.tell(Phase::WaitingToInstall, Reason::Drifted, message);
                self.report.wants_turn = true;
            }
            None => {}
        }
    }

    fn is_installed(&mut self, proven: &Proven) {
        let assigned = self.state.assignment.payload.handlers.iter().map(|handler| &handler.name);
        let missing = assigned.filter(|name| !proven.handlers.contains(name));
        let missing = Vec::from_iter(missing.map(|name| name.as_str())).join(", ");
        let plainly =
            || Message::clipped(format!("left out, since the node fails `requires`: {missing}"));
        self.report.message =
            (!missing.is_empty()).then(|| self.state.left_out.clone().unwrap_or_else(plainly));
        self.report.phase = Phase::Installed;
        self.set_reason(None);
        self.report.wants_turn = false;
        self.state.check = None;
        self.state.retries = 0;
    }

    /// Asks for another turn if the assigned revision works although its turn failed. The fault was
    /// the node's and may have cleared, and only a turn can do the rest, such as run a hook.
    fn ask_to_finish(&mut self, proven: &Proven, now: Instant) {
        let assigned = self.state.assignment.payload.handlers.iter().map(|handler| &handler.name);
        // A change of handlers or of defaults is not retried for ever, since each failed try restarts
        // the daemon twice.
        let needs_restart = proven.defaults_withdrawn || !assigned.eq(&proven.handlers);
        let is_futile = needs_restart && self.state.retries > 1;
        let has_failed = matches!(self.report.phase, Phase::FailedToInstall | Phase::Ineligible);
        match self.report.reason {
            Some(Reason::RestartNeeded) => self.report.wants_turn = true,
            Some(Reason::RestartFailed) => {}
            _ if has_failed && !is_futile => {
                let wait = Backoff::RETRY.after(self.state.retries.saturating_sub(1));
                self.state.ask.get_or_insert(now + wait);
            }
            _ => {}
        }
    }

    fn needs_restart(&mut self, failure: &Failure, now: Instant) {
        self.report.proven = None;
        self.report.wants_repair = !self.upkeep.must_not_restart;
        self.upkeep.unanswered_since = None;
        self.upkeep.next = Some(Due { work: Chore::Repair, at: now + RECONSIDER_RESTART });
        // A failure stands until a try succeeds.
        if self.report.phase != Phase::FailedToInstall {
            let how = self.upkeep.drift.as_ref().and_then(|drift| drift.how.as_deref());
            let how = how.unwrap_or("the container runtime has not loaded what was installed");
            let message = format!("{how}; {}", failure.message);
            self.tell(Phase::WaitingToInstall, Reason::Drifted, message);
        }
    }

    fn wait_for_node(&mut self, chore: Chore, failure: &Failure, now: Instant) {
        self.upkeep.next = Some(Due { work: chore, at: self.upkeep.next_question(now) });
        if self.report.phase == Phase::Installing {
            let reason = self.report.reason.unwrap_or(failure.reason);
            self.tell(Phase::Installing, reason, format!("trying again: {}", failure.message));
        }
    }

    fn broken(&mut self, failure: Failure, backoff: &Backoff, now: Instant) {
        let later = now
            + backoff.next(&mut self.upkeep.failures).max(failure.retry_after.unwrap_or_default());
        self.upkeep.next = Some(Due { work: Chore::Repair, at: later });
        self.upkeep.needs_proof |= failure.reason == Reason::ProofFailed;
        self.report.proven = None;
        self.report.wants_repair = false;
        if failure.reason == Reason::PodsRunning {
            // The restart would harm pods. That is a wait, and no fault of the revision.
            self.tell(Phase::WaitingToInstall, Reason::Drifted, failure.message);
        } else if self.state.is_carried_out && self.report.reason != Some(Reason::RestartNeeded) {
            // A failure that repeats keeps its first logs. New ones would cost a write at each try.
            let is_repeated = self.report.reason == Some(failure.reason)
                && self.report.message.as_ref() == Some(&failure.message);
            let logs = if is_repeated { self.report.logs.take() } else { failure.logs };
            self.tell(
                failed_phase(State::Present, failure.reason),
                failure.reason,
                failure.message,
            );
            self.keep_logs(logs);
        }
        // The classes whose `requires` the node still meets could go on, but only a turn can drop
        // the others. This check asks for that turn.
        if self.state.is_carried_out && failure.reason == Reason::RequirementUnmet {
            self.report.missing = failure.missing;
            self.state.check.get_or_insert(Due { work: Check::Requirements, at: now });
        }
    }

    /// Reports a phase, a reason and a message. It does nothing while the assignment is still to be
    /// carried out, since the report then describes that assignment's turn.
    fn tell(&mut self, phase: Phase, reason: Reason, message: impl std::fmt::Display) {
        if self.state.is_carried_out {
            self.report.phase = phase;
            self.set_reason(Some(reason));
            self.report.message = Some(Message::clipped(clean(&message.to_string())));
        }
    }
}
