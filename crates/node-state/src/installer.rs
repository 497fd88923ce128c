//! One node's decisions: what to do about its orders, when to try again, and what to report.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use shimwright_api::{
    Assignment, FORMAT_VERSION, Message, Name, NodeInstallationSpec, NodeInstallationStatus, Phase,
    Proven, Reason, Revision, RuntimeReport, State, Text,
};

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// CRI has no event for the end of a sandbox on containerd 1.6, and listing them is cheap.
const POD_CHECK: Duration = Duration::from_secs(1);
/// A config tool that runs now and then is no fight, so repairs this far apart are not counted.
const DRIFT_MEMORY: Duration = Duration::from_secs(3600);
const PROMPT_REPAIRS: u32 = 3;
const FIRST_REPAIR_DELAY: Duration = Duration::from_secs(30);
const LONGEST_REPAIR_DELAY: Duration = Duration::from_secs(1800);

/// What the installer is to do about an assignment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// Carry it out.
    Apply,
    /// Its revision has failed for good, so only find out what the node still serves.
    Verify,
    /// Its revision has failed for good, so put back the one that the node served, and verify that.
    Repair,
}

/// What is on the node of a runtime whose assignment was not carried out.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remains {
    /// Nothing.
    Nothing,
    /// This revision, which has just passed its proof.
    Working(Proven),
    /// A revision that fails its proof, or something that cannot be told.
    Broken(Option<Proven>),
}

/// The installer's memory of its node.
#[derive(Debug, Clone)]
pub struct Ledger {
    status: NodeInstallationStatus,
    /// The runtimes that this process has looked at. A proof from before it started may be stale.
    visits: BTreeMap<Name, Visit>,
}

#[derive(Debug, Clone)]
struct Visit {
    orders: Assignment,
    next: Option<(Task, Instant)>,
    failures: u32,
    /// When it was last found to have drifted, and how often lately.
    drifts: Option<(Instant, u32)>,
    /// A repair took CRI down, so there will be no other.
    beyond_repair: bool,
}

/// Whether trying again, with nothing changed in the spec, might end otherwise.
fn may_pass(report: &RuntimeReport) -> bool {
    match report.reason {
        // Each try would take the node's CRI down again.
        Some(Reason::RestartFailed) => false,
        Some(Reason::DownloadFailed | Reason::NodeError | Reason::RestoreFailed) => true,
        _ => report.phase != Phase::FailedToInstall,
    }
}

fn doubled(first: Duration, times: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times))
}

impl Ledger {
    /// Starts from what was last reported. Proofs from another boot are dropped.
    pub fn new(reported: Option<NodeInstallationStatus>, boot_id: Text) -> Self {
        let mut status = reported.unwrap_or_default();
        if status.boot_id.as_ref() != Some(&boot_id) {
            for report in &mut status.runtimes {
                report.proven = None;
                if report.phase == Phase::Installed {
                    report.phase = Phase::Installing;
                }
            }
        }
        status.boot_id = Some(boot_id);
        status.format_version = Some(FORMAT_VERSION);
        Self { status, visits: BTreeMap::new() }
    }

    /// The tasks that are due, which are marked as under way if they are new orders.
    pub fn begin<'a>(
        &mut self,
        spec: &'a NodeInstallationSpec,
        now: Instant,
    ) -> Vec<(Task, &'a Assignment)> {
        self.status.runtimes.retain(|report| spec.runtime(&report.name).is_some());
        self.visits.retain(|name, visit| spec.runtime(name) == Some(&visit.orders));
        let mut due = Vec::new();
        for orders in &spec.runtimes {
            let answer = self.status.runtime(&orders.name).filter(|it| it.answers(orders));
            let task = match (self.visits.get(&orders.name), answer) {
                (Some(visit), _) => visit.next.filter(|(_, at)| *at <= now).map(|(task, _)| task),
                (None, Some(report)) if may_pass(report) => Some(Task::Apply),
                (None, Some(_)) => Some(Task::Verify),
                (None, None) => {
                    let phase = match orders.state {
                        State::Present => Phase::Installing,
                        State::Absent => Phase::Uninstalling,
                    };
                    let mut report = RuntimeReport::new(orders, phase);
                    report.proven = self.take_report(&orders.name).and_then(|it| it.proven);
                    self.status.runtimes.push(report);
                    Some(Task::Apply)
                }
            };
            due.extend(task.map(|task| (task, orders)));
        }
        due
    }

    /// The assignment was carried out.
    pub fn succeeded(&mut self, orders: &Assignment) {
        self.take_report(&orders.name);
        if orders.state == State::Present {
            let mut report = RuntimeReport::new(orders, Phase::Installed);
            report.proven = Some(Proven::of(&orders.payload));
            self.status.runtimes.push(report);
        }
        let visit = self.visit(orders);
        (visit.next, visit.failures) = (None, 0);
    }

    /// The assignment must wait for the pods of these handlers, which take no new ones meanwhile.
    pub fn blocked(
        &mut self,
        orders: &Assignment,
        handlers: &[Name],
        message: Message,
        now: Instant,
    ) {
        let phase = match orders.state {
            State::Present => Phase::WaitingToInstall,
            State::Absent => Phase::WaitingToUninstall,
        };
        let report = self.explain(orders, phase, Reason::PodsRunning, message);
        report.proven.iter_mut().for_each(|it| it.handlers.retain(|it| !handlers.contains(it)));
        self.visit(orders).next = Some((Task::Apply, now + POD_CHECK));
    }

    /// The assignment failed. Follow this with [`Self::verified`].
    pub fn failed(&mut self, orders: &Assignment, reason: Reason, message: Message) {
        let phase = match (orders.state, reason) {
            (State::Absent, _) => Phase::FailedToUninstall,
            (State::Present, Reason::Unsupported) => Phase::Ineligible,
            (State::Present, Reason::RestartNeeded) => Phase::WaitingToInstall,
            (State::Present, _) => Phase::FailedToInstall,
        };
        self.explain(orders, phase, reason, message);
    }

    /// What the node was found to have of a runtime whose assignment has failed.
    pub fn verified(&mut self, orders: &Assignment, remains: Remains, now: Instant) {
        let Some(report) = self.status.runtimes.iter_mut().find(|it| it.name == orders.name) else {
            return;
        };
        let (installed, works) = match remains {
            Remains::Nothing => (None, true),
            Remains::Working(proven) => (Some(proven), true),
            Remains::Broken(proven) => (proven, false),
        };
        // A revision that is on the node passed once, so the fault is the node's and may clear.
        let passed_before = installed.as_ref().is_some_and(|it| it.revision == orders.revision)
            && report.reason != Some(Reason::RestartFailed);
        let retry = may_pass(report) && report.phase != Phase::Ineligible || passed_before;
        let is_older = installed.as_ref().is_some_and(|it| it.revision != orders.revision);
        report.proven = installed.filter(|_| works);
        let visit = self.visit(orders);
        let mend = if is_older && !visit.beyond_repair { Task::Repair } else { Task::Verify };
        let task = if retry { Some(Task::Apply) } else { (!works).then_some(mend) };
        let delay = doubled(FIRST_RETRY, visit.failures).min(LONGEST_RETRY);
        visit.failures += 1;
        visit.next = task.map(|task| (task, now + delay));
    }

    /// A [`Task::Repair`] failed. Follow this with [`Self::verified`].
    pub fn repair_failed(&mut self, orders: &Assignment, reason: Reason) {
        self.visit(orders).beyond_repair |=
            matches!(reason, Reason::RestartFailed | Reason::RestoreFailed);
    }

    /// Each revision that the node is said to serve.
    pub fn serving(&self) -> Vec<(Name, Revision)> {
        let served =
            |it: &RuntimeReport| Some((it.name.clone(), it.proven.as_ref()?.revision.clone()));
        self.status.runtimes.iter().filter_map(served).collect()
    }

    /// What was proven is no longer so. It stops being served, and is repaired: at once, or later
    /// and later if that keeps happening.
    pub fn drifted(&mut self, orders: &Assignment, how: &str, now: Instant) {
        let visit = self.visit(orders);
        let lately =
            visit.drifts.filter(|(last, _)| now - *last < DRIFT_MEMORY).map_or(0, |it| it.1);
        visit.drifts = Some((now, lately + 1));
        let (delay, phase, message) = match lately.checked_sub(PROMPT_REPAIRS) {
            None => (Duration::ZERO, Phase::Installing, format!("{how}; repairing")),
            Some(excess) => {
                let delay = doubled(FIRST_REPAIR_DELAY, excess).min(LONGEST_REPAIR_DELAY);
                let message = format!(
                    "{how}, after {lately} repairs, so the next waits {} s; find what keeps undoing them",
                    delay.as_secs()
                );
                (delay, Phase::WaitingToInstall, message)
            }
        };
        let Some(report) = self.status.runtimes.iter_mut().find(|it| it.name == orders.name) else {
            return;
        };
        report.proven = None;
        if report.phase == Phase::Installed {
            self.explain(orders, phase, Reason::Drifted, Message::clipped(message));
            self.visit(orders).next = Some((Task::Apply, now + delay));
        } else {
            self.visit(orders).next.get_or_insert((Task::Repair, now + delay));
        }
    }

    /// Every task of this generation of the spec has ended, which frees the node's slot.
    pub fn acknowledge(&mut self, generation: Option<i64>) {
        self.status.observed_generation = generation;
    }

    /// When a task will next be due, if the orders stay as they are.
    pub fn next_due(&self) -> Option<Instant> {
        self.visits.values().filter_map(|visit| Some(visit.next?.1)).min()
    }

    /// What to report.
    pub fn status(&self) -> NodeInstallationStatus {
        let mut status = self.status.clone();
        status.runtimes.sort_by(|one, other| one.name.cmp(&other.name));
        let describe = |report: &RuntimeReport| match report.reason {
            Some(reason) => format!("{}: {} ({reason})", report.name, report.phase),
            None => format!("{}: {}", report.name, report.phase),
        };
        let lines: Vec<_> = status.runtimes.iter().map(describe).collect();
        status.summary = Some(Message::clipped(lines.join(", ")));
        status
    }

    fn take_report(&mut self, name: &Name) -> Option<RuntimeReport> {
        self.status.runtimes.extract_if(.., |it| it.name == *name).last()
    }

    fn explain(
        &mut self,
        orders: &Assignment,
        phase: Phase,
        reason: Reason,
        message: Message,
    ) -> &mut RuntimeReport {
        let mut report = RuntimeReport::new(orders, phase);
        report.reason = Some(reason);
        report.message = Some(message);
        report.proven = self.take_report(&orders.name).and_then(|it| it.proven);
        self.status.runtimes.push_mut(report)
    }

    fn visit(&mut self, orders: &Assignment) -> &mut Visit {
        let first = || Visit {
            orders: orders.clone(),
            next: None,
            failures: 0,
            drifts: None,
            beyond_repair: false,
        };
        self.visits.entry(orders.name.clone()).or_insert_with(first)
    }
}
