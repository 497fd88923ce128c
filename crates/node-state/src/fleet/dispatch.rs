//! Gives nodes their turns. Every budget is spent here, and nowhere else.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use shimwright_api::{Assignment, Drain, Hold, Phase, Proven, State};

use super::standing::{Activity, Standing, only_resolves};
use super::subject::Subject;
use super::wave::{Wait, Wave, has_failed};
use super::{Release, Row};

/// One runtime's budget.
struct Account<'a> {
    subject: &'a Subject<'a>,
    wave: Wave<'a>,
    limit: usize,
    /// New nodes need no room, so this can be past the limit.
    held: usize,
    /// Nodes that wait for pods in mid-upgrade. They hold up that upgrade, and no other runtime.
    withdrawn: usize,
    /// Why the first node that had to wait did.
    wait: Option<Wait>,
    /// Orders, by whether they are for the proven revision, and by the classes that select a node.
    templates: BTreeMap<(bool, u64), Assignment>,
}

/// A node's new orders.
pub(super) struct Orders {
    pub(super) runtimes: Vec<Assignment>,
    /// Whether they give it a turn.
    pub(super) start_turn: bool,
}

/// One runtime's part of a turn.
struct Turn {
    account: usize,
    orders: Assignment,
    /// A proven revision for a new node, which waits for nothing.
    is_welcome: bool,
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
            // During a removal too, a percentage is of all that had the runtime.
            let total = rows
                .iter()
                .filter(|it| it.standings[index].is_some() || subject.selects(it.node))
                .count();
            let held = rows.iter().filter(|it| it.counts_against(index)).count();
            let limit = subject.rollout.max_unavailable.of(total);
            let withdrawn = rows
                .iter()
                .filter(|it| {
                    !it.counts_against(index)
                        && it.standings[index].is_some_and(|it| it.is_withdrawn())
                })
                .count();
            Account {
                subject,
                wave: Wave::new(subject, &own),
                limit,
                held,
                withdrawn,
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
            (!row.reserved, !row.standings.iter().flatten().any(has_failed), row.node.name)
        });
        queue
    }

    pub(super) fn wait(&self, account: usize) -> Option<Wait> {
        self.accounts[account].wait
    }

    pub(super) fn is_halted(&self, account: usize) -> bool {
        self.accounts[account].wave.is_halted()
    }

    /// `may_remove` says whether pods have stopped landing for the classes that are to go.
    pub(super) fn orders(
        &mut self,
        row: &Row<'a, '_>,
        may_remove: bool,
        is_drained: bool,
    ) -> Option<Orders> {
        let mut turns: Vec<_> =
            (row.each()).filter_map(|(index, it)| self.turn(index, row, it, may_remove)).collect();
        if let Err(wait) = self.charge(row, &turns) {
            turns.drain(..).for_each(|it| _ = self.accounts[it.account].wait.get_or_insert(wait));
        }
        let installs = |it: &Turn| it.orders.state == State::Present && !only_resolves(&it.orders);
        let first = if turns.iter().any(installs) { Hold::Fetch } else { Hold::Drain };
        let hold = self.needs_drain(row, &turns).then_some(first);
        // All that change together share one drain, which begins once the last has its files.
        let is_fetched = hold != Some(Hold::Fetch)
            && row.each().all(|(_, it)| !it.fetches_for_drain() || it.has_fetched());
        let (start_turn, mut runtimes) = (!turns.is_empty(), Vec::new());
        let mut is_changed =
            start_turn || row.node.installation.is_some_and(|it| it.spec.runtimes.is_empty());
        let mut kept = Vec::new();
        for (index, standing) in
            row.each().filter(|(index, _)| turns.iter().all(|it| it.account != *index))
        {
            let Some(orders) = standing.orders else { continue };
            let next = match self.next_hold(index, row, standing, is_drained && hold.is_none()) {
                Some(Hold::Fetch) if standing.fetches_for_drain() && is_fetched => {
                    Some(Hold::Drain)
                }
                next => next,
            };
            let is_dropped = standing.is_droppable && may_remove;
            is_changed |= is_dropped || next != orders.hold;
            kept.extend((!is_dropped).then_some((orders, next)));
        }
        if !is_changed {
            return None;
        }
        for (orders, next) in kept {
            let mut orders = orders.clone();
            // Each stage has `rollout.timeout` to itself.
            if orders.hold != next && next != Some(Hold::Turn) {
                orders.turn = self.next_turn(Some(&orders));
            }
            orders.hold = next;
            runtimes.push(orders);
        }
        for mut turn in turns {
            turn.orders.hold = if only_resolves(&turn.orders) { Some(Hold::Fetch) } else { hold };
            runtimes.push(turn.orders);
        }
        runtimes.sort_by(|one, other| one.name.cmp(&other.name));
        Some(Orders { runtimes, start_turn })
    }

    fn next_hold(
        &self,
        index: usize,
        row: &Row<'_, '_>,
        standing: &Standing<'_>,
        is_drained: bool,
    ) -> Option<Hold> {
        let Account { subject, wave, .. } = &self.accounts[index];
        let is_stopped = subject.rollout.paused && subject.leaving.is_none()
            || wave.is_halted()
                && standing.phase == Phase::WaitingToInstall
                && !standing.is_withdrawn();
        match standing.activity {
            Activity::Fetching | Activity::Draining
                if !row.node.takes_orders() || is_stopped || standing.is_outdated =>
            {
                Some(Hold::Turn)
            }
            Activity::Draining => (!is_drained).then_some(Hold::Drain),
            // A node that went silent after it began keeps its slot: our change may be the cause.
            Activity::Working | Activity::Overdue
                if !row.node.takes_orders() && !standing.has_started() =>
            {
                Some(Hold::Turn)
            }
            _ => standing.orders.and_then(|it| it.hold),
        }
    }

    fn turn(
        &mut self,
        account: usize,
        row: &Row<'a, '_>,
        standing: &Standing<'_>,
        may_remove: bool,
    ) -> Option<Turn> {
        let subject = self.accounts[account].subject;
        let may_install = subject.has_finalizer
            && subject.conflict.message.is_none()
            && !subject.is_being_pinned();
        let is_allowed = may_remove && (may_install || !standing.is_wanted);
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
        let turn = self.next_turn(standing.orders);
        let mut install = |release: &Release| {
            let key = (proven.is_some(), subject.kind(row.node).2);
            let template = self.accounts[account].templates.entry(key).or_insert_with(|| {
                let payload = release
                    .payload
                    .clone()
                    .selecting(|it| subject.selects_handler(row.node, &it.name));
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
        orders.turn = turn;
        // Other work would lose the count of its failures.
        orders.retry = standing
            .orders
            .filter(|_| !standing.is_outdated)
            .map_or(subject.retry.cloned(), |it| it.retry.clone());
        let settles = standing.is_wanted && proven.is_none();
        orders.min_ready_seconds = if settles { subject.rollout.min_ready_seconds } else { 0 };
        Some(Turn { account, orders, is_welcome: proven.is_some() })
    }

    /// Turns are told apart by their time, which the API server keeps to the second.
    fn next_turn(&self, last: Option<&Assignment>) -> Time {
        let now = Timestamp::from_second(self.now.as_second()).unwrap_or(self.now);
        let after_last =
            last.and_then(|it| it.turn.0.checked_add(SignedDuration::from_secs(1)).ok());
        Time(after_last.map_or(now, |it| it.max(now)))
    }

    /// Whether only proven revisions come to a node that is newer than all that it has.
    fn is_welcome(&self, row: &Row<'_, '_>, turns: &[Turn]) -> bool {
        let mut present = row.each().filter(|(_, it)| it.orders.is_some());
        turns.iter().all(|it| it.is_welcome)
            && present.all(|(index, _)| self.accounts[index].subject.predates(row.node))
    }

    /// A restart for one runtime is felt by all on the node, so each must have room.
    fn charge(&mut self, row: &Row<'a, '_>, turns: &[Turn]) -> Result<(), Wait> {
        if turns.is_empty() {
            return Ok(());
        }
        let starts = |index: usize| turns.iter().any(|it| it.account == index);
        let on_node = row.each().filter(|(index, it)| it.orders.is_some() || starts(*index));
        let charges: Vec<_> =
            on_node.map(|(index, _)| (index, usize::from(!row.counts_against(index)))).collect();
        if !self.is_welcome(row, turns) {
            let is_full = |(index, charge): &&(usize, usize)| {
                let Account { held, withdrawn, limit, .. } = self.accounts[*index];
                let is_new_ground = starts(*index)
                    && row.standings[*index].is_some_and(|it| it.is_wanted && !it.is_withdrawn());
                held + charge + if is_new_ground { withdrawn } else { 0 } > limit
            };
            if let Some((full, _)) = charges.iter().find(is_full) {
                return Err(if starts(*full) { Wait::Budget } else { Wait::OtherBudget });
            }
            if row.node.is_control_plane() && self.control_plane_is_busy && !row.holds_slot() {
                return Err(Wait::ControlPlane);
            }
        }
        self.control_plane_is_busy |= row.node.is_control_plane();
        charges.into_iter().for_each(|(index, charge)| self.accounts[index].held += charge);
        for (index, standing) in row.each().filter(|(index, _)| starts(*index)) {
            self.accounts[index].wave.start(row.node, standing);
        }
        Ok(())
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
