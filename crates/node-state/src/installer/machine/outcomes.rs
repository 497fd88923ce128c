//! What the outcome of each job means for the installer's state.

use std::time::Instant;

use shimwright_api::{Assignment, NodeInstallationStatus, Pin, Reason};

use crate::installer::downloads::Purpose;
use crate::installer::entry::Check;
use crate::installer::machine::Installer;
use crate::installer::protocol::{Command, Done, Failure, Findings, Outcome, Restart};
use crate::installer::step::Step;

impl Installer {
    /// Takes in the outcome of a step, and gives the command that must follow at once, if any.
    pub(super) fn finish(&mut self, step: Step, outcome: Outcome, now: Instant) -> Option<Command> {
        match (step, outcome) {
            (Step::Report(status), outcome) => self.reported(status, &outcome, now),
            (Step::Announce { status, before, then }, outcome) => {
                self.reported(status, &outcome, now);
                if self.reporting.stored.is_some() && !self.is_stopping {
                    return Some(Command::Run(self.running.insert(*then).job()));
                }
                self.state = *before;
            }
            (Step::Fetch(assignment, _), Outcome::Fetched(result)) => {
                self.fetched(assignment, result, now)
            }
            (Step::Apply(batch), Outcome::Applied(results)) => self.applied(batch, results, now),
            (Step::Repair(assignment, restart), Outcome::Repaired(result)) => {
                self.state.entry(&assignment).repaired(restart, result, now);
                self.looked_at(assignment);
                if restart == Restart::Allowed {
                    self.reconsider_restarts(now);
                }
            }
            (Step::Verify(assignment), Outcome::Verified(result)) => {
                self.state.entry(&assignment).verified(result, now);
                self.looked_at(assignment);
            }
            (Step::Check(assignment, Check::SecondProof), Outcome::Verified(result)) => {
                self.state.entry(&assignment).settled(result, now);
                self.looked_at(assignment);
            }
            (Step::Check(assignment, check), Outcome::Checked(result)) => {
                self.checked(&assignment, check, result, now);
            }
            (Step::Inspect(_), Outcome::Inspected(findings)) => self.inspected(findings, now),
            // The outcome is of another kind of job. Whatever is still due is run again.
            _ => {}
        }
        None
    }

    fn reported(&mut self, status: NodeInstallationStatus, outcome: &Outcome, now: Instant) {
        match outcome {
            Outcome::Reported { generation } if *generation == self.assignments.generation => {
                self.reporting.stored = Some(status);
            }
            _ => self.reporting.failed(now),
        }
    }

    fn fetched(&mut self, assignment: Assignment, result: Result<Vec<Pin>, Failure>, now: Instant) {
        self.downloads.forget(&Purpose::Turn(assignment.clone()));
        self.state.start(&assignment);
        match result {
            Ok(images) => self.state.entry(&assignment).fetched(images),
            Err(failure) => self.fail(assignment, failure, now),
        }
    }

    fn applied(
        &mut self,
        batch: Vec<Assignment>,
        results: Vec<Result<Done, Failure>>,
        now: Instant,
    ) {
        for (assignment, result) in batch.into_iter().zip(results) {
            self.downloads.forget(&Purpose::Turn(assignment.clone()));
            match result {
                Ok(Done { left_out, proof }) => {
                    self.state.succeeded(&assignment, now);
                    self.state.entry(&assignment).report.proof = proof.map(Box::new);
                    if let Some(left_out) = left_out {
                        self.state.entry(&assignment).left_out(left_out);
                    }
                }
                Err(failure) => self.fail(assignment, failure, now),
            }
        }
        self.needs_inspection = true;
        self.reconsider_restarts(now);
    }

    /// Ends a turn that did not succeed. After a failure, a proof finds out what the node still
    /// serves.
    pub(super) fn fail(&mut self, assignment: Assignment, failure: Failure, now: Instant) {
        let is_wait = failure.reason == Reason::PodsRunning;
        self.state.stopped(&assignment, failure, now);
        let is_unknown =
            self.served(&assignment).is_none() && self.chore(&assignment.name).is_none();
        if !is_wait || is_unknown {
            self.follow_ups.push_back(Step::Verify(assignment));
        }
    }

    /// Follows up on a repair or a proof. Either reports every handler as proven, so those that are
    /// to take no new pods must be withheld again.
    fn looked_at(&mut self, assignment: Assignment) {
        if self.served(&assignment).is_none() {
            return;
        }
        self.needs_inspection = true;
        let reason = self.state.report(&assignment.name).and_then(|report| report.reason);
        if reason == Some(Reason::PodsRunning) {
            self.follow_ups.push_back(Step::Check(assignment, Check::Pods));
        }
    }

    fn reconsider_restarts(&mut self, now: Instant) {
        for assignment in &self.assignments.spec.runtimes {
            self.state.entry(assignment).reconsider_restart(now);
        }
    }

    fn checked(
        &mut self,
        assignment: &Assignment,
        check: Check,
        result: Result<(), Failure>,
        now: Instant,
    ) {
        let report = self.state.report(&assignment.name);
        let is_withdrawn = report.is_some_and(|report| report.withdrawn.is_some());
        match result {
            // Only a turn withdraws a resource, since it first looks for pods that would make the
            // eviction of the holders useless.
            Err(failure) if failure.resource.is_some() && !is_withdrawn => {
                self.state.entry(assignment).unblocked();
            }
            Err(failure) if failure.reason == Reason::PodsRunning => {
                self.state.stopped(assignment, failure, now);
            }
            Err(failure) if check == Check::Requirements => {
                self.state.entry(assignment).still_ineligible(failure, now);
            }
            // Any other result asks for a turn. If it was a failure, the turn meets it again and
            // reports it.
            _ => self.state.entry(assignment).unblocked(),
        }
    }

    fn inspected(&mut self, mut findings: Findings, now: Instant) {
        for assignment in &self.assignments.spec.runtimes {
            let mut entry = self.state.entry(assignment);
            let older_pods = findings.older_pods.get(&assignment.name);
            entry.report.older_pods = older_pods.and_then(|count| i32::try_from(*count).ok());
            if findings.outgrown.contains(&assignment.name) {
                entry.outgrown();
            }
            if let Some(how) = findings.drifted.remove(&assignment.name) {
                entry.drifted(how, now);
            }
        }
    }
}
