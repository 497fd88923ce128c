//! Gives nodes their turns. Every budget is spent here, and nowhere else.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use shimwright_api::{Assignment, Name, State};

use crate::fleet::input::runtime::is_pinned;
use crate::fleet::schedule::budget::Purpose;
use crate::fleet::schedule::rollout::{RolloutState, RolloutSummary};
use crate::fleet::schedule::wave::Wait;
use crate::fleet::state::clearance::{Clearance, is_closed};
use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::restraint;
use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::slot::Repair;

/// One runtime's part of a node's turn.
pub(super) struct Turn<'p> {
    pub(super) state: &'p RuntimeOnNode<'p>,
    pub(super) assignment: Assignment,
    /// Whether the turn brings the proven revision to a new node, which waits for no canary.
    is_for_new_node: bool,
    /// Whether the assignment is only parked for now, until the classes that it takes away have no
    /// pod and no label on the node.
    pub(super) only_clears: bool,
    /// Whether the turn takes its room in the budget now, and starts only once the node is closed
    /// and its pods are known.
    awaits_closed_node: bool,
}

/// What one node is allowed to do in this plan.
pub(crate) struct Grant<'p> {
    pub(super) turns: Vec<Turn<'p>>,
    /// The runtimes that get a repair turn. They share one restart.
    pub(super) repairs: Vec<&'p RuntimeOnNode<'p>>,
    /// Whether the node is to be closed, for a turn that has room in the budget. A node whose turn
    /// still waits for room stays open, since that wait may be long.
    pub(crate) closes_node: bool,
}

/// Offers turns to one node after another, and keeps count of what it has given.
pub(crate) struct Dispatcher<'p> {
    /// The rollout of every runtime, by the runtime's name.
    rollouts: BTreeMap<&'p Name, RolloutState<'p>>,
    control_plane_is_busy: bool,
    pub(super) now: Timestamp,
}

/// The nodes, in the order in which they are offered a turn.
pub(crate) fn in_turn_order<'v, 'a, 'p>(
    views: &'v [NodeView<'a, 'p>],
) -> Vec<&'v NodeView<'a, 'p>> {
    let mut queue = Vec::from_iter(views);
    // `false` sorts first. So nodes with a refused assignment go last. Of the rest, those with a
    // turn on its way go first, then those whose last try failed, and then those that are clearing.
    queue.sort_by_cached_key(|view| {
        (
            view.any(|state| state.refusal.is_some()),
            !view.reserved,
            !view.any(RuntimeOnNode::last_try_failed),
            !view.any(RuntimeOnNode::is_clearing),
            view.node.name,
        )
    });
    queue
}

impl<'p> Dispatcher<'p> {
    pub(crate) fn new(
        runtimes: &[RuntimeOnFleet<'_, 'p>],
        views: &[NodeView<'_, '_>],
        now: Timestamp,
    ) -> Self {
        let rollouts = runtimes
            .iter()
            .map(|fleet| (&fleet.runtime.name, RolloutState::new(fleet, views, now)));
        Self {
            rollouts: rollouts.collect(),
            control_plane_is_busy: views
                .iter()
                .any(|view| view.node.is_control_plane() && view.is_unavailable()),
            now,
        }
    }

    pub(crate) fn summary(&self, runtime: &Name) -> RolloutSummary {
        self.rollouts[runtime].summary()
    }

    /// Gives the node the turns that there is room for or, failing that, its repair turns.
    pub(crate) fn grant(&mut self, view: &'p NodeView<'_, 'p>, may_start_turn: bool) -> Grant<'p> {
        let mut turns = if may_start_turn { self.wanted_turns(view) } else { Vec::new() };
        if let Err(wait) = self.start(view, &turns) {
            for turn in turns.drain(..) {
                self.note_wait(turn.state, wait);
            }
        }
        // While the labels settle, or a turn may be on its way, this plan cannot tell whether the
        // turn has room. So a closed node stays closed.
        let stays_closed = (!may_start_turn || view.reserved)
            && is_closed(view.node)
            && view.any(|state| state.is_clearing() && state.needs_closed_node());
        let closes_node = stays_closed
            || turns.iter().any(|turn| !turn.only_clears && turn.state.needs_closed_node());
        turns.retain(|turn| !turn.awaits_closed_node);
        let repairs = if turns.is_empty() { self.start_repairs(view) } else { Vec::new() };
        Grant { turns, repairs, closes_node }
    }

    /// Whether one more node may lose the pods that started under a runtime's defaults.
    pub(crate) fn admit_evictions(&mut self, runtime: &Name) -> bool {
        self.rollouts.get_mut(runtime).is_some_and(|rollout| rollout.budget.admit_evictions())
    }

    fn note_wait(&mut self, state: &RuntimeOnNode<'_>, wait: Wait) {
        if let Some(rollout) = self.rollouts.get_mut(&state.runtime.name) {
            rollout.note_wait(wait);
        }
    }

    /// The turns that the node would get if every budget had room.
    ///
    /// Assignments that the API server refused are tried again one runtime at a time, and never with
    /// others, so that they take no other runtime's assignment down with them.
    fn wanted_turns(&mut self, view: &'p NodeView<'_, 'p>) -> Vec<Turn<'p>> {
        let unrefused = view.runtimes.iter().filter(|state| state.refusal.is_none());
        let turns: Vec<_> = unrefused.filter_map(|state| self.wanted_turn(view, state)).collect();
        if !turns.is_empty() {
            return turns;
        }
        let retry_at = |state: &RuntimeOnNode<'_>| state.refusal.map(|refusal| refusal.retry_at);
        let is_due =
            |state: &&RuntimeOnNode<'_>| retry_at(state).is_some_and(|due| due <= self.now);
        let mut due: Vec<_> = view.runtimes.iter().filter(is_due).collect();
        due.sort_by_key(|state| retry_at(state));
        Vec::from_iter(due.into_iter().find_map(|state| self.wanted_turn(view, state)))
    }

    fn wanted_turn(
        &mut self,
        view: &NodeView<'_, '_>,
        state: &'p RuntimeOnNode<'p>,
    ) -> Option<Turn<'p>> {
        let RuntimeOnNode { runtime, node, .. } = *state;
        if !(state.needs_turn() && node.takes_assignments() && may_change(state)) {
            return None;
        }
        let rollout = self.rollouts.get_mut(&runtime.name)?;
        let is_for_new_node = match rollout.wave.admits(state) {
            _ if state.assignment.is_none() && runtime.predates(node) => true,
            Ok(()) => false,
            // A new node whose first turn came to nothing would have no runtime until a window
            // opens or a person approves. So it is given the proven revision again.
            Err(Wait::Steering(_))
                if view.is_new() && restraint::needs_another_turn_to_join(state) =>
            {
                true
            }
            Err(wait) => {
                rollout.note_wait(wait);
                return None;
            }
        };
        // `jobs.beforeFirstNode` holds up only the spec's revision. A new node gets the proven one.
        if runtime.jobs.awaited.is_some()
            && state.is_wanted
            && state.is_outdated
            && !is_for_new_node
        {
            return None;
        }
        // Resolving a tag changes nothing on the node, so such a turn waits for no pods.
        let has_tag =
            state.is_wanted && runtime.target.is_some_and(|target| !is_pinned(&target.payload));
        let awaits_closed_node =
            state.is_clearing() && state.clearance != Clearance::Clear && state.needs_closed_node();
        let only_clears = match state.clearance {
            _ if has_tag || awaits_closed_node || is_for_new_node => false,
            Clearance::NotNeeded | Clearance::Clear => false,
            Clearance::PodsUnknown => return None,
            Clearance::PodsInTheWay | Clearance::StillOpen if state.is_clearing() => {
                return None;
            }
            Clearance::PodsInTheWay | Clearance::StillOpen => true,
        };
        let turn = next_turn(state.assignment.map(|earlier| &earlier.turn), self.now);
        let mut assignment = if !state.is_wanted {
            state.assignment?.clone()
        } else if is_for_new_node {
            rollout.template(state, &runtime.proven?.hashed, &turn)
        } else {
            rollout.template(state, runtime.target?, &turn)
        };
        assignment.state = if state.is_wanted { State::Present } else { State::Absent };
        assignment.turn = turn;
        assignment.repair_turn = None;
        assignment.hold_repairs = false;
        assignment.built_images.clone_from(&runtime.builds.images);
        // The same work keeps its `retry`. The installer treats a new value as new work, and would
        // forget its failed tries.
        assignment.retry = match state.assignment {
            Some(earlier) if !state.is_outdated => earlier.retry.clone(),
            _ => runtime.retry.cloned(),
        };
        let settles = state.is_wanted && !is_for_new_node;
        assignment.min_ready_seconds = if settles { runtime.rollout.min_ready_seconds } else { 0 };
        assignment.proven_elsewhere = !assignment.payload.containerd.registries.is_empty()
            && runtime.proven.is_some_and(|last| last.hashed.revision == assignment.revision);
        Some(Turn { state, assignment, is_for_new_node, only_clears, awaits_closed_node })
    }

    /// Spends the budgets on these turns, or says why they must wait.
    fn start(&mut self, view: &NodeView<'_, '_>, turns: &[Turn<'p>]) -> Result<(), Wait> {
        if turns.is_empty() {
            return Ok(());
        }
        // Only a new node's first turn needs no room, so that no retry escapes a budget.
        let is_retry = turns.iter().any(|turn| turn.state.assignment.is_some());
        if is_retry || !is_new_node(view, turns) {
            self.room_for(view, turns)?;
        }
        self.spend(view, turns);
        for turn in turns {
            if let Some(rollout) = self.rollouts.get_mut(&turn.state.runtime.name) {
                rollout.wave.start(turn.state);
            }
        }
        Ok(())
    }

    /// Spends the budgets on the repairs that may start, and gives those. A repair that a pod is
    /// waiting for needs no room.
    fn start_repairs(&mut self, view: &'p NodeView<'_, 'p>) -> Vec<&'p RuntimeOnNode<'p>> {
        let asks = |state: &&RuntimeOnNode<'_>| {
            state.turn.repair == Repair::Wanted
                && !state.is_droppable
                && state.refusal.is_none_or(|refusal| refusal.retry_at <= self.now)
        };
        let mut asking: Vec<_> = view.runtimes.iter().filter(asks).collect();
        if asking.is_empty() || !view.node.takes_assignments() {
            return Vec::new();
        }
        let is_urgent = view.node.current_pods().unwrap_or_default().iter().any(|pod| {
            let mut classes = asking.iter().flat_map(|state| &state.runtime.own_classes);
            pod.is_waiting && classes.any(|class| pod.class.as_ref() == Some(&class.name))
        });
        if !is_urgent {
            let room = self.room_for(view, &[]);
            asking.retain(|state| {
                let admission = self.rollouts[&state.runtime.name].wave.admits_repair().and(room);
                if let Err(wait) = admission {
                    self.note_wait(state, wait);
                }
                admission.is_ok()
            });
        }
        if !asking.is_empty() {
            self.spend(view, &[]);
        }
        asking
    }

    /// Checks that the node may become unavailable, or says why it must wait. A restart for one
    /// runtime affects every runtime on the node, so each of their budgets must have room.
    fn room_for(&self, view: &NodeView<'_, '_>, turns: &[Turn<'_>]) -> Result<(), Wait> {
        for state in view.runtimes.iter().filter(|state| is_affected(state, turns)) {
            let name = &state.runtime.name;
            let turn = turn_for(state, turns);
            let purpose = match turn {
                Some(_) if state.is_wanted && !state.is_withdrawn() => Purpose::Spread,
                Some(turn) if !state.is_wanted && turn.only_clears => Purpose::Depart,
                _ => Purpose::Restart,
            };
            let budget = &self.rollouts[name].budget;
            if budget.has_room(usize::from(!view.counts_against(name)), purpose) {
                continue;
            }
            return Err(if budget.is_spent_on_silence() {
                Wait::SilentBudget
            } else if turn.is_some() || state.turn.repair == Repair::Wanted {
                Wait::Budget
            } else {
                Wait::OtherBudget
            });
        }
        if view.node.is_control_plane() && self.control_plane_is_busy && !view.is_unavailable() {
            return Err(Wait::ControlPlane);
        }
        Ok(())
    }

    fn spend(&mut self, view: &NodeView<'_, '_>, turns: &[Turn<'_>]) {
        self.control_plane_is_busy |= view.node.is_control_plane();
        for state in view.runtimes.iter().filter(|state| is_affected(state, turns)) {
            let name = &state.runtime.name;
            if let Some(rollout) = self.rollouts.get_mut(name) {
                rollout.budget.spend(usize::from(!view.counts_against(name)));
            }
        }
    }
}

/// Whether the runtime is in a state to give the node a new assignment.
fn may_change(state: &RuntimeOnNode<'_>) -> bool {
    let runtime = state.runtime;
    let may_install = runtime.has_finalizer
        && runtime.conflict.message.is_none()
        && !runtime.is_being_pinned()
        && !(runtime.selects_no_node() && state.is_outdated);
    // A repair must end first. A new assignment has no `repairTurn`, so the budget would stop
    // counting a repair that still goes on.
    (may_install || !state.is_wanted) && state.turn.repair != Repair::UnderWay
}

/// The time stamp of a new turn. It is at least a second after `last`, because turns are told apart
/// by their stamps and the API server keeps only whole seconds.
pub(super) fn next_turn(last: Option<&Time>, now: Timestamp) -> Time {
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let after_last = last.and_then(|last| last.0.checked_add(SignedDuration::from_secs(1)).ok());
    Time(after_last.map_or(now, |earliest| earliest.max(now)))
}

/// Whether the turns bring only proven revisions, to a node that joined after all of its runtimes
/// were proven. Such a node has no pods to disturb, so it needs neither room nor a drain.
pub(super) fn is_new_node(view: &NodeView<'_, '_>, turns: &[Turn<'_>]) -> bool {
    turns.iter().all(|turn| turn.is_for_new_node) && view.is_new()
}

pub(super) fn turn_for<'t, 'p>(
    state: &RuntimeOnNode<'_>,
    turns: &'t [Turn<'p>],
) -> Option<&'t Turn<'p>> {
    turns.iter().find(|turn| turn.state.runtime.name == state.runtime.name)
}

/// Whether the runtime is on the node, or these turns bring it there.
pub(super) fn is_affected(state: &RuntimeOnNode<'_>, turns: &[Turn<'_>]) -> bool {
    state.assignment.is_some() || turn_for(state, turns).is_some()
}
