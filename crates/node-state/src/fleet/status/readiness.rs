//! The reason and the message of a runtime's Ready condition.

use std::collections::BTreeMap;

use shimwright_api::{HandlerProof, Message, NodeCounts, Phase, PhaseSummary, SchedulingMode};

use crate::fleet::schedule::rollout::RolloutSummary;
use crate::fleet::schedule::wave::Wait;
use crate::fleet::state::runtime_view::RuntimeView;
use crate::fleet::status::explain::Obstacle;
use crate::fleet::status::reason::ConditionReason;

#[derive(Debug, Clone)]
pub(crate) struct Readiness {
    pub(crate) summary: Summary,
    pub(crate) reason: ConditionReason,
    pub(crate) headline: String,
    /// The message of the phase that best explains the headline.
    pub(crate) detail: Option<Message>,
}

impl Readiness {
    pub(crate) fn stalled(reason: ConditionReason, headline: String) -> Self {
        Self { summary: Summary::Stalled, reason, headline, detail: None }
    }

    /// The message of the runtime's conditions.
    pub(crate) fn message(&self) -> String {
        match &self.detail {
            Some(detail) => format!("{}; {detail}", self.headline),
            None => self.headline.clone(),
        }
    }
}

/// Which of the conditions Ready, Reconciling and Stalled is true.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Summary {
    Ready,
    Reconciling,
    Stalled,
    /// None of them is true: the rollout is paused, waits for a window, an approval or pods, or has
    /// no node to install on.
    Idle,
}

/// What a runtime's readiness is judged from.
pub(crate) struct StatusInputs<'a> {
    pub(crate) runtime: &'a RuntimeView<'a>,
    pub(crate) counts: NodeCounts,
    pub(crate) phases: &'a BTreeMap<Phase, PhaseSummary>,
    pub(crate) rollout: RolloutSummary,
    /// Nodes that have something left to do, and are not Ready.
    pub(crate) unreachable: i32,
    /// The other nodes that have something left to do.
    pub(crate) pending: i32,
    /// Whether pods are in the way on any node.
    pub(crate) is_blocked: bool,
    /// Whether the deletion, or a wait for pods, has taken longer than `removal.timeout`.
    pub(crate) is_overdue: bool,
    pub(crate) classes_exist: bool,
    /// Whether nothing moves, and a node that went silent in its turn is the cause.
    pub(crate) is_silenced: bool,
    /// What keeps the operator from the first node that it cannot read or write.
    pub(crate) obstacle: Option<Obstacle>,
    /// The installed nodes whose proof fell short of a Pod, each with what it has proven instead.
    pub(crate) shortfalls: Vec<(&'a str, &'a HandlerProof)>,
}

impl StatusInputs<'_> {
    fn count(&self, phase: Phase) -> i32 {
        self.phases.get(&phase).map_or(0, |summary| summary.count)
    }

    /// The nodes that are to lose the runtime.
    pub(super) fn leaving(&self) -> i32 {
        self.count(Phase::WaitingToUninstall)
            + self.count(Phase::Uninstalling)
            + self.count(Phase::FailedToUninstall)
    }

    /// The nodes that are to have the runtime, and can.
    fn eligible(&self) -> i32 {
        self.counts.total - self.leaving() - self.count(Phase::Ineligible)
    }

    /// How many of the eligible nodes have the spec's revision. In an upgrade the others still
    /// serve the one before, so the text also says how many nodes take pods.
    pub(super) fn progress(&self) -> String {
        let NodeCounts { updated, ready, .. } = self.counts;
        let eligible = self.eligible();
        let replaces_proven = self.runtime.proven.is_some() && !self.runtime.is_target_proven();
        if replaces_proven || ready > updated {
            format!("updated {updated} of {}, with {ready} taking pods", nodes(eligible))
        } else {
            format!("installed on {updated} of {}", nodes(eligible))
        }
    }

    /// A readiness whose detail is the message of the first of `phases` that has one.
    fn readiness(
        &self,
        summary: Summary,
        reason: ConditionReason,
        headline: String,
        phases: &[Phase],
    ) -> Readiness {
        let detail = phases.iter().find_map(|phase| self.phases.get(phase)?.message.clone());
        Readiness { summary, reason, headline, detail }
    }

    /// Decides the Ready condition. The first rule that applies wins, so the rules go from the
    /// worst news to the best.
    pub(crate) fn judge(&self) -> Readiness {
        use Phase::{
            FailedToInstall, FailedToUninstall, Ineligible, Installing, WaitingToInstall,
            WaitingToUninstall,
        };

        let Self { runtime, counts: NodeCounts { total, updated, .. }, .. } = *self;
        if runtime.deleted.is_none()
            && let Some(cause) = runtime.invalid
        {
            let why = format!("{cause}; nodes keep what they have until the spec is corrected");
            return self.readiness(Summary::Stalled, ConditionReason::InvalidSpec, why, &[]);
        }
        if let Some(conflict) = &runtime.conflict.message {
            let why = format!("{conflict}; until then, no node gets this spec");
            return self.readiness(Summary::Stalled, ConditionReason::Conflict, why, &[]);
        }
        if let Some(kept) = &runtime.kept_unselected
            && (runtime.selects_no_node() || self.pending == 0 && self.count(FailedToInstall) == 0)
        {
            return self.readiness(Summary::Stalled, ConditionReason::NoNodes, kept.clone(), &[]);
        }
        for (phase, reason, verb) in [
            (FailedToInstall, ConditionReason::FailedToInstall, "install"),
            (FailedToUninstall, ConditionReason::FailedToUninstall, "uninstall"),
        ] {
            if self.count(phase) > 0
                && (self.rollout.is_halted || self.is_silenced || self.pending == 0)
            {
                let headline = format!(
                    "failed to {verb} on {}, with {} taking pods (see `shimwright logs {}`)",
                    nodes(self.count(phase)),
                    self.counts.ready,
                    runtime.name
                );
                return self.readiness(Summary::Stalled, reason, headline, &[phase]);
            }
        }
        if let Some(lost) = runtime.lost_nodes.first()
            && self.rollout.is_halted
            && self.count(WaitingToInstall) > 0
        {
            let why = format!(
                "{} went silent in its turn and was deleted, and this revision may be the cause; \
                 correct the spec or, if it was not, run `shimwright retry {}`",
                lost.name, runtime.name
            );
            return self.readiness(Summary::Stalled, ConditionReason::NodeSilent, why, &[]);
        }
        if self.is_silenced {
            let why = Wait::SilentBudget.describe().to_owned();
            return self.readiness(Summary::Stalled, ConditionReason::NodeSilent, why, &[]);
        }
        if let Some(obstacle) = &self.obstacle
            && self.pending == 0
        {
            return self.readiness(
                Summary::Stalled,
                obstacle.reason,
                obstacle.message.clone(),
                &[],
            );
        }
        let (leaving, eligible) = (self.leaving(), self.eligible());
        let installed = self.progress();
        if self.rollout.wait == Some(Wait::Paused) {
            return self.readiness(
                Summary::Idle,
                ConditionReason::Paused,
                format!(
                    "paused, and {installed}; to go on, run `shimwright resume {}`",
                    runtime.name
                ),
                &[],
            );
        }
        if self.is_overdue && self.is_blocked {
            let headline = "pods are in the way for longer than removal.timeout; the change waits until they end, or you delete them".to_owned();
            return self.readiness(
                Summary::Stalled,
                ConditionReason::PodsRunning,
                headline,
                &[WaitingToUninstall, WaitingToInstall],
            );
        }
        if runtime.deleted.is_some() || leaving > 0 && self.pending > 0 && updated == eligible {
            let headline = if leaving == 0 {
                "no node has it any more, and its RuntimeClasses and labels are being removed"
                    .to_owned()
            } else {
                format!("uninstalling from {}", nodes(leaving))
            };
            return self.readiness(
                Summary::Reconciling,
                ConditionReason::Uninstalling,
                headline,
                &[FailedToUninstall, WaitingToUninstall],
            );
        }
        // A pool that grows from zero is Ready with no node, because the workload that would make
        // an autoscaler add the first node may be waiting for this condition.
        let grows_from_zero =
            runtime.spec.is_some_and(|spec| spec.scheduling.mode == SchedulingMode::NodeSelector);
        if total == leaving && grows_from_zero {
            let (summary, state) = if self.classes_exist {
                (Summary::Ready, "exist")
            } else {
                (Summary::Reconciling, "are being made")
            };
            let why = format!(
                "nodeSelector matches no Linux node yet, and the classes for its pool {state}"
            );
            return self.readiness(summary, ConditionReason::NoNodes, why, &[]);
        }
        if total == leaving {
            return self.readiness(
                Summary::Idle,
                ConditionReason::NoNodes,
                "nodeSelector matches no Linux node, so its pods have nowhere to run; label a node, or correct the selector".to_owned(),
                &[],
            );
        }
        if eligible == 0 {
            return self.readiness(
                Summary::Idle,
                ConditionReason::NoEligibleNodes,
                format!(
                    "no node is eligible, so its pods have nowhere to run (see `shimwright nodes {}`)",
                    runtime.name
                ),
                &[Ineligible],
            );
        }
        if self.pending > 0 || updated == 0 || !self.classes_exist {
            let mut causes = vec![FailedToInstall, Installing, WaitingToInstall, Phase::Installed];
            if self.is_blocked {
                causes.insert(1, WaitingToUninstall);
            }
            return self.readiness(
                Summary::Reconciling,
                ConditionReason::Installing,
                installed,
                &causes,
            );
        }
        let others = [(self.count(Ineligible), "ineligible"), (self.unreachable, "not Ready")];
        let others = others
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!(", and {count} {what}"));
        let mut message = format!("proven on {}{}", nodes(updated), others.collect::<String>());
        if let Some(covered) = self.counts.covered {
            message += &format!("; {covered} covered, with no pod from before the default class");
        }
        if let Some((node, proof)) = self.shortfalls.first() {
            message +=
                &format!("; {} without a Pod, as {node}, where {proof}", self.shortfalls.len());
        }
        self.readiness(Summary::Ready, ConditionReason::Proven, message, &[Ineligible])
    }
}

fn nodes(count: i32) -> String {
    if count == 1 { "1 node".to_owned() } else { format!("{count} nodes") }
}
