//! The installer's loop as a state machine: which job comes next, and what its outcome means.

mod outcomes;

use std::collections::VecDeque;
use std::time::Instant;

use shimwright_api::{
    Assignment, Name, NodeInstallationStatus, Pin, Reason, RuntimeRevision, State, Text,
};

use crate::installer::assignments::{Assignments, StoredStatus};
use crate::installer::downloads::{ComingTurn, Downloads, Files, Purpose};
use crate::installer::due::Due;
use crate::installer::protocol::{Command, DownloadId, Event, Failure, Restart};
use crate::installer::reporting::{self, Reporting};
use crate::installer::state::InstallerState;
use crate::installer::step::Step;
use crate::installer::upkeep::Chore;

/// One node's installer, for one NodeInstallation.
///
/// The caller carries out each [`Command`] that [`Self::handle`] gives, and sends [`Event::Tick`]
/// at [`Self::next_due`]. Events may come at any time. Those that come during a job count from
/// its end.
#[derive(Debug, Clone)]
pub struct Installer {
    assignments: Assignments,
    state: InstallerState,
    downloads: Downloads,
    reporting: Reporting,
    running: Option<Step>,
    /// The events that came during the step that is running.
    deferred: Vec<Event>,
    /// The proofs and the checks that must run before the next report, which would otherwise claim
    /// too much.
    follow_ups: VecDeque<Step>,
    needs_inspection: bool,
    is_stopping: bool,
}

impl Installer {
    /// Starts from the NodeInstallation as it is stored. The installer acts from its first event
    /// on.
    pub fn new(assignments: Assignments, status: StoredStatus, boot_id: Text) -> Self {
        let (readable, stored) = match status {
            StoredStatus::Whole(status) => (status.clone(), status),
            StoredStatus::Damaged(rest) => (Some(rest), None),
        };
        Self {
            assignments,
            state: InstallerState::new(readable, boot_id),
            downloads: Downloads::default(),
            reporting: Reporting { stored, retry: None },
            running: None,
            deferred: Vec::new(),
            follow_ups: VecDeque::new(),
            needs_inspection: false,
            is_stopping: false,
        }
    }

    /// Takes in an event, and gives what is to be done now.
    pub fn handle(&mut self, event: Event, now: Instant) -> Vec<Command> {
        let mut commands = Vec::new();
        match event {
            Event::Finished(outcome) => {
                if let Some(step) = self.running.take() {
                    commands.extend(self.finish(step, outcome, now));
                }
            }
            Event::Stop => self.is_stopping = true,
            other => self.deferred.push(other),
        }
        if self.running.is_some() {
            return commands;
        }
        for event in std::mem::take(&mut self.deferred) {
            self.observe(event, now);
        }
        commands.extend(self.follow_assignments(now));
        self.running = self.next_step(now);
        commands.extend(self.running.as_ref().map(|step| Command::Run(step.job())));
        commands
    }

    /// When to send [`Event::Tick`], if nothing else happens first.
    pub fn next_due(&self) -> Option<Instant> {
        if self.running.is_some() || self.is_stopping {
            return None;
        }
        let mut times = Vec::from_iter(self.state.next_ask());
        match self.reporting.retry {
            Some(retry) => times.push(retry),
            None => times.extend(self.downloads.batch().map(|batch| batch.due)),
        }
        for Assignment { name, .. } in &self.assignments.spec.runtimes {
            times.extend(self.state.check(name).map(|due| due.at));
            if self.downloads.repair(name).is_none() {
                times.extend(self.chore(name).map(|due| due.at));
            }
        }
        times.into_iter().min()
    }

    /// Whether the node has an assignment for a runtime.
    pub fn has_assignment_for(&self, name: &Name) -> bool {
        self.assignments.spec.runtime(name).is_some()
    }

    /// The served revisions whose device plugins, if they have any, may offer their resources to
    /// new pods.
    pub fn offering(&self) -> Vec<RuntimeRevision> {
        let is_offered = |assignment: &&Assignment| {
            assignment.state == State::Present
                && self
                    .state
                    .report(&assignment.name)
                    .is_some_and(|report| report.withdrawn.is_none())
        };
        let offered = self.assignments.spec.runtimes.iter().filter(is_offered);
        offered.filter_map(|assignment| self.served(assignment)).collect()
    }

    fn served(&self, assignment: &Assignment) -> Option<RuntimeRevision> {
        let proven = self.state.report(&assignment.name)?.proven.as_ref()?;
        Some(RuntimeRevision { name: assignment.name.clone(), revision: proven.revision.clone() })
    }

    fn chore(&self, name: &Name) -> Option<Due<Chore>> {
        let upkeep = self.state.upkeep(name)?;
        let due = upkeep.next?;
        // On a node that waits for a person to restart it, a repair cannot help. Only a proof can
        // show that the restart has happened.
        let awaits_person = self.state.report(name)?.reason == Some(Reason::RestartNeeded);
        if awaits_person {
            return Some(Due { work: Chore::Verify, at: due.at });
        }
        let assignment = self.assignments.spec.runtime(name);
        let is_held = assignment.is_some_and(|assignment| upkeep.is_held_by(assignment));
        if is_held && due.work == Chore::Repair { None } else { Some(due) }
    }

    fn is_due(&self, name: &Name, wanted: Chore, now: Instant) -> bool {
        self.chore(name).is_some_and(|due| due.work == wanted && due.at <= now)
    }

    fn observe(&mut self, event: Event, now: Instant) {
        match event {
            Event::Assignments(assignments) => {
                if assignments.generation != self.assignments.generation {
                    self.reporting.retry = None;
                }
                self.assignments = assignments;
                // Follow the new assignments at once. The next event may be the end of a download,
                // which must not start a turn that has been taken back.
                self.state.follow(&self.assignments.spec, &self.assignments.unreadable, now);
            }
            Event::StatusDamaged | Event::ProbesRequested => self.reporting.stored = None,
            Event::MayHaveDrifted => self.needs_inspection = true,
            Event::Downloaded(id, Ok(images)) => self.downloads.succeeded(id, images, now),
            Event::Downloaded(id, Err(failure)) => self.download_failed(id, failure, now),
            Event::Tick | Event::Stop | Event::Finished(_) => {}
        }
    }

    /// The module images that builds have pushed, as the latest assignments list them.
    pub fn built_images(&self) -> Vec<Pin> {
        self.assignments
            .spec
            .runtimes
            .iter()
            .flat_map(|assignment| assignment.built_images.clone())
            .collect()
    }

    fn download_failed(&mut self, id: DownloadId, failure: Failure, now: Instant) {
        let Some(purpose) = self.downloads.purpose(id) else { return };
        self.downloads.forget(&purpose);
        match purpose {
            Purpose::Turn(tried) => {
                let assignment = self.assignments.spec.runtime(&tried.name).filter(|assignment| {
                    assignment.is_same_work(&tried) && self.state.due_turn(assignment).is_some()
                });
                if let Some(assignment) = assignment.cloned() {
                    self.state.start(&assignment);
                    self.fail(assignment, failure, now);
                }
            }
            Purpose::Repair(name) => {
                if let Some(assignment) = self.assignments.spec.runtime(&name) {
                    self.state.entry(assignment).repaired(Restart::Forbidden, Err(failure), now);
                }
            }
        }
    }

    /// Brings the state and the downloads in line with the assignments and the time.
    fn follow_assignments(&mut self, now: Instant) -> Vec<Command> {
        let Assignments { spec, refused, unreadable, generation } = &self.assignments;
        self.state.follow(spec, unreadable, now);
        self.reporting.retry.take_if(|retry| *retry <= now && !self.is_stopping);
        let mut turns = Vec::new();
        let mut repairs = Vec::new();
        for assignment in &spec.runtimes {
            if self.state.due_turn(assignment).is_some() && !refused.contains_key(&assignment.name)
            {
                turns.push(assignment);
            }
            if self.is_due(&assignment.name, Chore::Repair, now) {
                repairs.push(&assignment.name);
            }
        }
        let is_understood = refused.is_empty() && unreadable.is_empty();
        if turns.is_empty() && is_understood && self.repair_turn().is_none() {
            self.state.acknowledge(spec, *generation);
        }
        if self.is_stopping {
            turns.clear();
            repairs.clear();
        }
        let mut commands = self.downloads.set_turns(&turns, now);
        commands.extend(self.downloads.discard_outdated(spec));
        commands.extend(self.downloads.set_repairs(&repairs));
        if !turns.is_empty() && self.reporting.stored.as_ref() == Some(&self.status()) {
            commands.extend(self.downloads.start_turns());
        }
        commands
    }

    /// The first assignment with a `repairTurn` that the installer has asked for, and has not used
    /// yet.
    fn repair_turn(&self) -> Option<&Assignment> {
        self.assignments.spec.runtimes.iter().find(|assignment| {
            self.state.report(&assignment.name).is_some_and(|report| {
                report.wants_repair
                    && assignment.repair_turn.is_some()
                    && assignment.repair_turn != report.repaired_turn
            })
        })
    }

    fn status(&self) -> NodeInstallationStatus {
        reporting::status(&self.state, &self.assignments, &self.downloads)
    }

    /// Chooses the next job. Earlier lines have priority over later ones.
    fn next_step(&mut self, now: Instant) -> Option<Step> {
        if let Some(step) = self.next_follow_up() {
            return Some(step);
        }
        let status = self.status();
        let can_report = self.reporting.retry.is_none();
        if can_report && self.reporting.stored.as_ref() != Some(&status) {
            return Some(Step::Report(status));
        }
        if self.is_stopping {
            return None;
        }
        if let Some(step) = self.next_chore(now) {
            return Some(step);
        }
        if can_report && let Some(step) = self.next_part_of_turn(now) {
            return Some(step);
        }
        self.next_inspection().or_else(|| self.next_check(now))
    }

    /// The next follow-up, for the assignment as it is now. A check that a new assignment has made
    /// needless is dropped.
    fn next_follow_up(&mut self) -> Option<Step> {
        while let Some(step) = self.follow_ups.pop_front() {
            let (Step::Verify(earlier) | Step::Check(earlier, _)) = &step else { continue };
            let Some(assignment) = self.assignments.spec.runtime(&earlier.name).cloned() else {
                continue;
            };
            match step {
                Step::Check(earlier, check) if earlier.is_same_work(&assignment) => {
                    return Some(Step::Check(assignment, check));
                }
                Step::Verify(_) => return Some(Step::Verify(assignment)),
                _ => {}
            }
        }
        None
    }

    fn next_chore(&mut self, now: Instant) -> Option<Step> {
        for assignment in &self.assignments.spec.runtimes {
            if self.is_due(&assignment.name, Chore::Verify, now) {
                return Some(Step::Verify(assignment.clone()));
            }
            if matches!(self.downloads.repair(&assignment.name), Some(Files::Ready { .. })) {
                self.downloads.forget(&Purpose::Repair(assignment.name.clone()));
                return Some(Step::Repair(assignment.clone(), Restart::Forbidden));
            }
        }
        None
    }

    fn next_part_of_turn(&mut self, now: Instant) -> Option<Step> {
        if let Some(assignment) = self.repair_turn() {
            let then = Step::Repair(assignment.clone(), Restart::Allowed).into();
            return Some(Step::Announce {
                status: self.status(),
                before: self.state.clone().into(),
                then,
            });
        }
        for ComingTurn { assignment, files } in self.downloads.turns() {
            if let Files::Ready { images, .. } = files
                && assignment.hold.is_some()
            {
                return Some(Step::Fetch(assignment.clone(), images.clone()));
            }
        }
        let batch = self.downloads.batch().filter(|batch| batch.due <= now)?.assignments;
        let before = self.state.clone().into();
        let mut rest = self.downloads.clone();
        for assignment in &batch {
            self.state.start(assignment);
            rest.forget(&Purpose::Turn(assignment.clone()));
        }
        let status = reporting::status(&self.state, &self.assignments, &rest);
        Some(Step::Announce { status, before, then: Step::Apply(batch).into() })
    }

    /// An inspection, if one is due. A runtime that is to be removed is inspected too, since its
    /// pods may run for long yet.
    fn next_inspection(&mut self) -> Option<Step> {
        if !std::mem::take(&mut self.needs_inspection) {
            return None;
        }
        let at_rest = |assignment: &&Assignment| self.chore(&assignment.name).is_none();
        let at_rest = self.assignments.spec.runtimes.iter().filter(at_rest);
        let serving = Vec::from_iter(at_rest.filter_map(|assignment| self.served(assignment)));
        (!serving.is_empty()).then_some(Step::Inspect(serving))
    }

    fn next_check(&self, now: Instant) -> Option<Step> {
        let checks = self.assignments.spec.runtimes.iter().filter_map(|assignment| {
            self.state.check(&assignment.name).map(|due| (due, assignment))
        });
        let (due, assignment) = checks.min_by_key(|(due, _)| due.at)?;
        (due.at <= now).then(|| Step::Check(assignment.clone(), due.work))
    }
}
