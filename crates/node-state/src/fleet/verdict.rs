//! A runtime's state in one sentence.

use std::collections::BTreeMap;

use shimwright_api::{HandlerProof, NodeCounts, Phase, PhaseSummary, SchedulingMode};

use super::progress::Queue;
use super::standing::Obstacle;
use super::subject::Subject;
use super::wave::Wait;

#[derive(Debug, Clone)]
pub(super) struct Verdict {
    pub(super) kind: Kind,
    pub(super) reason: &'static str,
    pub(super) message: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Ready,
    Reconciling,
    Stalled,
    /// Nothing is wrong, and there is nothing to do.
    Idle,
}

pub(super) struct Evidence<'a> {
    pub(super) subject: &'a Subject<'a>,
    pub(super) counts: NodeCounts,
    pub(super) phases: &'a BTreeMap<Phase, PhaseSummary>,
    pub(super) queue: Queue,
    /// Nodes that have something left to do, and are not Ready.
    pub(super) unreachable: i32,
    /// The other nodes that have something left to do.
    pub(super) pending: i32,
    pub(super) is_blocked: bool,
    pub(super) classes_exist: bool,
    /// Nothing moves, and a node that went silent in its turn is the cause.
    pub(super) is_silenced: bool,
    /// What keeps the operator from the first node that it cannot read or write.
    pub(super) obstacle: Option<Obstacle>,
    /// The nodes that have the revision and ran no Pod, each with what it has proven instead.
    pub(super) shortfalls: Vec<(&'a str, &'a HandlerProof)>,
}

impl Evidence<'_> {
    fn count(&self, phase: Phase) -> i32 {
        self.phases.get(&phase).map_or(0, |it| it.count)
    }

    /// The headline, and the reason of the first of `phases` that has one.
    fn verdict(
        &self,
        kind: Kind,
        reason: &'static str,
        headline: String,
        phases: &[Phase],
    ) -> Verdict {
        let message = match phases.iter().find_map(|it| self.phases.get(it)?.message.as_ref()) {
            Some(why) => format!("{headline}; {why}"),
            None => headline,
        };
        Verdict { kind, reason, message }
    }

    pub(super) fn judge(&self) -> Verdict {
        use Phase::{
            FailedToInstall, FailedToUninstall, Ineligible, Installing, Uninstalling,
            WaitingToInstall, WaitingToUninstall,
        };

        let Self { subject, counts: NodeCounts { total, updated, .. }, .. } = *self;
        if let Some(cause) = subject.invalid.filter(|_| subject.leaving.is_none()) {
            return self.verdict(Kind::Stalled, "InvalidSpec", cause.to_owned(), &[]);
        }
        if let Some(conflict) = &subject.conflict.message {
            return self.verdict(Kind::Stalled, "Conflict", conflict.clone(), &[]);
        }
        if let Some(kept) = &subject.kept_unselected
            && (subject.selects_no_node() || self.pending == 0 && self.count(FailedToInstall) == 0)
        {
            return self.verdict(Kind::Stalled, "NoNodes", kept.clone(), &[]);
        }
        for (phase, reason, verb) in [
            (FailedToInstall, "FailedToInstall", "install"),
            (FailedToUninstall, "FailedToUninstall", "uninstall"),
        ] {
            if self.count(phase) > 0
                && (self.queue.is_halted || self.is_silenced || self.pending == 0)
            {
                let headline = format!("failed to {verb} on {}", nodes(self.count(phase)));
                return self.verdict(Kind::Stalled, reason, headline, &[phase]);
            }
        }
        if let Some(lost) = subject.lost_nodes.first()
            && self.queue.is_halted
            && self.count(WaitingToInstall) > 0
        {
            let why = format!(
                "{} went silent in its turn and was deleted, and this revision may be the cause; \
                 correct the spec or, if it was not, run `shimwright retry {}`",
                lost.name, subject.name
            );
            return self.verdict(Kind::Stalled, "NodeSilent", why, &[]);
        }
        if self.is_silenced {
            let why = Wait::SilentBudget.describe().to_owned();
            return self.verdict(Kind::Stalled, "NodeSilent", why, &[]);
        }
        if let Some(obstacle) = &self.obstacle
            && self.pending == 0
        {
            return self.verdict(Kind::Stalled, obstacle.reason, obstacle.message.clone(), &[]);
        }
        let leaving = self.count(WaitingToUninstall)
            + self.count(Uninstalling)
            + self.count(FailedToUninstall);
        let eligible = total - leaving - self.count(Ineligible);
        let installed = format!("installed on {updated} of {}", nodes(eligible));
        if self.queue.wait == Some(Wait::Paused) {
            return self.verdict(Kind::Idle, "Paused", format!("paused, and {installed}"), &[]);
        }
        if self.queue.is_overdue && self.is_blocked {
            let headline = "pods are in the way for longer than removal.timeout".to_owned();
            return self.verdict(
                Kind::Stalled,
                "PodsRunning",
                headline,
                &[WaitingToUninstall, WaitingToInstall],
            );
        }
        if subject.leaving.is_some() || leaving > 0 && self.pending > 0 && updated == eligible {
            let headline = format!("uninstalling from {}", nodes(leaving));
            return self.verdict(
                Kind::Reconciling,
                "Uninstalling",
                headline,
                &[FailedToUninstall, WaitingToUninstall],
            );
        }
        // The workload that would make the first node may be waiting for this very condition.
        let grows_from_zero =
            subject.spec.is_some_and(|spec| spec.scheduling.mode == SchedulingMode::NodeSelector);
        if total == leaving && grows_from_zero {
            let (kind, state) = if self.classes_exist {
                (Kind::Ready, "exist")
            } else {
                (Kind::Reconciling, "are being made")
            };
            let why = format!(
                "nodeSelector matches no Linux node yet, and the classes for its pool {state}"
            );
            return self.verdict(kind, "NoNodes", why, &[]);
        }
        if total == leaving {
            return self.verdict(
                Kind::Idle,
                "NoNodes",
                "nodeSelector matches no Linux node".to_owned(),
                &[],
            );
        }
        if eligible == 0 {
            return self.verdict(
                Kind::Idle,
                "NoEligibleNodes",
                "no node is eligible".to_owned(),
                &[Ineligible],
            );
        }
        if self.pending > 0 || updated == 0 || !self.classes_exist {
            let mut causes = vec![FailedToInstall, Installing, WaitingToInstall, Phase::Installed];
            if self.is_blocked {
                causes.insert(1, WaitingToUninstall);
            }
            return self.verdict(Kind::Reconciling, "Installing", installed, &causes);
        }
        let others = [(self.count(Ineligible), "ineligible"), (self.unreachable, "not Ready")];
        let others = others
            .into_iter()
            .filter(|it| it.0 > 0)
            .map(|(count, what)| format!(", and {count} {what}"));
        let mut message = format!("proven on {}{}", nodes(updated), others.collect::<String>());
        if let Some((node, proof)) = self.shortfalls.first() {
            message +=
                &format!("; {} without a Pod, as {node}, where {proof}", self.shortfalls.len());
        }
        self.verdict(Kind::Ready, "Proven", message, &[Ineligible])
    }
}

fn nodes(count: i32) -> String {
    if count == 1 { "1 node".to_owned() } else { format!("{count} nodes") }
}
