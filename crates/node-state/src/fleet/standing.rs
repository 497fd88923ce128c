//! Where one runtime stands on one node.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{
    Assignment, HandlerProof, Hold, Name, Phase, PodPolicy, Reason, RemovalPolicy, RuntimeReport,
    State, Unreadable,
};

use super::builds::Awaited;
use super::clearance::{Clearance, GoingClasses};
use super::subject::Subject;
use super::{BuildState, Node, Refusal};

const SILENCE: &str = "it went silent in its turn, and the change may be the cause; it counts as failed until it is back";

/// Why the operator cannot act on one node.
#[derive(Debug, Clone)]
pub(super) struct Obstacle {
    /// The reason of the runtime's conditions.
    pub(super) reason: &'static str,
    pub(super) message: String,
}

/// What the node is doing about the runtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    Idle,
    /// It has orders and no turn: it lost one, or must first be rid of some pods or labels.
    Parked,
    /// It gets its files, so as not to be drained in vain, or to resolve a tag.
    Fetching,
    Draining,
    Working,
    /// It has had its turn for too long. Unless its installer has answered, it no longer holds up others.
    Overdue,
}

#[derive(Clone, Copy)]
pub(super) struct Standing<'a> {
    pub(super) is_wanted: bool,
    pub(super) orders: Option<&'a Assignment>,
    /// The report on those orders.
    pub(super) answer: Option<&'a RuntimeReport>,
    pub(super) activity: Activity,
    /// When its drain, its turn or its wait for pods will have taken too long.
    pub(super) deadline: Option<Timestamp>,
    /// Whether its orders ask for something other than they should.
    pub(super) is_outdated: bool,
    /// Whether its entry can go with nothing more done on the node.
    pub(super) is_droppable: bool,
    /// Whether it has waited for pods for longer than `removal.timeout`.
    pub(super) has_waited_too_long: bool,
    /// The build of the module image that it has found missing.
    pub(super) build: Option<Awaited<'a>>,
    pub(super) phase: Phase,
    /// Whether its installer has begun a turn that it has not ended.
    pub(super) is_under_way: bool,
    /// Whether it has a `repairTurn` that has not ended.
    pub(super) is_repairing: bool,
    is_repair_overdue: bool,
    /// Whether it asks for a `repairTurn`, and has none.
    pub(super) wants_repair: bool,
    /// Whether the node stopped being Ready in its turn. A restart can do that for a moment.
    pub(super) is_dark: bool,
    /// Whether it is dark, and that has lasted too long to be a restart.
    pub(super) is_silent: bool,
    /// Whether its proof is missing only because the node, or its installer, has started anew.
    pub(super) is_being_reproven: bool,
    /// Whether it may lose the classes that its next turn takes away.
    pub(super) clearance: Clearance,
    /// Why the API server refuses its orders.
    pub(super) refusal: Option<&'a Refusal>,
    /// Why its orders, or its report, cannot be read.
    pub(super) unreadable: Option<&'a Unreadable>,
    /// Whether no installer can run on the node.
    is_unfit: bool,
    takes_orders: bool,
    /// Whether `removal` has pods waited for, and not evicted.
    spares_pods: bool,
}

pub(super) fn after(start: Timestamp, wait: Duration) -> Timestamp {
    start.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// Assignments with a tag in them are never carried out.
pub(super) fn only_resolves(orders: &Assignment) -> bool {
    orders.state == State::Present && !super::model::is_pinned(&orders.payload)
}

impl<'a> Standing<'a> {
    /// `None` if the runtime has nothing to do with the node.
    pub(super) fn of(subject: &'a Subject<'a>, node: &Node<'a>, now: Timestamp) -> Option<Self> {
        let (is_wanted, orders, report) =
            (subject.wants(node), subject.assignment(node), subject.report(node));
        let waiting = if is_wanted { Phase::WaitingToInstall } else { Phase::WaitingToUninstall };
        let mut standing = Self {
            is_wanted,
            orders,
            answer: None,
            activity: Activity::Idle,
            deadline: None,
            is_outdated: true,
            is_droppable: false,
            has_waited_too_long: false,
            build: None,
            phase: waiting,
            is_under_way: false,
            is_repairing: false,
            is_repair_overdue: false,
            wants_repair: false,
            is_dark: false,
            is_silent: false,
            is_being_reproven: false,
            clearance: Clearance::NotNeeded,
            refusal: node.refusal(Some(&subject.name)),
            unreadable: node.unreadable.iter().find(|part| match &part.runtime {
                Some(runtime) => subject.name == runtime.as_str(),
                None => orders.is_some(),
            }),
            is_unfit: is_wanted && node.why_unfit().is_some(),
            takes_orders: node.takes_orders(),
            spares_pods: subject.removal.pods == PodPolicy::Wait,
        };
        if standing.is_unfit {
            (standing.phase, standing.is_outdated) = (Phase::Ineligible, false);
            standing.is_droppable = orders.is_some();
            return Some(standing);
        }
        let Some(orders) = orders else {
            return (is_wanted || standing.unreadable.is_some()).then_some(standing);
        };
        standing.answer = report.filter(|it| it.answers(orders));
        let is_over = match standing.answer {
            Some(answer) => answer.finished_turn.as_ref() == Some(&orders.turn),
            // Without a report that can be read, only the generations tell of a turn that goes on.
            None => !node.unreadable.is_empty() && !node.is_behind_its_orders(),
        };
        let settling = Duration::from_secs(orders.min_ready_seconds.into());
        let deadline = after(orders.turn.0, subject.rollout.timeout() + settling);
        let is_late = now >= deadline;
        standing.activity = match orders.hold {
            Some(Hold::Drain) => Activity::Draining,
            Some(Hold::Fetch) if is_over => Activity::Idle,
            Some(Hold::Fetch) => Activity::Fetching,
            Some(_) => Activity::Parked,
            None if is_over => Activity::Idle,
            None if is_late => Activity::Overdue,
            None => Activity::Working,
        };
        standing.deadline = (standing.is_in_flight() && !is_late).then_some(deadline);
        standing.is_under_way = standing.has_begun(report);
        if let Some(report) = report {
            standing.note_repair(orders, report, node, subject.rollout.timeout(), now);
            let is_unproven = report.proven.is_none() && report.reason.is_none();
            standing.is_being_reproven = orders.state == State::Present
                && (node.has_rebooted() || is_unproven && !report.wants_repair);
        }
        standing.is_dark = !node.ready && (standing.is_under_way || standing.is_repairing);
        let is_overdue = standing.is_under_way && is_late || standing.is_repair_overdue;
        standing.is_silent = standing.is_dark && (node.is_unreachable || is_overdue);

        let reported = standing.answer.map(|it| it.phase);
        let is_timed_out = is_late
            && node.takes_orders()
            && matches!(
                standing.activity,
                Activity::Fetching | Activity::Draining | Activity::Overdue
            );
        let is_stuck = is_timed_out
            || standing.has_reason(Reason::Drifted)
            || matches!(
                reported,
                Some(Phase::FailedToInstall | Phase::FailedToUninstall | Phase::Ineligible)
            );
        let differs = match orders.state {
            State::Present => {
                let is_selected = |handler: &Name| subject.selects_handler(node, handler.as_str());
                let has_its_classes = || {
                    orders.payload.handlers.iter().all(|it| is_selected(&it.name))
                        && !orders.unselected().any(is_selected)
                };
                !is_wanted
                    || subject
                        .release
                        .is_some_and(|it| it.revision != orders.revision || !has_its_classes())
            }
            State::Absent => is_wanted,
        };
        // A retry must not take a revision past the node that it silenced.
        let is_retried = is_stuck && !standing.is_dark && orders.retry.as_ref() != subject.retry;
        standing.is_outdated = differs || is_retried;

        // An installer reports before it starts, so with no report it has done nothing.
        let is_clean = report.is_none() || is_over && reported == Some(Phase::Uninstalling);
        let is_orphaned = subject.removal.policy == RemovalPolicy::Orphan && !subject.is_paused();
        standing.is_droppable =
            !is_wanted && node.unreadable.is_empty() && (is_clean || is_orphaned);
        if standing.has_reason(Reason::ImageMissing) && is_wanted {
            standing.build = subject.builds.awaited(node, orders);
        }
        let failed = if is_wanted { Phase::FailedToInstall } else { Phase::FailedToUninstall };
        standing.phase = match reported {
            _ if standing.is_silent || standing.is_repair_overdue => failed,
            _ if standing.is_outdated => waiting,
            _ if is_timed_out => failed,
            _ if standing.awaits_build() || standing.has_fresh_build() => waiting,
            // The last failure stands in its report until this try ends.
            _ if standing.is_in_flight()
                && matches!(
                    standing.build.and_then(|it| it.state),
                    Some(BuildState::Succeeded(_))
                ) =>
            {
                Phase::Installing
            }
            Some(Phase::Installed)
                if node.has_rebooted() || standing.activity != Activity::Idle =>
            {
                waiting
            }
            reported => reported.unwrap_or(waiting),
        };
        if standing.needs_turn() {
            standing.clearance = GoingClasses::on(subject, node).clearance(node);
        } else if standing.phase == Phase::Installed && !standing.wants_repair {
            standing.refusal = None;
        }
        let has_had_orders =
            !standing.is_outdated && matches!(standing.activity, Activity::Idle | Activity::Parked);
        if standing.is_blocked_by_pods() && has_had_orders {
            let deadline = after(orders.turn.0, subject.removal.timeout());
            standing.has_waited_too_long = now >= deadline;
            standing.wake_at(deadline, now);
        }
        Some(standing)
    }

    /// `report` may be about earlier orders, whose turn it shows to be unfinished.
    fn has_begun(&self, report: Option<&RuntimeReport>) -> bool {
        let Some(answer) = self.answer else {
            return report.is_some_and(|report| {
                matches!(report.phase, Phase::Installing | Phase::Uninstalling)
                    && report.finished_turn.is_none()
            });
        };
        match self.activity {
            Activity::Working | Activity::Overdue => self.has_started(),
            Activity::Fetching => !answer.wants_turn && !self.has_fetched(),
            Activity::Idle | Activity::Parked | Activity::Draining => false,
        }
    }

    fn note_repair(
        &mut self,
        orders: &Assignment,
        report: &RuntimeReport,
        node: &Node<'_>,
        timeout: Duration,
        now: Timestamp,
    ) {
        if let Some(turn) = &orders.repair_turn
            && report.repaired_turn.as_ref() != Some(turn)
        {
            let deadline = after(turn.0, timeout);
            // After a rollback of the chart, the installer knows nothing of repair turns.
            let is_ignored = now >= deadline && node.ready && !report.wants_repair;
            self.is_repairing = !is_ignored;
            self.is_repair_overdue = self.is_repairing && now >= deadline;
            self.wake_at(deadline, now);
        }
        self.wants_repair = report.wants_repair && !self.is_repairing;
    }

    fn wake_at(&mut self, deadline: Timestamp, now: Timestamp) {
        if deadline > now {
            self.deadline = Some(self.deadline.map_or(deadline, |known| known.min(deadline)));
        }
    }

    /// Whether it counts against `maxUnavailable`. A change that has begun does until it ends,
    /// however long that takes: it may be why the node does not answer.
    pub(super) fn holds_slot(&self) -> bool {
        // An installer that is still downloading will go on to the change without asking again.
        let may_still_begin =
            self.activity == Activity::Overdue && self.answer.is_some() && self.takes_orders;
        self.is_in_flight() || self.is_under_way || self.is_repairing || may_still_begin
    }

    /// Whether it is being changed, and is still expected to finish.
    pub(super) fn is_at_work(&self) -> bool {
        (self.is_in_flight() && self.deadline.is_some() || self.awaits_repair()) && !self.is_silent
    }

    /// Whether it has orders that take a class away, and is to be rid of that class's pods first.
    pub(super) fn is_clearing(&self) -> bool {
        self.activity == Activity::Parked
            && !self.is_outdated
            && self.takes_orders
            && self.clearance != Clearance::NotNeeded
    }

    /// Whether it has stopped taking pods for an upgrade that had to wait for the old ones.
    pub(super) fn is_withdrawn(&self) -> bool {
        let has_met_pods = !self.is_outdated && self.has_reason(Reason::PodsRunning);
        self.is_wanted && (has_met_pods || self.is_clearing())
    }

    /// Whether it is to lose the runtime once its pods have ended by themselves, which may be never.
    pub(super) fn only_waits_for_pods(&self) -> bool {
        !self.is_wanted
            && self.spares_pods
            && self.is_clearing()
            && self.clearance == Clearance::PodsInTheWay
    }

    /// Whether it could take a turn now, and so others may have to wait for it.
    pub(super) fn is_queued(&self) -> bool {
        self.needs_turn()
            && self.takes_orders
            && self.refusal.is_none()
            && !self.only_waits_for_pods()
    }

    /// Whether new orders would free the slot of a repair that is still going on.
    pub(super) fn awaits_repair(&self) -> bool {
        self.is_repairing && !self.is_repair_overdue
    }

    pub(super) fn awaits_build(&self) -> bool {
        self.build.is_some_and(|it| it.is_under_way())
    }

    fn has_fresh_build(&self) -> bool {
        self.build.zip(self.orders).is_some_and(|(it, orders)| it.is_news_to(orders))
    }

    pub(super) fn is_in_flight(&self) -> bool {
        matches!(self.activity, Activity::Fetching | Activity::Draining | Activity::Working)
    }

    /// Whether it is getting files that it could then install.
    pub(super) fn fetches_for_drain(&self) -> bool {
        self.activity == Activity::Fetching && self.orders.is_some_and(|it| !only_resolves(it))
    }

    pub(super) fn has_fetched(&self) -> bool {
        self.answer
            .zip(self.orders)
            .is_some_and(|(it, orders)| it.fetched_turn.as_ref() == Some(&orders.turn))
    }

    pub(super) fn has_reason(&self, reason: Reason) -> bool {
        self.answer.is_some_and(|it| it.reason == Some(reason))
    }

    pub(super) fn is_blocked_by_pods(&self) -> bool {
        self.clearance == Clearance::PodsInTheWay || self.reports_pods()
    }

    /// Whether its installer has found pods in the way, and waits for them.
    pub(super) fn reports_pods(&self) -> bool {
        !self.is_outdated && self.has_reason(Reason::PodsRunning) && !self.needs_turn()
    }

    pub(super) fn needs_turn(&self) -> bool {
        let asks = self.activity == Activity::Idle
            && !self.awaits_build()
            && (self.answer.is_some_and(|it| it.wants_turn) || self.has_fresh_build());
        // One change at a time: new orders could lose their turn while the old ones still ran.
        let is_settling = |it: &RuntimeReport| {
            it.proven.as_ref().is_some_and(|proven| proven.revision == it.revision)
        };
        let is_changing = self.activity == Activity::Working
            && self.has_started()
            && !(self.answer.is_some_and(is_settling)
                && self.orders.is_some_and(|it| it.min_ready_seconds > 0));
        !is_changing
            && !self.is_droppable
            && (self.is_outdated || asks || self.activity == Activity::Parked)
    }

    /// Whether the installer has said that it is at work on this turn.
    pub(super) fn has_started(&self) -> bool {
        let is_waiting = |it: &RuntimeReport| {
            matches!(it.phase, Phase::WaitingToInstall | Phase::WaitingToUninstall)
        };
        self.answer.is_some_and(|it| !it.wants_turn && !is_waiting(it))
    }

    /// What keeps the operator from reading or writing the node, if that holds this runtime up.
    pub(super) fn obstacle(&self, node: &Node<'_>) -> Option<Obstacle> {
        let is_done = matches!(self.phase, Phase::Installed | Phase::Ineligible);
        let unreadable = self.unreadable.or(if is_done { None } else { node.unreadable.first() });
        if let Some(Unreadable { cause, .. }) = unreadable {
            let message = format!(
                "its NodeInstallation cannot be read, so the node is left as it is ({cause}); \
                 upgrade Shimwright, or delete that NodeInstallation to have it written anew"
            );
            return Some(Obstacle { reason: "NodeUnreadable", message });
        }
        let message = match (self.refusal, node.refusal(None)) {
            (Some(refusal), _) => format!("its orders cannot be stored: {}", refusal.message),
            (None, Some(refusal)) => format!("its Node cannot be patched: {}", refusal.message),
            (None, None) => return None,
        };
        Some(Obstacle { reason: "WriteRefused", message })
    }

    /// What was proven in place of a Pod, on a node that has the revision.
    pub(super) fn shortfall(&self) -> Option<&HandlerProof> {
        self.answer.filter(|_| self.phase == Phase::Installed)?.proof.as_ref()?.shortfall()
    }

    /// Why the node is in its phase, if it is for a reason of its own.
    pub(super) fn explain(&self, subject: &Subject<'_>, node: &Node<'_>) -> Option<String> {
        if self.is_unfit {
            return node.why_unfit();
        }
        if self.is_silent {
            return Some(SILENCE.to_owned());
        }
        if let Some(obstacle) = self.obstacle(node) {
            return Some(obstacle.message);
        }
        if self.is_repair_overdue {
            return Some(
                "its repair has not finished within rollout.timeout; see its installer's log"
                    .to_owned(),
            );
        }
        let has_failed = matches!(self.phase, Phase::FailedToInstall | Phase::FailedToUninstall);
        if self.clearance == Clearance::PodsInTheWay && node.ready && !has_failed {
            return Some(GoingClasses::on(subject, node).describe_pods(node));
        }
        if let Some(why) = self.build.and_then(|it| it.explain()) {
            return Some(why);
        }
        let reported = self.answer.filter(|it| !self.is_outdated && it.phase == self.phase);
        let late = if self.deadline.is_none() { " for longer than rollout.timeout" } else { "" };
        let why = match (self.activity, reported.and_then(|it| it.message.as_ref())) {
            (_, message) if self.phase == Phase::Installed => message?.as_str(),
            (Activity::Fetching, None) if self.answer.is_some() => {
                return Some(format!("downloading{late}"));
            }
            (Activity::Draining, _) => {
                let pods = node.evicting.map(|(_, pods)| pods).unwrap_or_default();
                let named = pods.iter().take(10).map(|it| format!("; {it}")).collect::<String>();
                return Some(format!("draining{late}{named}"));
            }
            (Activity::Overdue, _) | (Activity::Fetching, None) if has_failed => {
                "its installer has not finished within rollout.timeout; see that pod and its log"
            }
            (_, Some(message)) if node.ready || has_failed => message.as_str(),
            _ if !node.ready => "the node is not Ready",
            _ if node.has_old_installer() => {
                "its installer is older than the operator; waiting for the DaemonSet to replace it"
            }
            _ if self.needs_turn() || self.has_started() && !node.has_rebooted() => return None,
            (Activity::Idle, _) => "it has rebooted, and is to be proven again",
            _ => "waiting for its installer pod to report",
        };
        Some(why.to_owned())
    }
}
