//! The installer's loop as a state machine: which job comes next, and what its outcome means.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use shimwright_api::{
    Assignment, Name, NodeInstallationStatus, Pin, Reason, Revision, State, Text,
};

use super::downloads::{Downloads, Files, Purpose};
use super::ledger::Check;
use super::reporting::{self, Reporting};
use super::upkeep::Chore;
use super::{
    Assignments, Command, Done, DownloadId, Event, Failure, Findings, InstallerState, Job, Outcome,
    Restart, StoredStatus,
};

/// One node's installer, for one NodeInstallation.
///
/// The caller carries out each [`Command`] that [`Self::handle`] gives, and sends [`Event::Tick`]
/// at [`Self::next_due`]. Events may come at any time. Those that come during a job count from
/// its end.
#[derive(Debug, Clone)]
pub struct Installer {
    orders: Assignments,
    ledger: InstallerState,
    downloads: Downloads,
    reporting: Reporting,
    running: Option<Step>,
    /// The events that came during the step that is running.
    deferred: Vec<Event>,
    /// What must be found out before the next report, which would otherwise claim too much.
    follow_ups: VecDeque<Step>,
    needs_inspection: bool,
    is_stopping: bool,
}

/// A job, with what it is for.
#[derive(Debug, Clone)]
enum Step {
    Report(NodeInstallationStatus),
    /// Reports that a turn begins. The operator may take back one that has not, so `then` follows
    /// only if the answer shows the orders unchanged. Otherwise the ledger goes back to `before`.
    Announce {
        status: NodeInstallationStatus,
        before: Box<InstallerState>,
        then: Box<Step>,
    },
    Fetch(Assignment, Vec<Pin>),
    Apply(Vec<Assignment>),
    Repair(Assignment, Restart),
    Verify(Assignment),
    Check(Assignment, Check),
    Inspect(Vec<(Name, Revision)>),
}

impl Step {
    fn job(&self) -> Job {
        match self.clone() {
            Self::Report(status) | Self::Announce { status, .. } => Job::Report(status),
            Self::Check(orders, Check::Requirements) => Job::CheckRequirements(orders),
            Self::Check(orders, Check::Pods) => Job::CheckPods(orders),
            Self::Verify(orders) | Self::Check(orders, Check::SecondProof) => Job::Verify(
                orders.name,
                (orders.state == State::Present).then_some(orders.revision),
            ),
            Self::Fetch(mut orders, images) => {
                // A tag may have moved since its image was downloaded.
                orders.payload = Arc::new(Arc::unwrap_or_clone(orders.payload).pinned(&images));
                Job::Fetch(orders)
            }
            Self::Apply(batch) => Job::Apply(batch),
            Self::Repair(orders, restart) => Job::Repair(orders.name, restart),
            Self::Inspect(serving) => Job::Inspect(serving),
        }
    }
}

impl Installer {
    /// Starts from the NodeInstallation as it is stored. It acts from its first event on.
    pub fn new(orders: Assignments, status: StoredStatus, boot_id: Text) -> Self {
        let (readable, stored) = match status {
            StoredStatus::Whole(status) => (status.clone(), status),
            StoredStatus::Damaged(rest) => (Some(rest), None),
        };
        Self {
            orders,
            ledger: InstallerState::new(readable, boot_id),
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
        commands.extend(self.follow_orders(now));
        self.running = self.next_step(now);
        commands.extend(self.running.as_ref().map(|step| Command::Run(step.job())));
        commands
    }

    /// When to send [`Event::Tick`], if nothing else happens first.
    pub fn next_due(&self) -> Option<Instant> {
        if self.running.is_some() || self.is_stopping {
            return None;
        }
        let mut times = Vec::from_iter(self.ledger.next_ask());
        match self.reporting.retry {
            Some(retry) => times.push(retry),
            None => times.extend(self.downloads.batch().map(|(_, due)| due)),
        }
        for Assignment { name, .. } in &self.orders.spec.runtimes {
            times.extend(self.ledger.check(name).map(|(_, due)| due));
            if self.downloads.repair(name).is_none() {
                times.extend(self.chore(name).map(|(_, due)| due));
            }
        }
        times.into_iter().min()
    }

    /// Whether the orders have an entry for a runtime.
    pub fn has_orders_for(&self, name: &Name) -> bool {
        self.orders.spec.runtime(name).is_some()
    }

    /// Each revision whose resource, if it has one, new pods may get.
    pub fn offering(&self) -> Vec<(Name, Revision)> {
        let is_offered = |orders: &&Assignment| {
            orders.state == State::Present
                && self.ledger.report(&orders.name).is_some_and(|report| report.withdrawn.is_none())
        };
        let offered = self.orders.spec.runtimes.iter().filter(is_offered);
        offered.filter_map(|orders| self.served(orders)).collect()
    }

    fn served(&self, orders: &Assignment) -> Option<(Name, Revision)> {
        let proven = self.ledger.report(&orders.name)?.proven.as_ref()?;
        Some((orders.name.clone(), proven.revision.clone()))
    }

    fn chore(&self, name: &Name) -> Option<(Chore, Instant)> {
        let (chore, due) = self.ledger.upkeep(name)?.next?;
        // A person makes the restart, so there is nothing to repair until the proof passes.
        let awaits_person = self.ledger.report(name)?.reason == Some(Reason::RestartNeeded);
        Some((if awaits_person { Chore::Verify } else { chore }, due))
    }

    fn is_due(&self, name: &Name, wanted: Chore, now: Instant) -> bool {
        self.chore(name).is_some_and(|(chore, due)| chore == wanted && due <= now)
    }

    fn observe(&mut self, event: Event, now: Instant) {
        match event {
            Event::Assignments(orders) => {
                if orders.generation != self.orders.generation {
                    self.reporting.retry = None;
                }
                self.orders = orders;
                // A download that ends next must find its turn gone.
                self.ledger.follow(&self.orders.spec, &self.orders.unreadable, now);
            }
            Event::StatusDamaged | Event::ProbesRequested => self.reporting.stored = None,
            Event::MayHaveDrifted => self.needs_inspection = true,
            Event::Downloaded(id, Ok(images)) => self.downloads.succeeded(id, images, now),
            Event::Downloaded(id, Err(failure)) => self.download_failed(id, failure, now),
            Event::Tick | Event::Stop | Event::Finished(_) => {}
        }
    }

    /// The module images that builds have pushed, by the latest orders.
    pub fn built_images(&self) -> Vec<shimwright_api::Pin> {
        self.orders.spec.runtimes.iter().flat_map(|orders| orders.built_images.clone()).collect()
    }

    fn download_failed(&mut self, id: DownloadId, failure: Failure, now: Instant) {
        let Some(purpose) = self.downloads.purpose(id) else { return };
        self.downloads.forget(&purpose);
        match purpose {
            Purpose::Turn(tried) => {
                let orders = self.orders.spec.runtime(&tried.name).filter(|orders| {
                    orders.is_same_work(&tried) && self.ledger.due_turn(orders).is_some()
                });
                if let Some(orders) = orders.cloned() {
                    self.ledger.start(&orders);
                    self.fail(orders, failure, now);
                }
            }
            Purpose::Repair(name) => {
                if let Some(orders) = self.orders.spec.runtime(&name) {
                    self.ledger.entry(orders).repaired(Restart::Forbidden, Err(failure), now);
                }
            }
        }
    }

    /// Brings the ledger and the downloads in line with the orders and the time.
    fn follow_orders(&mut self, now: Instant) -> Vec<Command> {
        let Assignments { spec, refused, unreadable, generation } = &self.orders;
        self.ledger.follow(spec, unreadable, now);
        self.reporting.retry.take_if(|retry| *retry <= now && !self.is_stopping);
        let (mut turns, mut repairs) = (Vec::new(), Vec::new());
        for orders in &spec.runtimes {
            if self.ledger.due_turn(orders).is_some() && !refused.contains_key(&orders.name) {
                turns.push(orders);
            }
            if self.is_due(&orders.name, Chore::Repair, now) {
                repairs.push(&orders.name);
            }
        }
        let is_understood = refused.is_empty() && unreadable.is_empty();
        if turns.is_empty() && is_understood && self.repair_turn().is_none() {
            self.ledger.acknowledge(spec, *generation);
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

    /// A runtime that has been given the restart that it asked for.
    fn repair_turn(&self) -> Option<&Assignment> {
        self.orders.spec.runtimes.iter().find(|orders| {
            self.ledger.report(&orders.name).is_some_and(|report| {
                report.wants_repair
                    && orders.repair_turn.is_some()
                    && orders.repair_turn != report.repaired_turn
            })
        })
    }

    fn status(&self) -> NodeInstallationStatus {
        reporting::status(&self.ledger, &self.orders, &self.downloads)
    }

    /// The order of these is their priority.
    fn next_step(&mut self, now: Instant) -> Option<Step> {
        if let Some(step) = self.next_follow_up() {
            return Some(step);
        }
        let (status, can_report) = (self.status(), self.reporting.retry.is_none());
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

    /// It is for the orders as they are now. A check that new orders have made needless is dropped.
    fn next_follow_up(&mut self) -> Option<Step> {
        while let Some(step) = self.follow_ups.pop_front() {
            let (Step::Verify(earlier) | Step::Check(earlier, _)) = &step else { continue };
            let Some(orders) = self.orders.spec.runtime(&earlier.name).cloned() else { continue };
            match step {
                Step::Check(earlier, check) if earlier.is_same_work(&orders) => {
                    return Some(Step::Check(orders, check));
                }
                Step::Verify(_) => return Some(Step::Verify(orders)),
                _ => {}
            }
        }
        None
    }

    fn next_chore(&mut self, now: Instant) -> Option<Step> {
        for orders in &self.orders.spec.runtimes {
            if self.is_due(&orders.name, Chore::Verify, now) {
                return Some(Step::Verify(orders.clone()));
            }
            if matches!(self.downloads.repair(&orders.name), Some(Files::Ready { .. })) {
                self.downloads.forget(&Purpose::Repair(orders.name.clone()));
                return Some(Step::Repair(orders.clone(), Restart::Forbidden));
            }
        }
        None
    }

    fn next_part_of_turn(&mut self, now: Instant) -> Option<Step> {
        if let Some(orders) = self.repair_turn() {
            let then = Step::Repair(orders.clone(), Restart::Allowed).into();
            return Some(Step::Announce {
                status: self.status(),
                before: self.ledger.clone().into(),
                then,
            });
        }
        for (orders, files) in self.downloads.turns() {
            if let Files::Ready { images, .. } = files
                && orders.hold.is_some()
            {
                return Some(Step::Fetch(orders.clone(), images.clone()));
            }
        }
        let (batch, _) = self.downloads.batch().filter(|(_, due)| *due <= now)?;
        let before = self.ledger.clone().into();
        let mut rest = self.downloads.clone();
        for orders in &batch {
            self.ledger.start(orders);
            rest.forget(&Purpose::Turn(orders.clone()));
        }
        let status = reporting::status(&self.ledger, &self.orders, &rest);
        Some(Step::Announce { status, before, then: Step::Apply(batch).into() })
    }

    /// A runtime that is to be removed is inspected too, since its pods may run for long yet.
    fn next_inspection(&mut self) -> Option<Step> {
        if !std::mem::take(&mut self.needs_inspection) {
            return None;
        }
        let at_rest = |orders: &&Assignment| self.chore(&orders.name).is_none();
        let at_rest = self.orders.spec.runtimes.iter().filter(at_rest);
        let serving = Vec::from_iter(at_rest.filter_map(|orders| self.served(orders)));
        (!serving.is_empty()).then_some(Step::Inspect(serving))
    }

    fn next_check(&self, now: Instant) -> Option<Step> {
        let checks = self.orders.spec.runtimes.iter().filter_map(|orders| {
            self.ledger.check(&orders.name).map(|(check, due)| (due, orders, check))
        });
        let (due, orders, check) = checks.min_by_key(|(due, ..)| *due)?;
        (due <= now).then(|| Step::Check(orders.clone(), check))
    }

    /// Takes in the outcome of a step. It may give the command that follows from that directly.
    fn finish(&mut self, step: Step, outcome: Outcome, now: Instant) -> Option<Command> {
        match (step, outcome) {
            (Step::Report(status), outcome) => self.reported(status, &outcome, now),
            (Step::Announce { status, before, then }, outcome) => {
                self.reported(status, &outcome, now);
                if self.reporting.stored.is_some() && !self.is_stopping {
                    return Some(Command::Run(self.running.insert(*then).job()));
                }
                self.ledger = *before;
            }
            (Step::Fetch(orders, _), Outcome::Fetched(result)) => self.fetched(orders, result, now),
            (Step::Apply(batch), Outcome::Applied(results)) => self.applied(batch, results, now),
            (Step::Repair(orders, restart), Outcome::Repaired(result)) => {
                self.ledger.entry(&orders).repaired(restart, result, now);
                self.looked_at(orders);
                if restart == Restart::Allowed {
                    self.reconsider_restarts(now);
                }
            }
            (Step::Verify(orders), Outcome::Verified(result)) => {
                self.ledger.entry(&orders).verified(result, now);
                self.looked_at(orders);
            }
            (Step::Check(orders, Check::SecondProof), Outcome::Verified(result)) => {
                self.ledger.entry(&orders).settled(result, now);
                self.looked_at(orders);
            }
            (Step::Check(orders, check), Outcome::Checked(result)) => {
                self.checked(&orders, check, result, now);
            }
            (Step::Inspect(_), Outcome::Inspected(findings)) => self.inspected(findings, now),
            // The outcome is of another kind of job. Whatever is still due is run again.
            _ => {}
        }
        None
    }

    fn reported(&mut self, status: NodeInstallationStatus, outcome: &Outcome, now: Instant) {
        match outcome {
            Outcome::Reported { generation } if *generation == self.orders.generation => {
                self.reporting.stored = Some(status);
            }
            _ => self.reporting.failed(now),
        }
    }

    fn fetched(&mut self, orders: Assignment, result: Result<Vec<Pin>, Failure>, now: Instant) {
        self.downloads.forget(&Purpose::Turn(orders.clone()));
        self.ledger.start(&orders);
        match result {
            Ok(images) => self.ledger.entry(&orders).fetched(images),
            Err(failure) => self.fail(orders, failure, now),
        }
    }

    fn applied(
        &mut self,
        batch: Vec<Assignment>,
        results: Vec<Result<Done, Failure>>,
        now: Instant,
    ) {
        for (orders, result) in batch.into_iter().zip(results) {
            self.downloads.forget(&Purpose::Turn(orders.clone()));
            match result {
                Ok(Done { left_out, proof }) => {
                    self.ledger.succeeded(&orders, now);
                    self.ledger.entry(&orders).report.proof = proof.map(Box::new);
                    if let Some(left_out) = left_out {
                        self.ledger.entry(&orders).left_out(left_out);
                    }
                }
                Err(failure) => self.fail(orders, failure, now),
            }
        }
        self.needs_inspection = true;
        self.reconsider_restarts(now);
    }

    /// Ends a turn that did not succeed. After a failure, it finds out what the node still serves.
    fn fail(&mut self, orders: Assignment, failure: Failure, now: Instant) {
        let is_wait = failure.reason == Reason::PodsRunning;
        self.ledger.stopped(&orders, failure, now);
        let is_unknown = self.served(&orders).is_none() && self.chore(&orders.name).is_none();
        if !is_wait || is_unknown {
            self.follow_ups.push_back(Step::Verify(orders));
        }
    }

    /// A repair or a proof has named every handler, also those that are to take no new pods.
    fn looked_at(&mut self, orders: Assignment) {
        if self.served(&orders).is_none() {
            return;
        }
        self.needs_inspection = true;
        let reason = self.ledger.report(&orders.name).and_then(|report| report.reason);
        if reason == Some(Reason::PodsRunning) {
            self.follow_ups.push_back(Step::Check(orders, Check::Pods));
        }
    }

    fn reconsider_restarts(&mut self, now: Instant) {
        for orders in &self.orders.spec.runtimes {
            self.ledger.entry(orders).reconsider_restart(now);
        }
    }

    fn checked(
        &mut self,
        orders: &Assignment,
        check: Check,
        result: Result<(), Failure>,
        now: Instant,
    ) {
        match result {
            Err(failure) if failure.reason == Reason::PodsRunning => {
                self.ledger.stopped(orders, failure, now);
            }
            Err(_) if check == Check::Requirements => {
                self.ledger.entry(orders).still_ineligible(now);
            }
            // Any other failure is met again, and reported, in the turn.
            _ => self.ledger.entry(orders).unblocked(),
        }
    }

    fn inspected(&mut self, mut findings: Findings, now: Instant) {
        for orders in &self.orders.spec.runtimes {
            let mut entry = self.ledger.entry(orders);
            if findings.outgrown.contains(&orders.name) {
                entry.outgrown();
            }
            if let Some(how) = findings.drifted.remove(&orders.name) {
                entry.drifted(how, now);
            }
        }
    }
}
