//! A runtime's status.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use shimwright_api::{Name, NodeCounts, NodeRuntimeStatus, Phase, PhaseSummary, Revision, labels};

use super::standing::Subject;
use super::{Classes, Node, PresentClass};

/// How far a runtime has got, by what can be seen in the cluster.
#[derive(Debug, Clone)]
pub struct Progress {
    revision: Option<Revision>,
    counts: NodeCounts,
    phases: BTreeMap<Phase, PhaseSummary>,
    classes: Vec<Name>,
    verdict: Verdict,
}

#[derive(Debug, Clone)]
struct Verdict {
    kind: Kind,
    reason: &'static str,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Ready,
    Reconciling,
    Stalled,
    /// Nothing is wrong, and there is nothing to do.
    Idle,
}

impl Progress {
    pub(super) fn of(
        subject: &Subject<'_>,
        nodes: &[Node<'_>],
        classes: &Classes<'_>,
        present: &[PresentClass<'_>],
    ) -> Self {
        let mut counts = NodeCounts::default();
        let mut phases = BTreeMap::new();
        let keys: Vec<_> =
            classes.served.iter().map(|(class, _)| labels::class(&class.name)).collect();
        for node in nodes.iter().filter(|node| subject.concerns(node)) {
            let (phase, why) = subject.phase(node);
            phases.entry(phase).or_insert_with(|| PhaseSummary::new(phase)).add(node.name, why);
            counts.total += 1;
            counts.updated += i32::from(phase == Phase::Installed);
            let labelled =
                !keys.is_empty() && keys.iter().all(|key| node.label(key) == Some(labels::READY));
            counts.ready += i32::from(labelled);
        }
        let exists = |name: &Name, handler: &Name| {
            subject.own(present).any(|it| *name == it.name && *handler == it.handler)
        };
        let all_exist = (subject.spec.iter().flat_map(|it| &it.written.classes))
            .all(|class| class.names().all(|name| exists(name, class.handler())));
        Self {
            revision: subject.spec.map(|it| it.revision.clone()),
            verdict: judge(subject, counts, &phases, all_exist),
            classes: subject.own(present).filter_map(|it| it.name.parse().ok()).collect(),
            counts,
            phases,
        }
    }

    /// Reports that the API server refuses one of the runtime's RuntimeClasses.
    pub fn class_refused(&mut self, message: String) {
        self.verdict = Verdict { kind: Kind::Stalled, reason: "ClassRefused", message };
    }

    /// The status that follows `previous`. A condition's time moves only when it flips.
    pub fn status(
        &self,
        previous: Option<&NodeRuntimeStatus>,
        generation: Option<i64>,
        now: &Time,
    ) -> NodeRuntimeStatus {
        let condition = |type_: &str, holds: bool| {
            let status = if holds { "True" } else { "False" };
            let earlier = previous.into_iter().flat_map(|it| &it.conditions);
            let unchanged = earlier.into_iter().find(|it| it.type_ == type_ && it.status == status);
            Condition {
                type_: type_.to_owned(),
                status: status.to_owned(),
                reason: self.verdict.reason.to_owned(),
                message: self.verdict.message.clone(),
                observed_generation: generation,
                last_transition_time: unchanged.map_or(now, |it| &it.last_transition_time).clone(),
            }
        };
        let mut status = NodeRuntimeStatus::default();
        status.observed_generation = generation;
        status.revision = self.revision.clone();
        let proven = self.revision.clone().filter(|_| self.counts.updated > 0);
        status.proven_revision = proven.or_else(|| previous?.proven_revision.clone());
        status.runtime_classes = self.classes.clone();
        status.nodes = Some(self.counts);
        status.phases = self.phases.values().cloned().collect();
        status.conditions = vec![condition("Ready", self.verdict.kind == Kind::Ready)];
        match self.verdict.kind {
            Kind::Reconciling => status.conditions.push(condition("Reconciling", true)),
            Kind::Stalled => status.conditions.push(condition("Stalled", true)),
            Kind::Ready | Kind::Idle => {}
        }
        status
    }
}

fn judge(
    subject: &Subject<'_>,
    counts: NodeCounts,
    phases: &BTreeMap<Phase, PhaseSummary>,
    classes_exist: bool,
) -> Verdict {
    let verdict = |kind, reason, message| Verdict { kind, reason, message };
    let NodeCounts { total, updated, ready, .. } = counts;
    let count = |phase| phases.get(&phase).map_or(0, |it| it.count);
    let explained = |headline: String, of: &[Phase]| match of
        .iter()
        .find_map(|phase| phases.get(phase)?.message.as_ref())
    {
        Some(why) => format!("{headline}; {why}"),
        None => headline,
    };
    let eligible = total - count(Phase::Ineligible);

    if let Some(cause) = subject.invalid.filter(|_| !subject.leaving) {
        return verdict(Kind::Stalled, "InvalidSpec", cause.to_owned());
    }
    if let Some(conflict) = &subject.conflict.message {
        return verdict(Kind::Stalled, "Conflict", conflict.clone());
    }
    for (phase, reason, verb) in [
        (Phase::FailedToInstall, "FailedToInstall", "install"),
        (Phase::FailedToUninstall, "FailedToUninstall", "uninstall"),
    ] {
        if count(phase) > 0 {
            let headline = format!("failed to {verb} on {}", nodes(count(phase)));
            return verdict(Kind::Stalled, reason, explained(headline, &[phase]));
        }
    }
    let leaving = count(Phase::WaitingToUninstall) + count(Phase::Uninstalling);
    if subject.leaving || leaving > 0 && updated + leaving == eligible {
        let headline = format!("uninstalling from {}", nodes(leaving));
        return verdict(
            Kind::Reconciling,
            "Uninstalling",
            explained(headline, &[Phase::WaitingToUninstall]),
        );
    }
    if total == 0 {
        return verdict(Kind::Idle, "NoNodes", "nodeSelector matches no Linux node".to_owned());
    }
    if eligible == 0 {
        return verdict(
            Kind::Idle,
            "NoEligibleNodes",
            explained("no node is eligible".to_owned(), &[Phase::Ineligible]),
        );
    }
    if updated < eligible || ready < eligible || !classes_exist {
        let headline = format!("installed on {updated} of {}", nodes(eligible - leaving));
        return verdict(
            Kind::Reconciling,
            "Installing",
            explained(headline, &[Phase::WaitingToInstall]),
        );
    }
    let headline = match total - eligible {
        0 => format!("proven on {}", nodes(updated)),
        others => format!("proven on {}, and {others} ineligible", nodes(updated)),
    };
    verdict(Kind::Ready, "Proven", explained(headline, &[Phase::Ineligible]))
}

fn nodes(count: i32) -> String {
    if count == 1 { "1 node".to_owned() } else { format!("{count} nodes") }
}
