//! In which order one runtime's nodes go: canaries first, then twice as many, the control plane last.

use std::collections::BTreeMap;

use shimwright_api::{Phase, Reason};

use super::Node;
use super::standing::Standing;
use super::subject::{Kind, Subject};

/// Why a node that needs a turn gets none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Paused,
    Halted,
    Domain,
    Canary,
    Window,
    ControlPlane,
    Budget,
    OtherBudget,
    Silence,
    SilentBudget,
}

impl Wait {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Paused => "the rollout is paused",
            Self::Halted => "the rollout has stopped at maxFailures",
            Self::Domain => "another topology domain goes first",
            Self::Canary => "a canary goes first",
            Self::Window => "the nodes that are changing must succeed first",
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

/// The nodes of one kind, or of one domain.
#[derive(Default)]
struct Group {
    done: usize,
    /// Done, with every Pod of its proof.
    proven: usize,
    failed: usize,
    /// Not Ready in a turn for what is asked now. Some of these have failed, too.
    dark: usize,
    /// Dark or failed.
    doubtful: usize,
    /// Done, failed or ineligible.
    tried: usize,
    in_flight: usize,
    /// Workers that are in flight, or could take a turn.
    pending: usize,
}

pub(super) struct Wave<'a> {
    subject: &'a Subject<'a>,
    all: Group,
    kinds: BTreeMap<Kind<'a>, Group>,
    /// The topology domain whose nodes may start, once one is.
    domain: Option<Option<&'a str>>,
    /// Whether a kind that has nodes to change in that domain has not been tried.
    awaits_canary: bool,
}

impl Group {
    fn count(&mut self, node: &Node<'_>, standing: &Standing<'_>) {
        let is_active = standing.is_in_flight() && !standing.is_outdated
            || standing.is_withdrawn()
            || standing.awaits_build();
        let is_queued = standing.is_queued();
        let is_settled =
            matches!(standing.phase, Phase::Installed | Phase::FailedToInstall | Phase::Ineligible);
        self.done += usize::from(standing.phase == Phase::Installed);
        self.proven +=
            usize::from(standing.phase == Phase::Installed && standing.shortfall().is_none());
        // A node that an earlier spec silenced keeps its slot, but must not stop the fix.
        let is_failed = standing.phase == Phase::FailedToInstall && !standing.is_outdated;
        let is_dark = standing.is_dark && !standing.is_outdated;
        self.failed += usize::from(is_failed);
        self.dark += usize::from(is_dark);
        self.doubtful += usize::from(is_failed || is_dark);
        self.tried += usize::from(is_settled);
        self.in_flight += usize::from(is_active && standing.is_wanted);
        self.pending += usize::from((is_active || is_queued) && !node.is_control_plane());
    }
}

impl<'a> Wave<'a> {
    pub(super) fn new(subject: &'a Subject<'a>, standings: &[(&Node<'a>, &Standing<'_>)]) -> Self {
        let mut wave = Self {
            subject,
            all: Group::default(),
            kinds: BTreeMap::new(),
            domain: None,
            awaits_canary: false,
        };
        wave.all.failed += subject.lost_nodes.len();
        wave.all.doubtful += subject.lost_nodes.len();
        let mut domains = BTreeMap::<_, (Group, bool, bool)>::new();
        for (node, standing) in standings {
            wave.all.count(node, standing);
            wave.kinds.entry(subject.kind(node)).or_default().count(node, standing);
            let (group, is_busy, was_failing) = domains.entry(wave.domain_of(node)).or_default();
            group.count(node, standing);
            *is_busy |= standing.is_in_flight() || standing.is_withdrawn();
            *was_failing |= has_failed(standing);
        }
        let open = domains.into_iter().filter(|(_, it)| it.0.pending > 0 || it.1);
        let first = open.min_by_key(|(name, (group, is_busy, was_failing))| {
            (!is_busy, !was_failing, group.done == 0, *name)
        });
        wave.domain = first.map(|(name, _)| name);
        wave.awaits_canary = standings.iter().any(|(node, standing)| {
            let is_next = standing.is_in_flight() || standing.is_queued();
            is_next
                && standing.is_wanted
                && !node.is_control_plane()
                && wave.domain == Some(wave.domain_of(node))
                && wave.kinds[&subject.kind(node)].tried == 0
        });
        wave
    }

    fn domain_of(&self, node: &Node<'a>) -> Option<&'a str> {
        node.label(self.subject.rollout.topology_key.as_ref()?.as_str())
    }

    pub(super) fn is_halted(&self) -> bool {
        self.all.failed >= self.subject.rollout.max_failures()
    }

    /// Whether a repair may restart a node now, budgets aside.
    pub(super) fn admits_repair(&self) -> Result<(), Wait> {
        if self.subject.is_paused() {
            Err(Wait::Paused)
        } else if self.all.dark >= self.subject.rollout.max_failures() {
            Err(Wait::Silence)
        } else {
            Ok(())
        }
    }

    /// Whether a node may start now, budgets aside.
    pub(super) fn admits(&self, node: &Node<'a>, standing: &Standing<'_>) -> Result<(), Wait> {
        let refuse_if = |holds: bool, wait| if holds { Err(wait) } else { Ok(()) };
        refuse_if(self.subject.is_paused(), Wait::Paused)?;
        // These have nothing to lose by another try.
        if standing.phase == Phase::FailedToInstall || standing.is_withdrawn() {
            return Ok(());
        }
        refuse_if(standing.is_wanted && self.is_halted(), Wait::Halted)?;
        let doubtful = if standing.is_wanted { self.all.doubtful } else { self.all.dark };
        refuse_if(doubtful >= self.subject.rollout.max_failures(), Wait::Silence)?;
        refuse_if(node.is_control_plane() && self.all.pending > 0, Wait::ControlPlane)?;
        refuse_if(self.domain.is_some_and(|it| it != self.domain_of(node)), Wait::Domain)?;
        if !standing.is_wanted {
            return Ok(());
        }
        // A node that had no room for its Pod has shown too little, so the next is a canary too.
        match self.kinds.get(&self.subject.kind(node)).filter(|kind| kind.proven > 0) {
            None => refuse_if(
                self.kinds.get(&self.subject.kind(node)).is_some_and(|it| it.in_flight > 0),
                Wait::Canary,
            ),
            Some(_) if self.awaits_canary => Err(Wait::Canary),
            // Each success makes room for two, so each wave is twice the last.
            Some(_) => refuse_if(self.all.in_flight > self.all.done, Wait::Window),
        }
    }

    pub(super) fn start(&mut self, node: &Node<'a>, standing: &Standing<'_>) {
        self.domain.get_or_insert(self.domain_of(node));
        self.all.in_flight += usize::from(standing.is_wanted);
        self.kinds.entry(self.subject.kind(node)).or_default().in_flight +=
            usize::from(standing.is_wanted);
    }
}

/// Whether the last try failed or met pods, whatever is asked now. A fix is tried there first.
pub(super) fn has_failed(standing: &Standing<'_>) -> bool {
    standing.answer.is_some_and(|it| it.phase == Phase::FailedToInstall)
        || standing.is_wanted && standing.has_reason(Reason::PodsRunning)
}
