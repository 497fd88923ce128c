//! Which nodes go next. Every budget is spent here, and nowhere else.

use std::collections::BTreeMap;

use shimwright_api::{Assignment, Phase, Reason, State};

use super::Node;
use super::standing::Subject;

/// One runtime's budget.
struct Account<'a> {
    subject: &'a Subject<'a>,
    free: usize,
    /// A revision that has failed on one node goes to no other.
    halted: bool,
}

impl<'a> Account<'a> {
    fn open(subject: &'a Subject<'a>, nodes: &[Node<'_>]) -> Self {
        let own: Vec<_> = nodes.iter().filter(|node| subject.concerns(node)).collect();
        let held = own.iter().filter(|node| holds_slot(subject, node)).count();
        let halted = own.iter().any(|node| subject.phase(node).0 == Phase::FailedToInstall);
        Self { subject, free: subject.budget().of(own.len()).saturating_sub(held), halted }
    }

    fn has_room(&self, node: &Node<'_>) -> bool {
        self.free > 0 || holds_slot(self.subject, node)
    }
}

/// A node keeps its slot while it is silent: our own change may be what silenced it.
fn holds_slot(subject: &Subject<'_>, node: &Node<'_>) -> bool {
    let waits_for_pods =
        subject.answer(node).is_some_and(|it| it.reason == Some(Reason::PodsRunning));
    subject.assignment(node).is_some() && (node.is_busy() || waits_for_pods)
}

/// The new orders of each node whose orders change.
///
/// `unscheduled` says whether a node has lost the labels that it should lose, as it must before a
/// removal.
pub(super) fn dispatch<'a>(
    subjects: &[Subject<'_>],
    nodes: &[Node<'a>],
    unscheduled: impl Fn(&Node<'_>) -> bool,
) -> BTreeMap<&'a str, Vec<Assignment>> {
    let mut accounts: Vec<_> =
        subjects.iter().map(|subject| Account::open(subject, nodes)).collect();
    // A fix is tried first where the last try failed.
    let has_failed = |node: &Node<'_>| {
        node.status()
            .is_some_and(|it| it.runtimes.iter().any(|it| it.phase == Phase::FailedToInstall))
    };
    let mut queue: Vec<_> = nodes.iter().collect();
    queue.sort_by_cached_key(|node| (!has_failed(node), node.name));

    let mut dispatched = BTreeMap::new();
    for node in queue {
        let behind =
            |it: &&Account<'_>| node.ready && it.has_room(node) && it.subject.is_behind(node);
        let allowed = |account: &Account<'_>| {
            account.subject.next_orders(node).filter(|orders| match orders.state {
                State::Present => !account.halted,
                State::Absent => unscheduled(node),
            })
        };
        let fresh: Vec<_> = accounts.iter().filter(behind).filter_map(allowed).collect();
        let removed = |name: &_| subjects.iter().any(|it| it.name == *name && it.is_removed(node));
        let stays =
            |it: &&Assignment| !removed(&it.name) && fresh.iter().all(|new| new.name != it.name);
        let kept: Vec<_> = node.assignments().iter().filter(stays).collect();
        let is_empty_shell = node.installation.is_some() && node.assignments().is_empty();
        if fresh.is_empty() && kept.len() == node.assignments().len() && !is_empty_shell {
            continue;
        }
        // A restart for one runtime is felt by all on the node, so each must have room.
        let mut orders: Vec<_> = kept.into_iter().cloned().collect();
        orders.extend(fresh);
        let on_node =
            |it: &&mut Account<'_>| orders.iter().any(|each| each.name == it.subject.name);
        let charged: Vec<_> = accounts.iter_mut().filter(on_node).collect();
        if charged.iter().all(|account| account.has_room(node)) {
            for account in charged.into_iter().filter(|it| !holds_slot(it.subject, node)) {
                account.free -= 1;
            }
            orders.sort_by(|one, other| one.name.cmp(&other.name));
            dispatched.insert(node.name, orders);
        }
    }
    dispatched
}
