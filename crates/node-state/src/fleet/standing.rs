//! Where one runtime stands on one node.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{Assignment, Hold, Phase, Reason, RemovalPolicy, RuntimeReport, State};

use super::builds::Awaited;
use super::subject::Subject;
use super::{BuildState, Node};

/// What the node is doing about the runtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    Idle,
    /// It has orders, and lost its turn.
    Parked,
    /// It gets its files, so as not to be drained in vain, or to resolve a tag.
    Fetching,
    Draining,
    Working,
    /// It has had its turn for too long, and no longer holds up others.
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
}

pub(super) fn after(start: Timestamp, wait: Duration) -> Timestamp {
    start.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// Orders with a tag in them are never carried out.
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
        };
        let Some(orders) = orders else { return is_wanted.then_some(standing) };
        standing.answer = report.filter(|it| it.answers(orders));
        let is_over =
            standing.answer.is_some_and(|it| it.finished_turn.as_ref() == Some(&orders.turn));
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
                let is_selected = |handler| subject.selects_handler(node, handler);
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
        standing.is_outdated = differs || is_stuck && orders.retry.as_ref() != subject.retry;

        // An installer reports before it starts, so with no report it has done nothing.
        let is_clean = report.is_none() || is_over && reported == Some(Phase::Uninstalling);
        standing.is_droppable =
            !is_wanted && (is_clean || subject.removal.policy == RemovalPolicy::Orphan);
        if standing.has_reason(Reason::ImageMissing) && is_wanted {
            standing.build = subject.builds.awaited(node, orders);
        }
        standing.phase = match reported {
            _ if standing.is_outdated => waiting,
            _ if is_timed_out && is_wanted => Phase::FailedToInstall,
            _ if is_timed_out => Phase::FailedToUninstall,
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
        if standing.is_blocked_by_pods() && standing.activity == Activity::Idle {
            let deadline = after(orders.turn.0, subject.removal.timeout());
            (standing.deadline, standing.has_waited_too_long) = (Some(deadline), now >= deadline);
        }
        Some(standing)
    }

    /// Whether it has stopped taking pods for an upgrade that had to wait for the old ones.
    pub(super) fn is_withdrawn(&self) -> bool {
        self.is_wanted && !self.is_outdated && self.has_reason(Reason::PodsRunning)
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

    /// Why the node is in its phase, if it is for a reason of its own.
    pub(super) fn explain(&self, node: &Node<'_>) -> Option<String> {
        if let Some(why) = self.build.and_then(|it| it.explain()) {
            return Some(why);
        }
        let reported = self.answer.filter(|it| !self.is_outdated && it.phase == self.phase);
        let is_failed = matches!(self.phase, Phase::FailedToInstall | Phase::FailedToUninstall);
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
            (Activity::Overdue, _) | (Activity::Fetching, None) if is_failed => {
                "its installer has not finished within rollout.timeout; see that pod and its log"
            }
            (_, Some(message)) if node.ready || is_failed => message.as_str(),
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
