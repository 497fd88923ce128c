//! Where each runtime's orders stand on the node: its turn, its retries, and its report.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use shimwright_api::{
    Assignment, FORMAT_VERSION, Hold, Message, Name, NodeInstallationSpec, NodeInstallationStatus,
    Phase, Pin, Proven, Reason, RuntimeReport, State, Text,
};

use super::backoff::Backoff;
use super::upkeep::Upkeep;
use super::{Failure, LeftOut};

/// CRI has no event for the end of a sandbox on containerd 1.6, and listing them is cheap.
const POD_CHECK: Duration = Duration::from_secs(1);

/// What a turn is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// To carry the assignment out.
    Start,
    /// Only to get its files.
    Fetch,
}

/// What an assignment waits to find out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Check {
    /// Whether it passes its second proof, after `minReadySeconds`.
    SecondProof,
    /// Whether pods are still in the way.
    Pods,
    /// Whether the node meets `requires` by now.
    Requirements,
}

/// The installer's memory of its node, from which its status is made.
///
/// An [`Installer`](super::Installer) keeps one. Alone, it gives the reports of a node that has
/// nothing to download or repair: call [`Self::begin`], and then tell it how each turn ended.
#[derive(Debug, Clone)]
pub struct InstallerState {
    status: NodeInstallationStatus,
    visits: BTreeMap<Name, Visit>,
    /// It is about what the node has recorded, and so outlasts any orders.
    upkeep: BTreeMap<Name, Upkeep>,
}

/// What is remembered of one runtime's orders, until they ask for other work.
#[derive(Debug, Clone)]
pub(super) struct Visit {
    pub(super) orders: Assignment,
    turn: Turn,
    /// Whether a turn has put these orders on the node. Only then does a repair make it Installed.
    pub(super) is_carried_out: bool,
    pub(super) check: Option<(Check, Instant)>,
    /// When to ask for another turn.
    pub(super) ask: Option<Instant>,
    pub(super) retries: u32,
    /// Why the node did not get some of the handlers.
    pub(super) left_out: Option<Message>,
}

#[derive(Debug, Clone, PartialEq)]
enum Turn {
    None,
    Started(Time),
    /// It waits for its second proof.
    Settling(Time),
}

/// All that is known of one runtime.
pub(super) struct Entry<'a> {
    pub(super) visit: &'a mut Visit,
    pub(super) upkeep: &'a mut Upkeep,
    pub(super) report: &'a mut RuntimeReport,
}

/// Whether trying again, with nothing changed in the spec, might end otherwise.
fn is_transient(report: &RuntimeReport) -> bool {
    match report.reason {
        // Each try would take the node's CRI down again.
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

fn working_phase(state: State) -> Phase {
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

impl InstallerState {
    /// Starts from what was last reported. Proofs from another boot are dropped.
    pub fn new(reported: Option<NodeInstallationStatus>, boot_id: Text) -> Self {
        let mut status = reported.unwrap_or_default();
        let mut upkeep = BTreeMap::new();
        for report in &mut status.runtimes {
            let mut inherited = Upkeep::after(report);
            if status.boot_id.as_ref() != Some(&boot_id) {
                inherited.forgive_restarts();
                report.proven = None;
                if report.phase == Phase::Installed {
                    report.phase = Phase::Installing;
                }
            }
            upkeep.insert(report.name.clone(), inherited);
            // A new installer may have new settings.
            report.wants_turn |= report.phase == Phase::Ineligible;
        }
        // They were for a change that is undone by now.
        status.probes.clear();
        status.boot_id = Some(boot_id);
        status.format_version = Some(FORMAT_VERSION);
        Self { status, visits: BTreeMap::new(), upkeep }
    }

    /// Takes in the orders, and marks each turn that has come as under way.
    pub fn begin<'a>(
        &mut self,
        spec: &'a NodeInstallationSpec,
        now: Instant,
    ) -> Vec<(Task, &'a Assignment)> {
        if spec.format_version > FORMAT_VERSION {
            return Vec::new();
        }
        self.follow(spec, &BTreeSet::new(), now);
        let mut begun = Vec::new();
        for orders in &spec.runtimes {
            if let Some(task) = self.due_turn(orders) {
                self.start(orders);
                begun.push((task, orders));
            }
        }
        begun
    }

    /// Brings the entries in line with the orders and the time. The reports on the runtimes that
    /// are `unreadable` stay as they are.
    pub(super) fn follow(
        &mut self,
        spec: &NodeInstallationSpec,
        unreadable: &BTreeSet<String>,
        now: Instant,
    ) {
        let is_listed =
            |name: &Name| spec.runtime(name).is_some() || unreadable.contains(name.as_str());
        self.status.runtimes.retain(|report| is_listed(&report.name));
        self.upkeep.retain(|name, _| is_listed(name));
        self.visits.retain(|name, visit| {
            spec.runtime(name).is_some_and(|orders| orders.is_same_work(&visit.orders))
        });
        for orders in &spec.runtimes {
            let is_new_work = !self.visits.contains_key(&orders.name);
            let mut entry = self.entry(orders);
            entry.visit.orders.clone_from(orders);
            if is_new_work {
                entry.resume(now);
            }
            entry.report.wants_turn |= entry.visit.ask.take_if(|at| *at <= now).is_some();
            // A repair turn holds a slot until it is echoed, whether or not it is needed.
            if orders.repair_turn.is_some() && !entry.report.wants_repair {
                entry.report.repaired_turn.clone_from(&orders.repair_turn);
            }
        }
    }

    /// What the turn is for, if the orders give one that has not begun.
    pub(super) fn due_turn(&self, orders: &Assignment) -> Option<Task> {
        let visit = self.visits.get(&orders.name)?;
        let report = self.status.runtime(&orders.name)?;
        let this_turn = Some(&orders.turn);
        if report.finished_turn.as_ref() == this_turn || visit.turn.stamp() == this_turn {
            return None;
        }
        match orders.hold {
            None => Some(Task::Start),
            Some(Hold::Fetch) if report.fetched_turn.as_ref() != this_turn => Some(Task::Fetch),
            Some(_) => None,
        }
    }

    /// Marks the turn as under way.
    pub(super) fn start(&mut self, orders: &Assignment) {
        let Entry { visit, report, .. } = self.entry(orders);
        visit.turn = Turn::Started(orders.turn.clone());
        visit.check = None;
        visit.ask = None;
        report.wants_turn = false;
        // A failure stands until a try succeeds, so that the rollout stays stopped meanwhile.
        if orders.hold.is_none() && report.phase == waiting_phase(orders.state) {
            report.phase = working_phase(orders.state);
            report.reason = None;
            report.message = None;
        }
    }

    /// The assignment was carried out.
    pub fn succeeded(&mut self, orders: &Assignment, now: Instant) {
        let mut entry = self.entry(orders);
        entry.upkeep.reset();
        entry.visit.retries = 0;
        entry.visit.left_out = None;
        entry.report.reason = None;
        entry.report.message = None;
        entry.report.withdrawn = None;
        entry.report.wants_turn = false;
        entry.report.wants_repair = false;
        if orders.state == State::Absent {
            entry.report.proven = None;
            return entry.end_turn(Phase::Uninstalling);
        }
        entry.report.proven = Some(Proven::of(&orders.payload));
        if orders.min_ready_seconds == 0 {
            return entry.end_turn(Phase::Installed);
        }
        let second_proof = now + Duration::from_secs(orders.min_ready_seconds.into());
        entry.visit.turn = Turn::Settling(orders.turn.clone());
        entry.visit.check = Some((Check::SecondProof, second_proof));
        entry.visit.is_carried_out = false;
        entry.report.phase = Phase::Installing;
        entry.report.message =
            Some(Message::clipped("proven, and to be proven again after minReadySeconds"));
    }

    /// The assignment must wait for the pods of these handlers, which take no new ones meanwhile.
    pub fn blocked(
        &mut self,
        orders: &Assignment,
        handlers: &[Name],
        message: Message,
        now: Instant,
    ) {
        let mut entry = self.entry(orders);
        entry.end_turn(waiting_phase(orders.state));
        entry.visit.check = Some((Check::Pods, now + POD_CHECK));
        entry.report.reason = Some(Reason::PodsRunning);
        entry.report.message = Some(message);
        entry.report.wants_turn = false;
        entry.withhold(handlers);
    }

    /// The assignment failed.
    pub fn failed(&mut self, orders: &Assignment, reason: Reason, message: Message) {
        let mut entry = self.entry(orders);
        entry.end_turn(failed_phase(orders.state, reason));
        entry.report.reason = Some(reason);
        entry.report.message = Some(message);
        entry.report.withdrawn = None;
    }

    /// The turn ended with a failure, or with pods in the way.
    pub(super) fn stopped(&mut self, orders: &Assignment, failure: Failure, now: Instant) {
        if failure.reason == Reason::PodsRunning {
            self.blocked(orders, &failure.handlers, failure.message, now);
            if failure.resource.is_some() {
                self.entry(orders).report.withdrawn = failure.resource;
            }
        } else {
            self.failed(orders, failure.reason, failure.message);
            let mut entry = self.entry(orders);
            entry.plan_retry(now);
            entry.visit.ask = entry.visit.ask.max(failure.retry_after.map(|wait| now + wait));
        }
    }

    /// Every task of this generation of the spec has run. Unless a turn goes on, the status says so.
    pub fn acknowledge(&mut self, spec: &NodeInstallationSpec, generation: Option<i64>) {
        if spec.format_version <= FORMAT_VERSION
            && self.visits.values().all(|visit| visit.turn == Turn::None)
        {
            self.status.observed_generation = generation;
        }
    }

    /// The check that these orders wait for, and when it is due.
    pub(super) fn check(&self, name: &Name) -> Option<(Check, Instant)> {
        self.visits.get(name)?.check
    }

    pub(super) fn upkeep(&self, name: &Name) -> Option<&Upkeep> {
        self.upkeep.get(name)
    }

    pub(super) fn report(&self, name: &Name) -> Option<&RuntimeReport> {
        self.status.runtime(name)
    }

    /// When it will next ask for a turn.
    pub(super) fn next_ask(&self) -> Option<Instant> {
        self.visits.values().filter_map(|visit| visit.ask).min()
    }

    /// What to report.
    pub fn status(&self) -> NodeInstallationStatus {
        let mut status = self.status.clone();
        status.runtimes.sort_by(|one, other| one.name.cmp(&other.name));
        status.summary = Some(summary(&status.runtimes));
        status
    }

    /// The entry for these orders. Its visit and report are new if the work is.
    pub(super) fn entry(&mut self, orders: &Assignment) -> Entry<'_> {
        let reports = &mut self.status.runtimes;
        let earlier = reports.extract_if(.., |report| report.name == orders.name).last();
        let upkeep = self.upkeep.entry(orders.name.clone()).or_insert_with(|| Upkeep::new(orders));
        let mut report = RuntimeReport::new(orders, waiting_phase(orders.state));
        match earlier {
            Some(earlier) if earlier.answers(orders) => report = earlier,
            Some(earlier) => {
                // The handlers that were withheld for the earlier orders may take pods again.
                if earlier.reason == Some(Reason::PodsRunning) {
                    upkeep.look_again();
                }
                report.proven = earlier.proven;
                report.proof = earlier.proof;
                report.wants_repair = earlier.wants_repair;
                report.repaired_turn = earlier.repaired_turn;
            }
            None => {}
        }
        let visit = self.visits.entry(orders.name.clone()).or_insert_with(|| Visit {
            orders: orders.clone(),
            turn: Turn::None,
            is_carried_out: false,
            check: None,
            ask: None,
            retries: 0,
            left_out: None,
        });
        Entry { visit, upkeep, report: reports.push_mut(report) }
    }
}

/// Each runtime and its phase, in one line.
pub(super) fn summary(reports: &[RuntimeReport]) -> Message {
    let describe = |report: &RuntimeReport| match report.reason {
        Some(reason) => format!("{}: {} ({reason})", report.name, report.phase),
        None => format!("{}: {}", report.name, report.phase),
    };
    Message::clipped(Vec::from_iter(reports.iter().map(describe)).join(", "))
}

impl Turn {
    fn stamp(&self) -> Option<&Time> {
        match self {
            Self::None => None,
            Self::Started(turn) | Self::Settling(turn) => Some(turn),
        }
    }
}

impl Entry<'_> {
    /// Works out what an earlier installer, whose report this may be, was waiting for.
    fn resume(&mut self, now: Instant) {
        let is_over = self.report.finished_turn.as_ref() == Some(&self.visit.orders.turn);
        let is_in_place = matches!(self.report.phase, Phase::Installed | Phase::Installing);
        self.visit.is_carried_out =
            is_over && (is_in_place || self.report.reason == Some(Reason::Drifted));
        if is_in_place && self.report.reason.is_none() {
            self.visit.left_out.clone_from(&self.report.message);
        }
        let is_removed = is_over && self.report.phase == Phase::Uninstalling;
        if is_removed {
            self.upkeep.reset();
        } else {
            self.upkeep.look_once(now);
        }
        if self.report.reason == Some(Reason::RestartNeeded) {
            // A restart of the node is the likeliest cause of a new installer.
            self.visit.ask = Some(now + Backoff::RETRY.after(0));
        } else if !self.visit.is_carried_out {
            self.plan_retry(now);
        }
    }

    /// Sets the time of whatever could lead to another turn.
    pub(super) fn plan_retry(&mut self, now: Instant) {
        match self.report.reason {
            None => {}
            Some(Reason::PodsRunning) => self.visit.check = Some((Check::Pods, now)),
            Some(reason) => {
                let later = now + Backoff::RETRY.next(&mut self.visit.retries);
                if is_transient(self.report) {
                    self.visit.ask.get_or_insert(later);
                } else if reason == Reason::RequirementUnmet {
                    self.visit.check = Some((Check::Requirements, later));
                }
            }
        }
    }

    pub(super) fn end_turn(&mut self, phase: Phase) {
        if let Some(turn) = self.visit.turn.stamp() {
            self.report.finished_turn = Some(turn.clone());
        }
        self.visit.turn = Turn::None;
        self.visit.check = None;
        self.visit.is_carried_out = phase == Phase::Installed;
        self.report.phase = phase;
    }

    fn withhold(&mut self, handlers: &[Name]) {
        if let Some(proven) = &mut self.report.proven {
            proven.handlers.retain(|handler| !handlers.contains(handler));
        }
    }

    /// The assignment was carried out without some handlers.
    pub(super) fn left_out(&mut self, left_out: LeftOut) {
        self.withhold(&left_out.handlers);
        self.report.message = Some(left_out.message.clone());
        self.visit.left_out = Some(left_out.message);
    }

    /// A [`Task::Fetch`] got the files, and found these digests for the images.
    pub(super) fn fetched(&mut self, images: Vec<Pin>) {
        self.report.fetched_turn = Some(self.visit.orders.turn.clone());
        self.report.images = images;
        self.visit.turn = Turn::None;
        if self.report.phase == Phase::Ineligible
            || matches!(
                self.report.reason,
                Some(Reason::DownloadFailed | Reason::RateLimited | Reason::ImageMissing)
            )
        {
            self.report.phase = waiting_phase(self.visit.orders.state);
            self.report.reason = None;
            self.report.message = None;
        }
    }

    /// Neither a pod nor a requirement is known to be in the way any more.
    pub(super) fn unblocked(&mut self) {
        if self.report.reason == Some(Reason::PodsRunning) {
            self.report.message = None;
        }
        self.visit.check = None;
        self.report.wants_turn = true;
    }

    /// The node still fails `requires`.
    pub(super) fn still_ineligible(&mut self, now: Instant) {
        let later = now + Backoff::RETRY.next(&mut self.visit.retries);
        self.visit.check = Some((Check::Requirements, later));
    }

    /// The node could now have a handler that it left out. That takes a turn.
    pub(super) fn outgrown(&mut self) {
        self.report.wants_turn |= self.report.phase == Phase::Installed;
    }
}
