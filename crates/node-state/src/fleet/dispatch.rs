//! Gives nodes their turns. Every budget is spent here, and nowhere else.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use shimwright_api::{Assignment, Drain, Hold, Phase, Proven, State};

use super::budget::{Budget, Purpose};
use super::clearance::Clearance;
use super::standing::{Activity, Standing, only_resolves};
use super::subject::Subject;
use super::wave::{Wait, Wave, has_failed};
use super::{Release, Row};

/// One runtime's rollout.
struct Account<'a> {
    subject: &'a Subject<'a>,
    wave: Wave<'a>,
    budget: Budget,
    /// Why the first node that had to wait did.
    wait: Option<Wait>,
    /// Assignments, by whether they are for the proven revision, and by the classes that select a node.
    templates: BTreeMap<(bool, u64), Assignment>,
}

/// A node's new orders.
pub(super) struct Assignments {
    pub(super) runtimes: Vec<Assignment>,
    /// Whether they give it a turn, or a repair turn.
    pub(super) start_turn: bool,
    /// Whether that turn is for more than to wait for pods.
    pub(super) starts_work: bool,
}

/// What a node is ready for.
#[derive(Clone, Copy)]
pub(super) struct Readiness {
    /// No label is still to be decided on, and no write of a class's label is on its way. Only then
    /// may a turn start, or an entry go.
    pub(super) are_labels_settled: bool,
    pub(super) is_drained: bool,
}

/// One runtime's part of a turn.
struct Turn {
    account: usize,
    orders: Assignment,
    /// A proven revision for a new node, which waits for nothing.
    is_welcome: bool,
    /// Its orders are held, until the node is rid of the pods and labels of the classes that go.
    only_clears: bool,
}

pub(super) struct Dispatcher<'a> {
    accounts: Vec<Account<'a>>,
    control_plane_is_busy: bool,
    now: Timestamp,
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(subjects: &'a [Subject<'a>], rows: &[Row<'a, '_>], now: Timestamp) -> Self {
        let open = |(index, subject): (usize, &'a Subject<'a>)| {
            let own: Vec<_> = rows
                .iter()
                .filter_map(|it| Some((it.node, it.standings[index].as_ref()?)))
                .collect();
            Account {
                subject,
                wave: Wave::new(subject, &own),
                budget: Budget::of(subject, index, rows, now),
                wait: None,
                templates: BTreeMap::new(),
            }
        };
        let control_plane_is_busy =
            rows.iter().any(|it| it.node.is_control_plane() && it.holds_slot());
        Self {
            accounts: subjects.iter().enumerate().map(open).collect(),
            control_plane_is_busy,
            now,
        }
    }

    /// The indices of the rows, in the order in which they are offered a turn.
    pub(super) fn queue(rows: &[Row<'_, '_>]) -> Vec<usize> {
        let mut queue: Vec<_> = (0..rows.len()).collect();
        queue.sort_by_cached_key(|index| {
            let row = &rows[*index];
            let any = |holds: fn(&Standing<'_>) -> bool| row.standings.iter().flatten().any(holds);
            (
                any(|standing| standing.refusal.is_some()),
                !row.reserved,
                !any(has_failed),
                !any(|standing| standing.is_clearing()),
                row.node.name,
            )
        });
        queue
    }

    pub(super) fn wait(&self, account: usize) -> Option<Wait> {
        self.accounts[account].wait
    }

    pub(super) fn is_halted(&self, account: usize) -> bool {
        self.accounts[account].wave.is_halted()
    }

    pub(super) fn orders(
        &mut self,
        row: &Row<'a, '_>,
        readiness: Readiness,
    ) -> Option<Assignments> {
        let mut turns = if readiness.are_labels_settled { self.turns(row) } else { Vec::new() };
        if let Err(wait) = self.charge(row, &turns) {
            for turn in turns.drain(..) {
                self.accounts[turn.account].wait.get_or_insert(wait);
            }
        }
        let repairs = if turns.is_empty() { self.repairs(row) } else { Vec::new() };
        let (clearings, turns): (Vec<_>, Vec<_>) =
            turns.into_iter().partition(|turn| turn.only_clears);
        let has_new_orders =
            |index: usize| turns.iter().chain(&clearings).any(|turn| turn.account == index);
        let installs = |it: &Turn| it.orders.state == State::Present && !only_resolves(&it.orders);
        let first = if turns.iter().any(installs) { Hold::Fetch } else { Hold::Drain };
        let hold = self.needs_drain(row, &turns).then_some(first);
        // All that change together share one drain, which begins once the last has its files.
        let is_fetched = hold != Some(Hold::Fetch)
            && row.each().all(|(_, it)| !it.fetches_for_drain() || it.has_fetched());
        let starts_work = !(turns.is_empty() && repairs.is_empty());
        let start_turn = starts_work || !clearings.is_empty();
        let mut runtimes = Vec::new();
        let mut is_changed =
            start_turn || row.node.installation.is_some_and(|it| it.spec.runtimes.is_empty());
        let mut kept = Vec::new();
        for (index, standing) in row.each().filter(|(index, _)| !has_new_orders(*index)) {
            let Some(orders) = standing.orders else { continue };
            let next = match self.next_hold(
                index,
                row,
                standing,
                readiness.is_drained && hold.is_none(),
            ) {
                Some(Hold::Fetch) if standing.fetches_for_drain() && is_fetched => {
                    Some(Hold::Drain)
                }
                next => next,
            };
            let is_dropped = standing.is_droppable && readiness.are_labels_settled;
            let lacks_a_build = standing.is_wanted
                && standing.refusal.is_none()
                && orders.built_images != self.accounts[index].subject.builds.images;
            is_changed |= is_dropped || next != orders.hold || lacks_a_build;
            kept.extend((!is_dropped).then_some((index, orders, next)));
        }
        if !is_changed {
            return None;
        }
        for (index, orders, next) in kept {
            let mut orders = orders.clone();
            // Each stage has `rollout.timeout` to itself.
            if orders.hold != next && next != Some(Hold::Turn) {
                orders.turn = self.next_turn(Some(&orders.turn));
            }
            if repairs.contains(&index) {
                let report = self.accounts[index].subject.report(row.node);
                let repaired = report.and_then(|report| report.repaired_turn.as_ref());
                orders.repair_turn =
                    Some(self.next_turn(orders.repair_turn.as_ref().max(repaired)));
            }
            orders.hold = next;
            orders.built_images.clone_from(&self.accounts[index].subject.builds.images);
            runtimes.push(orders);
        }
        for mut clearing in clearings {
            clearing.orders.hold = Some(Hold::Turn);
            runtimes.push(clearing.orders);
        }
        for mut turn in turns {
            turn.orders.hold = if only_resolves(&turn.orders) { Some(Hold::Fetch) } else { hold };
            runtimes.push(turn.orders);
        }
        runtimes.sort_by(|one, other| one.name.cmp(&other.name));
        Some(Assignments { runtimes, start_turn, starts_work })
    }

    fn next_hold(
        &self,
        index: usize,
        row: &Row<'_, '_>,
        standing: &Standing<'_>,
        is_drained: bool,
    ) -> Option<Hold> {
        let Account { subject, wave, .. } = &self.accounts[index];
        let is_stopped = subject.is_paused()
            || wave.is_halted()
                && standing.phase == Phase::WaitingToInstall
                && !standing.is_withdrawn();
        match standing.activity {
            // A node that went silent after it began keeps its turn: our change may be the cause.
            _ if standing.is_dark && standing.is_under_way => standing.orders?.hold,
            Activity::Fetching | Activity::Draining
                if !row.node.takes_orders() || is_stopped || standing.is_outdated =>
            {
                Some(Hold::Turn)
            }
            Activity::Draining => (!is_drained).then_some(Hold::Drain),
            Activity::Working | Activity::Overdue
                if !row.node.takes_orders() && !standing.has_started() =>
            {
                Some(Hold::Turn)
            }
            // Downloads that never end may be more than the budget, which then has no room for the
            // orders that would replace them.
            Activity::Overdue
                if standing.is_outdated
                    && standing.answer.is_some()
                    && !standing.has_started()
                    && !is_stopped =>
            {
                Some(Hold::Turn)
            }
            _ => standing.orders.and_then(|it| it.hold),
        }
    }

    /// Assignments that were refused are tried again one runtime at a time, and never with others, so
    /// that they take no other runtime's orders down with them.
    fn turns(&mut self, row: &Row<'a, '_>) -> Vec<Turn> {
        let unrefused = row.each().filter(|(_, standing)| standing.refusal.is_none());
        let turns: Vec<_> =
            unrefused.filter_map(|(index, standing)| self.turn(index, row, standing)).collect();
        if !turns.is_empty() {
            return turns;
        }
        let retry_at = |standing: &Standing<'_>| standing.refusal.map(|refusal| refusal.retry_at);
        let mut due: Vec<_> = (row.each())
            .filter(|(_, standing)| retry_at(standing).is_some_and(|at| at <= self.now))
            .collect();
        due.sort_by_key(|(_, standing)| retry_at(standing));
        Vec::from_iter(
            due.into_iter().find_map(|(index, standing)| self.turn(index, row, standing)),
        )
    }

    /// The runtimes that get a repair turn on the node. They share one restart.
    fn repairs(&mut self, row: &Row<'a, '_>) -> Vec<usize> {
        let asks = |standing: &Standing<'_>| {
            standing.wants_repair
                && !standing.is_droppable
                && standing.refusal.is_none_or(|refusal| refusal.retry_at <= self.now)
        };
        let mut asking: Vec<_> =
            row.each().filter(|(_, standing)| asks(standing)).map(|(index, _)| index).collect();
        if asking.is_empty() || !row.node.takes_orders() {
            return Vec::new();
        }
        let mut waiting_pods =
            row.node.current_pods().into_iter().flatten().filter(|pod| pod.is_waiting);
        let is_urgent = waiting_pods.any(|pod| {
            let mut classes =
                asking.iter().flat_map(|index| &self.accounts[*index].subject.own_classes);
            classes.any(|class| pod.class.as_ref() == Some(&class.name))
        });
        if !is_urgent {
            let room = self.room_for(row, &[]);
            asking.retain(|index| {
                let account = &mut self.accounts[*index];
                let verdict = account.wave.admits_repair().and(room);
                account.wait = account.wait.or(verdict.err());
                verdict.is_ok()
            });
        }
        if !asking.is_empty() {
            self.spend(row, &[]);
        }
        asking
    }

    fn turn(&mut self, account: usize, row: &Row<'a, '_>, standing: &Standing<'_>) -> Option<Turn> {
        let subject = self.accounts[account].subject;
        let may_install = subject.has_finalizer
            && subject.conflict.message.is_none()
            && !subject.is_being_pinned()
            && !(subject.selects_no_node() && standing.is_outdated);
        let is_allowed = (may_install || !standing.is_wanted) && !standing.awaits_repair();
        if !(standing.needs_turn() && row.node.takes_orders() && is_allowed) {
            return None;
        }
        let is_new = standing.orders.is_none() && subject.predates(row.node);
        let proven = subject.proven.map(|it| &it.0).filter(|_| is_new);
        let verdict = self.accounts[account].wave.admits(row.node, standing);
        if let (None, Err(wait)) = (proven, verdict) {
            self.accounts[account].wait.get_or_insert(wait);
            return None;
        }
        // A tag is resolved without any change to the node.
        let only_resolves = standing.is_wanted
            && subject.release.is_some_and(|release| !super::model::is_pinned(&release.payload));
        let only_clears = match standing.clearance {
            _ if only_resolves => false,
            Clearance::NotNeeded | Clearance::Clear => false,
            Clearance::PodsUnknown => return None,
            Clearance::PodsInTheWay | Clearance::StillLabelled if standing.is_clearing() => {
                return None;
            }
            Clearance::PodsInTheWay | Clearance::StillLabelled => true,
        };
        let turn = self.next_turn(standing.orders.map(|orders| &orders.turn));
        let mut install = |release: &Release| {
            let key = (proven.is_some(), subject.kind(row.node).2);
            let template = self.accounts[account].templates.entry(key).or_insert_with(|| {
                let payload = release
                    .payload
                    .clone()
                    .selecting(|handler| subject.selects_handler(row.node, handler.name.as_str()));
                Assignment::new(subject.name.clone(), payload, turn.clone())
            });
            template.clone()
        };
        let mut orders = if standing.is_wanted {
            install(proven.or(subject.release)?)
        } else {
            standing.orders?.clone()
        };
        orders.state = if standing.is_wanted { State::Present } else { State::Absent };
        (orders.turn, orders.repair_turn) = (turn, None);
        orders.built_images.clone_from(&subject.builds.images);
        // Other work would lose the count of its failures.
        orders.retry = standing
            .orders
            .filter(|_| !standing.is_outdated)
            .map_or(subject.retry.cloned(), |it| it.retry.clone());
        let settles = standing.is_wanted && proven.is_none();
        orders.min_ready_seconds = if settles { subject.rollout.min_ready_seconds } else { 0 };
        Some(Turn { account, orders, is_welcome: proven.is_some(), only_clears })
    }

    /// Turns are told apart by their time, which the API server keeps to the second.
    fn next_turn(&self, last: Option<&Time>) -> Time {
        let now = Timestamp::from_second(self.now.as_second()).unwrap_or(self.now);
        let after_last =
            last.and_then(|last| last.0.checked_add(SignedDuration::from_secs(1)).ok());
        Time(after_last.map_or(now, |it| it.max(now)))
    }

    /// Whether only proven revisions come to a node that is newer than all that it has.
    fn is_welcome(&self, row: &Row<'_, '_>, turns: &[Turn]) -> bool {
        let mut present = row.each().filter(|(_, it)| it.orders.is_some());
        turns.iter().all(|it| it.is_welcome)
            && present.all(|(index, _)| self.accounts[index].subject.predates(row.node))
    }

    fn charge(&mut self, row: &Row<'a, '_>, turns: &[Turn]) -> Result<(), Wait> {
        if turns.is_empty() {
            return Ok(());
        }
        if !self.is_welcome(row, turns) {
            self.room_for(row, turns)?;
        }
        self.spend(row, turns);
        for turn in turns {
            if let Some(standing) = &row.standings[turn.account] {
                self.accounts[turn.account].wave.start(row.node, standing);
            }
        }
        Ok(())
    }

    /// A restart for one runtime is felt by all on the node, so each must have room.
    fn room_for(&self, row: &Row<'_, '_>, turns: &[Turn]) -> Result<(), Wait> {
        for (index, standing) in affected(row, turns) {
            let turn = turns.iter().find(|turn| turn.account == index);
            let purpose = match turn {
                Some(_) if standing.is_wanted && !standing.is_withdrawn() => Purpose::Spread,
                Some(turn) if !standing.is_wanted && turn.only_clears => Purpose::Depart,
                _ => Purpose::Restart,
            };
            let budget = &self.accounts[index].budget;
            if budget.has_room(usize::from(!row.counts_against(index)), purpose) {
                continue;
            }
            return Err(if budget.is_spent_on_silence() {
                Wait::SilentBudget
            } else if turn.is_some() || standing.wants_repair {
                Wait::Budget
            } else {
                Wait::OtherBudget
            });
        }
        if row.node.is_control_plane() && self.control_plane_is_busy && !row.holds_slot() {
            return Err(Wait::ControlPlane);
        }
        Ok(())
    }

    fn spend(&mut self, row: &Row<'_, '_>, turns: &[Turn]) {
        self.control_plane_is_busy |= row.node.is_control_plane();
        for (index, _) in affected(row, turns) {
            self.accounts[index].budget.spend(usize::from(!row.counts_against(index)));
        }
    }

    fn needs_drain(&self, row: &Row<'_, '_>, turns: &[Turn]) -> bool {
        let changes_node = |turn: &Turn| {
            let report = self.accounts[turn.account].subject.report(row.node);
            match report.and_then(|it| it.proven.as_ref().zip(Some(it))) {
                _ if only_resolves(&turn.orders) => false,
                Some((proven, report)) => {
                    turn.orders.state == State::Absent
                        || proven.revision != turn.orders.revision
                        || proven.handlers != Proven::of(&turn.orders.payload).handlers
                            && (report.wants_turn || !report.answers(&turn.orders))
                }
                None => turn.orders.state == State::Present,
            }
        };
        let asks = |(index, standing): (usize, &Standing<'_>)| {
            let subject = self.accounts[index].subject;
            let has_pods = subject.report(row.node).is_some_and(|it| it.proven.is_some());
            let is_on_node =
                standing.orders.is_some() || turns.iter().any(|it| it.account == index);
            // A departing runtime asks for no drain: `removal` speaks for it.
            is_on_node
                && standing.is_wanted
                && (subject.rollout.drain == Drain::Node
                    || subject.rollout.drain == Drain::RuntimePods && has_pods)
        };
        turns.iter().any(changes_node) && !self.is_welcome(row, turns) && row.each().any(asks)
    }
}

/// The runtimes that are on the node, or that these turns bring.
fn affected<'r, 'n>(
    row: &'r Row<'_, 'n>,
    turns: &'r [Turn],
) -> impl Iterator<Item = (usize, &'r Standing<'n>)> {
    row.each().filter(|(index, standing)| {
        standing.orders.is_some() || turns.iter().any(|turn| turn.account == *index)
    })
}
