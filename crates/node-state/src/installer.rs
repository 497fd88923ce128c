//! One node's decisions: what to do about its orders, when to try again, and what to report.
//!
//! A node changes what it serves only in a turn that the operator gave it. Outside of one it only
//! proves and repairs, and asks for another turn.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use shimwright_api::{
    Assignment, FORMAT_VERSION, Hold, Message, Name, NodeInstallationSpec, NodeInstallationStatus,
    Phase, Pin, Proven, Reason, ResourceName, Revision, RuntimeReport, State, Text,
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
    /// Its turn has come. Carry it out, but only if a report of that shows the orders unchanged.
    Start,
    /// Its turn has come, but only to get its files. Report that first too.
    Fetch,
    /// It was carried out before. Do so again, which proves it and puts back what is missing.
    Reapply,
    /// Find out what the node still serves.
    Verify,
    /// Put back the earlier revision that the node served, and verify that.
    Repair,
    /// Find out whether pods are still in the way.
    CheckPods,
    /// Find out whether the node meets `requires` by now.
    CheckRequirements,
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
    turn: Turn,
    next: Option<(Task, Instant)>,
    /// When to ask for another turn.
    ask: Option<Instant>,
    failures: u32,
    /// When it was last found to have drifted, and how often lately.
    drifts: Option<(Instant, u32)>,
    /// A repair took CRI down, so there will be no other.
    beyond_repair: bool,
}

#[derive(Debug, Clone, PartialEq)]
enum Turn {
    None,
    Started(Time),
    /// It waits for its second proof.
    Settling(Time),
}

impl Visit {
    /// Counts a failure, and says when to try next.
    fn back_off(&mut self, now: Instant) -> Instant {
        self.failures = self.failures.saturating_add(1);
        now + doubled(FIRST_RETRY, self.failures - 1).min(LONGEST_RETRY)
    }
}

/// Whether trying again, with nothing changed in the spec, might end otherwise.
fn may_pass(report: &RuntimeReport) -> bool {
    match report.reason {
        // Each try would take the node's CRI down again.
        Some(Reason::RestartFailed) => false,
        Some(
            Reason::DownloadFailed
            | Reason::ImageMissing
            | Reason::NodeError
            | Reason::RestoreFailed,
        ) => true,
        _ => report.phase == Phase::FailedToUninstall,
    }
}

fn doubled(first: Duration, times: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times))
}

/// The phases of waiting for, and of carrying out, the orders.
fn phases(orders: &Assignment) -> (Phase, Phase) {
    match orders.state {
        State::Present => (Phase::WaitingToInstall, Phase::Installing),
        State::Absent => (Phase::WaitingToUninstall, Phase::Uninstalling),
    }
}

impl Ledger {
    /// Starts from what was last reported. Proofs from another boot are dropped.
    pub fn new(reported: Option<NodeInstallationStatus>, boot_id: Text) -> Self {
        let mut status = reported.unwrap_or_default();
        for report in &mut status.runtimes {
            if status.boot_id.as_ref() != Some(&boot_id) {
                report.proven = None;
                if report.phase == Phase::Installed {
                    report.phase = Phase::Installing;
                }
            }
            // A new installer may have new settings.
            report.wants_turn |= report.phase == Phase::Ineligible;
        }
        status.boot_id = Some(boot_id);
        status.format_version = Some(FORMAT_VERSION);
        Self { status, visits: BTreeMap::new() }
    }

    /// The tasks that are due. A turn that starts is marked as under way.
    pub fn begin<'a>(
        &mut self,
        spec: &'a NodeInstallationSpec,
        now: Instant,
    ) -> Vec<(Task, &'a Assignment)> {
        if spec.format_version > FORMAT_VERSION {
            self.visits.clear();
            return Vec::new();
        }
        self.status.runtimes.retain(|report| spec.runtime(&report.name).is_some());
        self.visits.retain(|name, visit| {
            spec.runtime(name).is_some_and(|it| it.is_same_work(&visit.orders))
        });
        spec.runtimes.iter().filter_map(|orders| Some((self.task(orders, now)?, orders))).collect()
    }

    fn task(&mut self, orders: &Assignment, now: Instant) -> Option<Task> {
        let is_first_look = !self.visits.contains_key(&orders.name);
        let (waiting, working) = phases(orders);
        let (visit, report) = self.entry(orders);
        let this_turn = [Turn::Started(orders.turn.clone()), Turn::Settling(orders.turn.clone())];
        let is_over = report.finished_turn.as_ref() == Some(&orders.turn);
        let start = match orders.hold {
            None => Some(Task::Start),
            Some(Hold::Fetch) if report.fetched_turn.as_ref() != Some(&orders.turn) => {
                Some(Task::Fetch)
            }
            Some(_) => None,
        };
        if start.is_some() && !is_over && !this_turn.contains(&visit.turn) {
            (visit.turn, visit.next, visit.ask) = (Turn::Started(orders.turn.clone()), None, None);
            report.wants_turn = false;
            // A failure stands until a try succeeds, so that the rollout stays stopped meanwhile.
            if report.phase == waiting && start == Some(Task::Start) {
                (report.phase, report.reason, report.message) = (working, None, None);
            }
            return start;
        }
        report.wants_turn |= visit.ask.take_if(|at| *at <= now).is_some();
        if !is_first_look {
            return visit.next.take_if(|(_, at)| *at <= now).map(|(task, _)| task);
        }
        match (report.phase, report.reason) {
            (Phase::Installed | Phase::Installing, _) | (_, Some(Reason::Drifted)) if is_over => {
                Some(Task::Reapply)
            }
            (Phase::Uninstalling, _) if is_over => None,
            _ => Some(Task::Verify),
        }
    }

    /// The assignment was carried out.
    pub fn succeeded(&mut self, orders: &Assignment, now: Instant) {
        let (visit, report) = self.entry(orders);
        (visit.next, visit.failures) = (None, 0);
        (report.reason, report.message, report.wants_turn) = (None, None, false);
        report.withdrawn = None;
        report.proven = (orders.state == State::Present).then(|| Proven::of(&orders.payload));
        let settle = Duration::from_secs(orders.min_ready_seconds.into());
        match (&visit.turn, orders.state) {
            (Turn::Started(turn), State::Present) if !settle.is_zero() => {
                (visit.turn, visit.next) =
                    (Turn::Settling(turn.clone()), Some((Task::Reapply, now + settle)));
                report.phase = Phase::Installing;
                report.message =
                    Some(Message::clipped("proven, and to be proven again after minReadySeconds"));
            }
            (_, State::Present) => end_turn(visit, report, Phase::Installed),
            (_, State::Absent) => end_turn(visit, report, Phase::Uninstalling),
        }
    }

    /// The assignment was carried out without these handlers, whose `requires` the node fails.
    pub fn left_out(&mut self, orders: &Assignment, handlers: &[Name], why: Message) {
        let (_, report) = self.entry(orders);
        report.proven.iter_mut().for_each(|it| it.handlers.retain(|it| !handlers.contains(it)));
        report.message = Some(why);
    }

    /// The node could now have a handler that it left out. That takes a turn.
    pub fn outgrown(&mut self, orders: &Assignment) {
        let (_, report) = self.entry(orders);
        report.wants_turn |= report.phase == Phase::Installed;
    }

    /// A [`Task::Fetch`] got the files, and found these digests for the images.
    pub fn fetched(&mut self, orders: &Assignment, images: Vec<Pin>, now: Instant) {
        let (visit, report) = self.entry(orders);
        (visit.turn, report.fetched_turn, report.images) =
            (Turn::None, Some(orders.turn.clone()), images);
        // After a reboot, what the node has is to serve for as long as the drain takes.
        visit.next = report.proven.is_none().then_some((Task::Verify, now));
        if report.phase == Phase::Ineligible
            || matches!(report.reason, Some(Reason::DownloadFailed | Reason::ImageMissing))
        {
            (report.phase, report.reason, report.message) = (phases(orders).0, None, None);
        }
    }

    /// A [`Task::CheckRequirements`] found nothing new.
    pub fn still_ineligible(&mut self, orders: &Assignment, now: Instant) {
        let (visit, _) = self.entry(orders);
        visit.next = Some((Task::CheckRequirements, visit.back_off(now)));
    }

    /// The assignment must wait for the pods of these handlers, which take no new ones meanwhile.
    pub fn blocked(
        &mut self,
        orders: &Assignment,
        handlers: &[Name],
        message: Message,
        now: Instant,
    ) {
        let (visit, report) = self.entry(orders);
        end_turn(visit, report, phases(orders).0);
        (report.reason, report.message, report.wants_turn) =
            (Some(Reason::PodsRunning), Some(message), false);
        report.proven.iter_mut().for_each(|it| it.handlers.retain(|it| !handlers.contains(it)));
        visit.next = Some((Task::CheckPods, now + POD_CHECK));
    }

    /// The assignment must wait for the pods of a resource, which is not offered meanwhile.
    pub fn blocked_by_resource(
        &mut self,
        orders: &Assignment,
        resource: &ResourceName,
        message: Message,
        now: Instant,
    ) {
        self.blocked(orders, &[], message, now);
        self.entry(orders).1.withdrawn = Some(resource.clone());
    }

    /// Neither a pod nor a requirement is known to be in the way any more.
    pub fn unblocked(&mut self, orders: &Assignment) {
        let (_, report) = self.entry(orders);
        report.message.take_if(|_| report.reason == Some(Reason::PodsRunning));
        report.wants_turn = true;
    }

    /// The assignment failed. Follow this with [`Self::verified`].
    pub fn failed(&mut self, orders: &Assignment, reason: Reason, message: Message) {
        let phase = match (orders.state, reason) {
            (State::Absent, _) => Phase::FailedToUninstall,
            (State::Present, Reason::Unsupported | Reason::RequirementUnmet) => Phase::Ineligible,
            (State::Present, Reason::RestartNeeded) => Phase::WaitingToInstall,
            (State::Present, _) => Phase::FailedToInstall,
        };
        let (visit, report) = self.entry(orders);
        end_turn(visit, report, phase);
        (report.reason, report.message, report.withdrawn) = (Some(reason), Some(message), None);
    }

    /// A [`Task::Repair`] failed. Follow this with [`Self::verified`].
    pub fn repair_failed(&mut self, orders: &Assignment, reason: Reason) {
        self.entry(orders).0.beyond_repair |=
            matches!(reason, Reason::RestartFailed | Reason::RestoreFailed);
    }

    /// What the node was found to have of a runtime whose assignment is not carried out.
    pub fn verified(&mut self, orders: &Assignment, remains: Remains, now: Instant) {
        let (installed, works) = match remains {
            Remains::Nothing => (None, true),
            Remains::Working(proven) => (Some(proven), true),
            Remains::Broken(proven) => (proven, false),
        };
        let (visit, report) = self.entry(orders);
        let later = visit.back_off(now);
        let is_present = orders.state == State::Present;
        let is_older = installed.as_ref().map(|it| it.revision != orders.revision);
        // Each try to add or drop a handler restarts the daemon twice.
        let would_change = installed
            .as_ref()
            .is_some_and(|it| it.handlers != Proven::of(&orders.payload).handlers);
        // A revision that is on the node passed once, so the fault is the node's and may clear.
        let passed_before = is_present
            && !(would_change && works && visit.failures > 1)
            && is_older == Some(false)
            && orders.hold.is_none()
            && report.reason != Some(Reason::RestartFailed);
        visit.next = match report.reason {
            Some(Reason::PodsRunning) if works => Some((Task::CheckPods, now)),
            _ if passed_before => Some((Task::Reapply, later)),
            Some(Reason::RequirementUnmet) if is_present && works => {
                Some((Task::CheckRequirements, later))
            }
            _ if works => None,
            _ if is_present && is_older == Some(true) && !visit.beyond_repair => {
                Some((Task::Repair, later))
            }
            _ => Some((Task::Verify, later)),
        };
        if !passed_before
            && (may_pass(report) || report.reason == Some(Reason::PodsRunning) && !works)
        {
            visit.ask.get_or_insert(later);
        }
        report.proven = installed.filter(|_| works);
    }

    /// Each revision that the node is said to serve, and is to keep.
    pub fn serving(&self) -> Vec<(Name, Revision)> {
        let kept = self.visits.values().filter(|it| it.orders.state == State::Present);
        let reports = kept.filter_map(|it| self.status.runtime(&it.orders.name));
        reports
            .filter_map(|it| Some((it.name.clone(), it.proven.as_ref()?.revision.clone())))
            .collect()
    }

    /// Those of [`Self::serving`] whose resource, if they have one, new pods may get.
    pub fn offering(&self) -> Vec<(Name, Revision)> {
        let mut serving = self.serving();
        serving.retain(|it| self.status.runtime(&it.0).is_some_and(|it| it.withdrawn.is_none()));
        serving
    }

    /// What was proven is no longer so. It stops being served, and is repaired: at once, or later
    /// and later if that keeps happening.
    pub fn drifted(&mut self, orders: &Assignment, how: &str, now: Instant) {
        let (visit, report) = self.entry(orders);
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
        report.proven = None;
        if report.phase == Phase::Installed {
            (report.phase, report.reason, report.message) =
                (phase, Some(Reason::Drifted), Some(Message::clipped(message)));
            visit.next = Some((Task::Reapply, now + delay));
        } else if visit.next.is_none_or(|(task, _)| task != Task::Reapply) {
            visit.next = Some((Task::Repair, now + delay));
        }
    }

    /// Every task of this generation of the spec has run. Unless a turn goes on, the status says so.
    pub fn acknowledge(&mut self, spec: &NodeInstallationSpec, generation: Option<i64>) {
        if spec.format_version <= FORMAT_VERSION
            && self.visits.values().all(|it| it.turn == Turn::None)
        {
            self.status.observed_generation = generation;
        }
    }

    /// When something will next be due, if the orders stay as they are.
    pub fn next_due(&self) -> Option<Instant> {
        self.visits
            .values()
            .flat_map(|it| it.next.map(|(_, at)| at).into_iter().chain(it.ask))
            .min()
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

    /// The visit and the report for these orders, which are new if the work is.
    fn entry(&mut self, orders: &Assignment) -> (&mut Visit, &mut RuntimeReport) {
        let earlier = self.status.runtimes.extract_if(.., |it| it.name == orders.name).last();
        let report = match earlier {
            Some(report) if report.answers(orders) => report,
            earlier => {
                let mut report = RuntimeReport::new(orders, phases(orders).0);
                report.proven = earlier.and_then(|it| it.proven);
                report
            }
        };
        let first = || Visit {
            orders: orders.clone(),
            turn: Turn::None,
            next: None,
            ask: None,
            failures: 0,
            drifts: None,
            beyond_repair: false,
        };
        (
            self.visits.entry(orders.name.clone()).or_insert_with(first),
            self.status.runtimes.push_mut(report),
        )
    }
}

fn end_turn(visit: &mut Visit, report: &mut RuntimeReport, phase: Phase) {
    if let Turn::Started(turn) | Turn::Settling(turn) =
        std::mem::replace(&mut visit.turn, Turn::None)
    {
        report.finished_turn = Some(turn);
    }
    report.phase = phase;
}
