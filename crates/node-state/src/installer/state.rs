//! Where each runtime's assignment stands on the node, and the status that follows from that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use shimwright_api::{
    Assignment, FORMAT_VERSION, Hold, Message, Name, NodeInstallationSpec, NodeInstallationStatus,
    Phase, Proven, Reason, RuntimeReport, State, Text,
};

use crate::installer::due::Due;
use crate::installer::entry::{
    Check, Entry, RuntimeState, Turn, failed_phase, waiting_phase, working_phase,
};
use crate::installer::protocol::Failure;
use crate::installer::upkeep::Upkeep;

/// The shortest and the longest pause between looks for pods that are in the way. CRI has no event
/// for the end of a sandbox on containerd 1.6. Pods may stay for weeks, so within these bounds the
/// pause is a small share of the wait so far.
const POD_CHECK: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];

/// What a turn is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// To carry the assignment out.
    Start,
    /// Only to get its files.
    Fetch,
}

/// A turn that [`InstallerState::begin`] has marked as under way.
#[derive(Debug, Clone, Copy)]
pub struct BegunTurn<'a> {
    /// What the turn is for.
    pub task: Task,
    /// The assignment that gives it.
    pub assignment: &'a Assignment,
}

/// The installer's memory of its node, from which its status is made.
///
/// An [`Installer`](super::Installer) keeps one. Used alone, it gives the reports of a node that
/// has nothing to download or repair: call [`Self::begin`], and then tell it how each turn ended.
#[derive(Debug, Clone)]
pub struct InstallerState {
    status: NodeInstallationStatus,
    runtimes: BTreeMap<Name, RuntimeState>,
    /// The state of each runtime's repairs. Repairs go by the node's record, so this outlasts any
    /// one assignment.
    upkeep: BTreeMap<Name, Upkeep>,
}

impl InstallerState {
    /// Starts from what was last reported. Proofs from another boot are dropped.
    pub fn new(reported: Option<NodeInstallationStatus>, boot_id: Text) -> Self {
        let mut status = reported.unwrap_or_default();
        let mut upkeep = BTreeMap::new();
        for report in &mut status.runtimes {
            // The outlook is made anew for each report.
            report.outlook = None;
            let mut inherited = Upkeep::after(report);
            if status.boot_id.as_ref() != Some(&boot_id) {
                inherited.booted();
                report.proven = None;
                // The count is void after a boot. The node may have come up with its own default
                // handler, and started its pods under that.
                report.older_pods = None;
                if report.phase == Phase::Installed {
                    report.phase = Phase::Installing;
                }
            }
            upkeep.insert(report.name.clone(), inherited);
            // A new installer may have new settings, under which the node is eligible.
            report.wants_turn |= report.phase == Phase::Ineligible;
        }
        // Any requests for probe Pods are an earlier installer's, whose unfinished change is
        // undone.
        status.probes.clear();
        status.boot_id = Some(boot_id);
        status.format_version = Some(FORMAT_VERSION);
        Self { status, runtimes: BTreeMap::new(), upkeep }
    }

    /// Takes in the assignments, and marks each turn that has come as under way.
    pub fn begin<'a>(
        &mut self,
        spec: &'a NodeInstallationSpec,
        now: Instant,
    ) -> Vec<BegunTurn<'a>> {
        if spec.format_version > FORMAT_VERSION {
            return Vec::new();
        }
        self.follow(spec, &BTreeSet::new(), now);
        let mut begun = Vec::new();
        for assignment in &spec.runtimes {
            if let Some(task) = self.due_turn(assignment) {
                self.start(assignment);
                begun.push(BegunTurn { task, assignment });
            }
        }
        begun
    }

    /// Brings the entries in line with the assignments and the time. The reports on the runtimes
    /// that are `unreadable` stay as they are.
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
        self.runtimes.retain(|name, state| {
            spec.runtime(name).is_some_and(|assignment| assignment.is_same_work(&state.assignment))
        });
        for assignment in &spec.runtimes {
            let is_new_work = !self.runtimes.contains_key(&assignment.name);
            let mut entry = self.entry(assignment);
            entry.state.assignment.clone_from(assignment);
            if is_new_work {
                entry.resume(now);
            }
            entry.report.wants_turn |= entry.state.ask.take_if(|at| *at <= now).is_some();
            // The operator counts the node as unavailable until the report's `repairedTurn` equals
            // the `repairTurn`, so a repair turn that is not needed is ended at once.
            if assignment.repair_turn.is_some() && !entry.report.wants_repair {
                entry.report.repaired_turn.clone_from(&assignment.repair_turn);
            }
        }
    }

    /// What the turn is for, if the assignment gives one that has not begun.
    pub(super) fn due_turn(&self, assignment: &Assignment) -> Option<Task> {
        let state = self.runtimes.get(&assignment.name)?;
        let report = self.status.runtime(&assignment.name)?;
        let this_turn = Some(&assignment.turn);
        if report.finished_turn.as_ref() == this_turn || state.turn.stamp() == this_turn {
            return None;
        }
        match assignment.hold {
            None => Some(Task::Start),
            Some(Hold::Fetch) if report.fetched_turn.as_ref() != this_turn => Some(Task::Fetch),
            Some(_) => None,
        }
    }

    /// Marks the turn as under way.
    pub(super) fn start(&mut self, assignment: &Assignment) {
        let Entry { state, report, .. } = self.entry(assignment);
        state.turn = Turn::Started(assignment.turn.clone());
        state.check = None;
        state.ask = None;
        state.blocked_since = None;
        report.wants_turn = false;
        report.pods_to_replace = None;
        // A failure stands until a try succeeds, so that the rollout stays stopped meanwhile.
        if assignment.hold.is_none() && report.phase == waiting_phase(assignment.state) {
            report.phase = working_phase(assignment.state);
            report.reason = None;
            report.message = None;
        }
    }

    /// Notes that the assignment was carried out.
    pub fn succeeded(&mut self, assignment: &Assignment, now: Instant) {
        let mut entry = self.entry(assignment);
        entry.upkeep.reset();
        entry.state.retries = 0;
        entry.state.left_out = None;
        entry.set_reason(None);
        entry.report.message = None;
        entry.report.withdrawn = None;
        entry.report.older_pods = None;
        entry.report.wants_turn = false;
        entry.report.wants_repair = false;
        if assignment.state == State::Absent {
            entry.report.proven = None;
            return entry.end_turn(Phase::Uninstalling);
        }
        entry.report.proven = Some(Proven::of(&assignment.payload));
        if assignment.min_ready_seconds == 0 {
            return entry.end_turn(Phase::Installed);
        }
        let second_proof = now + Duration::from_secs(assignment.min_ready_seconds.into());
        entry.state.turn = Turn::Settling(assignment.turn.clone());
        entry.state.check = Some(Due { work: Check::SecondProof, at: second_proof });
        entry.state.is_carried_out = false;
        entry.report.phase = Phase::Installing;
        entry.report.message =
            Some(Message::clipped("proven, and to be proven again after minReadySeconds"));
    }

    /// Notes that the assignment must wait for the pods of these handlers, which take no new pods
    /// meanwhile.
    pub fn blocked(
        &mut self,
        assignment: &Assignment,
        handlers: &[Name],
        message: Message,
        now: Instant,
    ) {
        let mut entry = self.entry(assignment);
        entry.end_turn(waiting_phase(assignment.state));
        let [shortest, longest] = POD_CHECK;
        let waited = now - *entry.state.blocked_since.get_or_insert(now);
        let pause = (waited / 60).clamp(shortest, longest);
        entry.state.check = Some(Due { work: Check::Pods, at: now + pause });
        entry.set_reason(Some(Reason::PodsRunning));
        entry.report.message = Some(message);
        entry.report.wants_turn = false;
        entry.withhold(handlers);
    }

    /// Notes that the assignment failed.
    pub fn failed(&mut self, assignment: &Assignment, reason: Reason, message: Message) {
        let mut entry = self.entry(assignment);
        entry.end_turn(failed_phase(assignment.state, reason));
        entry.set_reason(Some(reason));
        entry.report.message = Some(message);
        entry.report.withdrawn = None;
    }

    /// Notes that the turn ended with a failure, or with pods in the way.
    pub(super) fn stopped(&mut self, assignment: &Assignment, failure: Failure, now: Instant) {
        if failure.reason == Reason::PodsRunning {
            self.blocked(assignment, &failure.handlers, failure.message, now);
            self.entry(assignment).waits_for(&failure.pods_to_replace);
            if failure.resource.is_some() {
                self.entry(assignment).report.withdrawn = failure.resource;
            } else if failure.is_for_bystanders {
                self.entry(assignment).waits_for_bystanders(now);
            }
        } else {
            let message = failure.effect.explain(failure.reason, failure.message.as_str());
            self.failed(assignment, failure.reason, Message::clipped(message));
            let mut entry = self.entry(assignment);
            entry.keep_logs(failure.logs);
            entry.report.missing = failure.missing;
            entry.plan_retry(now);
            entry.state.ask = entry.state.ask.max(failure.retry_after.map(|wait| now + wait));
        }
    }

    /// Sets `observedGeneration`, for when every turn of this generation of the spec has run. It
    /// does nothing while a turn still goes on, or if the spec's format is too new.
    pub fn acknowledge(&mut self, spec: &NodeInstallationSpec, generation: Option<i64>) {
        if spec.format_version <= FORMAT_VERSION
            && self.runtimes.values().all(|state| state.turn == Turn::None)
        {
            self.status.observed_generation = generation;
        }
    }

    /// The check that the runtime's assignment waits for, and when it is due.
    pub(super) fn check(&self, name: &Name) -> Option<Due<Check>> {
        self.runtimes.get(name)?.check
    }

    /// Whether the installer has begun a turn for the runtime, and is still at work on it.
    pub(super) fn is_in_turn(&self, name: &Name) -> bool {
        self.runtimes.get(name).is_some_and(|state| matches!(state.turn, Turn::Started(_)))
    }

    pub(super) fn upkeep(&self, name: &Name) -> Option<&Upkeep> {
        self.upkeep.get(name)
    }

    pub(super) fn report(&self, name: &Name) -> Option<&RuntimeReport> {
        self.status.runtime(name)
    }

    /// When the installer will next ask for a turn.
    pub(super) fn next_ask(&self) -> Option<Instant> {
        self.runtimes.values().filter_map(|state| state.ask).min()
    }

    /// The status to report.
    pub fn status(&self) -> NodeInstallationStatus {
        let mut status = self.status.clone();
        status.runtimes.sort_by(|one, other| one.name.cmp(&other.name));
        status.summary = Some(summary(&status.runtimes));
        status
    }

    /// The entry for an assignment. Its state and its report are created if the assignment asks for
    /// new work.
    pub(super) fn entry(&mut self, assignment: &Assignment) -> Entry<'_> {
        let reports = &mut self.status.runtimes;
        let earlier = reports.extract_if(.., |report| report.name == assignment.name).last();
        let upkeep =
            self.upkeep.entry(assignment.name.clone()).or_insert_with(|| Upkeep::new(assignment));
        let mut report = RuntimeReport::new(assignment, waiting_phase(assignment.state));
        match earlier {
            Some(earlier) if earlier.answers(assignment) => report = earlier,
            Some(earlier) => {
                // The handlers that were withheld for the earlier assignment may take pods again.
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
        let state = self
            .runtimes
            .entry(assignment.name.clone())
            .or_insert_with(|| RuntimeState::new(assignment));
        Entry { state, upkeep, report: reports.push_mut(report) }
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
