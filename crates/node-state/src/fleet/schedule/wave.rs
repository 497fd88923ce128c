//! In which order one runtime's nodes go: canaries first, then twice as many, the control plane last.

use std::collections::BTreeMap;

use shimwright_api::Phase;

use crate::fleet::input::node::Node;
use crate::fleet::schedule::steering::SteeringWait;
use crate::fleet::state::canary::Gate;
use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::runtime_view::{NodeKind, RuntimeView};

/// Why a node that needs a turn gets none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    Paused,
    Halted,
    Domain,
    Canary,
    Wave,
    ControlPlane,
    Budget,
    OtherBudget,
    Silence,
    SilentBudget,
    Steering(SteeringWait),
}

impl Wait {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Steering(wait) => wait.describe(),
            Self::Paused => "the rollout is paused",
            Self::Halted => {
                "the rollout has stopped at maxFailures, so these nodes are not changed"
            }
            Self::Domain => "another topology domain goes first",
            Self::Canary => "a canary goes first",
            Self::Wave => "the nodes that are changing must succeed first",
            Self::ControlPlane => "control-plane nodes go last, one at a time",
            Self::Budget => "maxUnavailable allows no more at once",
            Self::OtherBudget => "another runtime on the node is at its maxUnavailable",
            Self::Silence => "a node has stopped being Ready in its turn",
            Self::SilentBudget => {
                "nodes that went silent in a turn use up maxUnavailable, until they are back or their Nodes are deleted"
            }
        }
    }
}

/// Counts of a group of the runtime's nodes: all of them, those of one [`NodeKind`], or those of
/// one topology domain.
#[derive(Default)]
struct Group {
    done: usize,
    /// The nodes that are done, and ran every Pod of their proof.
    proven: usize,
    failed: usize,
    /// The dark nodes: those that are not Ready in a turn for the present spec. Some of them count
    /// as failed too.
    dark: usize,
    /// The nodes that are dark or have failed.
    doubtful: usize,
    /// The nodes that are done, have failed or are ineligible.
    tried: usize,
    in_flight: usize,
    /// The nodes outside the control plane that are in flight, or could take a turn.
    pending: usize,
}

/// The nodes that share a value of `rollout.topologyKey`.
#[derive(Default)]
struct Domain {
    nodes: Group,
    /// Whether one of the nodes is changing.
    is_busy: bool,
    /// Whether the last try failed on one of the nodes.
    was_failing: bool,
}

/// How far one runtime's rollout has spread, and so which nodes may start next.
pub(crate) struct Wave<'a> {
    runtime: &'a RuntimeView<'a>,
    gate: Gate,
    all: Group,
    kinds: BTreeMap<NodeKind<'a>, Group>,
    /// The topology domain whose nodes may start, once one has been chosen. The nodes without the
    /// label are a domain too, which is `Some(None)`.
    domain: Option<Option<&'a str>>,
    /// Whether a kind of node in that domain has nodes to change and still needs its canary, since
    /// none of that kind has been tried.
    awaits_canary: bool,
}

/// Whether other nodes may have to wait for this one's turn. They wait for no node that a window,
/// its pods or the canaries keep back.
fn is_queued(state: &RuntimeOnNode<'_>, gate: Gate) -> bool {
    state.could_take_turn() && SteeringWait::of(state, gate).is_none()
}

impl Group {
    fn count(&mut self, state: &RuntimeOnNode<'_>, gate: Gate) {
        let is_active = state.is_in_flight() && !state.is_outdated
            || state.is_withdrawn()
            || state.awaits_build();
        let is_queued = is_queued(state, gate);
        let is_settled =
            matches!(state.phase, Phase::Installed | Phase::FailedToInstall | Phase::Ineligible);
        self.done += usize::from(state.phase == Phase::Installed);
        self.proven += usize::from(state.phase == Phase::Installed && state.shortfall().is_none());
        // A node that went silent under an earlier spec stays unavailable, and is not counted here,
        // or it would stop the corrected spec.
        let is_failed = state.phase == Phase::FailedToInstall && !state.is_outdated;
        let is_dark = state.is_dark() && !state.is_outdated;
        self.failed += usize::from(is_failed);
        self.dark += usize::from(is_dark);
        self.doubtful += usize::from(is_failed || is_dark);
        self.tried += usize::from(is_settled);
        self.in_flight += usize::from(is_active && state.is_wanted);
        self.pending += usize::from((is_active || is_queued) && !state.node.is_control_plane());
    }
}

impl<'a> Wave<'a> {
    pub(crate) fn new(fleet: &RuntimeOnFleet<'_, 'a>) -> Self {
        let (runtime, gate) = (fleet.runtime, fleet.gate);
        let mut wave = Self {
            runtime,
            gate,
            all: Group::default(),
            kinds: BTreeMap::new(),
            domain: None,
            awaits_canary: false,
        };
        wave.all.failed += runtime.lost_nodes.len();
        wave.all.doubtful += runtime.lost_nodes.len();
        let mut domains = BTreeMap::<_, Domain>::new();
        for state in &fleet.nodes {
            wave.all.count(state, gate);
            wave.kinds.entry(runtime.kind(state.node)).or_default().count(state, gate);
            let domain = domains.entry(wave.domain_of(state.node)).or_default();
            domain.nodes.count(state, gate);
            domain.is_busy |= state.is_in_flight() || state.is_withdrawn();
            domain.was_failing |= state.last_try_failed();
        }
        let open =
            domains.into_iter().filter(|(_, domain)| domain.nodes.pending > 0 || domain.is_busy);
        let first = open.min_by_key(|(name, domain)| {
            (!domain.is_busy, !domain.was_failing, domain.nodes.done == 0, *name)
        });
        wave.domain = first.map(|(name, _)| name);
        wave.awaits_canary = fleet.nodes.iter().any(|state| {
            let is_next = state.is_in_flight() || is_queued(state, gate);
            is_next
                && state.is_wanted
                && !state.node.is_control_plane()
                && wave.domain == Some(wave.domain_of(state.node))
                && wave.kinds[&runtime.kind(state.node)].tried == 0
        });
        wave
    }

    fn domain_of(&self, node: &Node<'a>) -> Option<&'a str> {
        node.label(self.runtime.rollout.topology_key.as_ref()?.as_str())
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.all.failed >= self.runtime.rollout.max_failures()
    }

    /// Whether a repair may restart a node now, budgets aside.
    pub(crate) fn admits_repair(&self) -> Result<(), Wait> {
        if self.runtime.is_paused() {
            Err(Wait::Paused)
        } else if self.all.dark >= self.runtime.rollout.max_failures() {
            Err(Wait::Silence)
        } else {
            Ok(())
        }
    }

    /// Whether a node may start now, budgets aside.
    pub(crate) fn admits(&self, state: &RuntimeOnNode<'a>) -> Result<(), Wait> {
        let node = state.node;
        let refuse_if = |holds: bool, wait| if holds { Err(wait) } else { Ok(()) };
        refuse_if(self.runtime.is_paused(), Wait::Paused)?;
        if let Some(wait) = SteeringWait::of(state, self.gate) {
            return Err(Wait::Steering(wait));
        }
        // A node that has failed, or already takes no pods, has nothing to lose by another try.
        if state.phase == Phase::FailedToInstall || state.is_withdrawn() {
            return Ok(());
        }
        refuse_if(state.is_wanted && self.is_halted(), Wait::Halted)?;
        let doubtful = if state.is_wanted { self.all.doubtful } else { self.all.dark };
        refuse_if(doubtful >= self.runtime.rollout.max_failures(), Wait::Silence)?;
        refuse_if(node.is_control_plane() && self.all.pending > 0, Wait::ControlPlane)?;
        refuse_if(self.domain.is_some_and(|open| open != self.domain_of(node)), Wait::Domain)?;
        if !state.is_wanted {
            return Ok(());
        }
        // Nodes of one kind go one at a time until one has passed its whole proof. So if a canary
        // had no room for its probe Pod, the next node is a canary too.
        match self.kinds.get(&self.runtime.kind(node)) {
            None => Ok(()),
            Some(kind) if kind.proven == 0 => refuse_if(kind.in_flight > 0, Wait::Canary),
            Some(_) if self.awaits_canary => Err(Wait::Canary),
            // Each success makes room for two, so each wave is twice the last.
            Some(_) => refuse_if(self.all.in_flight > self.all.done, Wait::Wave),
        }
    }

    /// Counts a node that has just been given a turn.
    pub(crate) fn start(&mut self, state: &RuntimeOnNode<'a>) {
        let node = state.node;
        self.domain.get_or_insert(self.domain_of(node));
        self.all.in_flight += usize::from(state.is_wanted);
        self.kinds.entry(self.runtime.kind(node)).or_default().in_flight +=
            usize::from(state.is_wanted);
    }
}
