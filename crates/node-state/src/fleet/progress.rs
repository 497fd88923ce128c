//! A runtime's status.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use shimwright_api::{
    Class, Message, Name, NodeCounts, NodeRuntimeStatus, Phase, PhaseSummary, Pin, Revision,
    Silenced, labels,
};

use super::standing::{Obstacle, Standing};
use super::subject::Subject;
use super::verdict::{Evidence, Kind, Verdict};
use super::wave::Wait;
use super::{Classes, Node, PresentClass};

/// The API server's words are passed on, and may quote all that it refused.
const MAX_MESSAGE_CHARS: usize = 4096;

/// How far a runtime has got, by what can be seen in the cluster.
#[derive(Debug, Clone)]
pub struct Progress {
    revision: Option<Revision>,
    proven: Option<Revision>,
    images: Vec<Pin>,
    built_images: Vec<Pin>,
    /// What to say, if nodes are stuck behind a startup taint.
    stuck: Option<String>,
    counts: NodeCounts,
    phases: BTreeMap<Phase, PhaseSummary>,
    silenced: Option<Silenced>,
    classes: Vec<Name>,
    verdict: Verdict,
    failures: Vec<Failure>,
}

/// A node that has failed, with its own cause.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    /// The node.
    pub node: String,
    /// FailedToInstall or FailedToUninstall.
    pub phase: Phase,
    /// Why.
    pub cause: String,
}

/// What holds the runtime as a whole up.
#[derive(Clone, Copy)]
pub(super) struct Queue {
    pub(super) wait: Option<Wait>,
    pub(super) is_halted: bool,
    /// Its deletion, or a wait for pods, has taken longer than `removal.timeout`.
    pub(super) is_overdue: bool,
}

impl Progress {
    pub(super) fn of(
        subject: &Subject<'_>,
        standings: &[(&Node<'_>, &Standing<'_>)],
        classes: &Classes<'_>,
        present: &[PresentClass<'_>],
        queue: Queue,
    ) -> Self {
        let (mut counts, mut phases) = (NodeCounts::default(), BTreeMap::new());
        let (mut unreachable, mut pending, mut is_blocked) = (0, 0, false);
        let keys: Vec<_> =
            classes.served.iter().map(|(class, _)| labels::class(&class.name)).collect();
        let (mut failures, mut obstacle) = (Vec::new(), None);
        let (mut has_silent_node, mut is_moving) = (false, false);
        // A phase has one message, so the nodes that a person can do something about come first.
        let mut ordered = standings.to_vec();
        ordered.sort_by_key(|(node, standing)| {
            (!standing.is_silent, !node.ready, !standing.is_blocked_by_pods())
        });
        for (node, standing) in ordered {
            let summary =
                phases.entry(standing.phase).or_insert_with(|| PhaseSummary::new(standing.phase));
            let unoffered = || {
                let resource = &subject.spec?.device_plugin.as_ref()?.resource;
                (standing.phase == Phase::Installed && !node.offers(resource)).then(|| {
                    format!("its kubelet does not offer {resource} yet, or a device is missing")
                })
            };
            let why = summary
                .message
                .is_none()
                .then(|| standing.explain(subject, node).or_else(unoffered))
                .flatten();
            summary.add(node.name, why.as_deref());
            if matches!(standing.phase, Phase::FailedToInstall | Phase::FailedToUninstall)
                && failures.len() < PhaseSummary::MAX_NODES
                && let Some(cause) = standing.explain(subject, node)
            {
                failures.push(Failure { node: node.name.to_owned(), phase: standing.phase, cause });
            }
            let own_obstacle = standing.obstacle(node);
            let is_obstructed = own_obstacle.is_some();
            if let (None, Some(Obstacle { reason, message })) = (&obstacle, own_obstacle) {
                obstacle = Some(Obstacle { reason, message: format!("{}: {message}", node.name) });
            }
            has_silent_node |= standing.is_silent;
            is_moving |= standing.holds_slot() && !standing.is_silent;
            let is_due = |(class, handler): &(&Class, Name)| {
                !class.is_narrowed() || subject.serves(node, handler)
            };
            let mut due = classes.served.iter().zip(&keys).filter(|it| is_due(it.0)).peekable();
            // A label that is kept for running pods does not make a node ready.
            let is_labelled = due.peek().is_some()
                && due.all(|((_, handler), key)| {
                    node.label(key) == Some(labels::READY) && subject.serves(node, handler)
                });
            let is_ready = match subject.spec {
                Some(spec) if spec.classes.is_empty() => subject.is_usable_on(node),
                Some(spec) if spec.device_plugin.is_some() => {
                    is_labelled && subject.is_usable_on(node)
                }
                _ => is_labelled,
            };
            counts.total += 1;
            counts.updated += i32::from(standing.phase == Phase::Installed);
            counts.ready += i32::from(is_ready);
            is_blocked |= standing.is_blocked_by_pods();
            match standing.phase {
                _ if is_obstructed => {}
                Phase::Installed if is_ready => {}
                Phase::Ineligible | Phase::FailedToInstall | Phase::FailedToUninstall => {}
                _ if !node.ready && !standing.is_in_flight() => unreachable += 1,
                _ => pending += 1,
            }
        }
        for waiting in [Phase::WaitingToInstall, Phase::WaitingToUninstall] {
            if let Some((summary, wait)) = phases.get_mut(&waiting).zip(queue.wait) {
                summary.message.get_or_insert(Message::clipped(wait.describe()));
            }
        }
        let exists = |name: &Name, handler: &Name| {
            subject.own(present).any(|it| *name == it.name && *handler == it.handler)
        };
        let mut wanted = subject.spec.iter().flat_map(|it| &it.classes);
        let classes_exist =
            wanted.all(|class| class.names().all(|name| exists(name, class.handler())));
        let shortfalls = standings
            .iter()
            .filter_map(|(node, standing)| Some((node.name, standing.shortfall()?)));
        let evidence = Evidence {
            shortfalls: shortfalls.collect(),
            subject,
            counts,
            phases: &phases,
            queue,
            unreachable,
            pending,
            is_blocked,
            classes_exist,
            is_silenced: !is_moving && (has_silent_node || queue.wait == Some(Wait::SilentBudget)),
            obstacle,
        };
        Self {
            revision: subject
                .release
                .filter(|it| super::model::is_pinned(&it.payload))
                .map(|it| it.revision.clone()),
            images: subject.pins.clone(),
            built_images: subject.builds.images.clone(),
            stuck: super::startup_taints::describe_stuck(subject, standings, queue.is_halted),
            proven: subject.proven.map(|it| it.0.revision.clone()),
            silenced: super::silenced::to_record(subject, standings),
            verdict: evidence.judge(),
            classes: subject.own(present).filter_map(|it| it.name.parse().ok()).collect(),
            counts,
            phases,
            failures,
        }
    }

    /// Reports that the API server refuses one of the runtime's RuntimeClasses.
    pub fn class_refused(&mut self, message: String) {
        self.verdict = Verdict { kind: Kind::Stalled, reason: "ClassRefused", message };
    }

    /// Reports that the API server refuses another of the writes that the runtime needs.
    pub fn write_refused(&mut self, message: String) {
        self.verdict = Verdict { kind: Kind::Stalled, reason: "WriteRefused", message };
    }

    /// The first of the nodes that have failed.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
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
                message: self.verdict.message.chars().take(MAX_MESSAGE_CHARS).collect(),
                observed_generation: generation,
                last_transition_time: unchanged.map_or(now, |it| &it.last_transition_time).clone(),
            }
        };
        let mut status = NodeRuntimeStatus::default();
        status.observed_generation = generation;
        status.revision = self.revision.clone();
        status.proven_revision = self.proven.clone();
        status.images = self.images.clone();
        status.built_images = self.built_images.clone();
        status.silenced = self.silenced.clone();
        status.runtime_classes = self.classes.clone();
        status.nodes = Some(self.counts);
        status.phases = self.phases.values().cloned().collect();
        status.conditions = vec![condition("Ready", self.verdict.kind == Kind::Ready)];
        match self.verdict.kind {
            Kind::Reconciling => status.conditions.push(condition("Reconciling", true)),
            Kind::Stalled => status.conditions.push(condition("Stalled", true)),
            Kind::Ready | Kind::Idle => {}
        }
        status.conditions.extend(self.stuck.as_ref().map(|message| Condition {
            reason: "StartupTaintStays".to_owned(),
            message: message.chars().take(MAX_MESSAGE_CHARS).collect(),
            ..condition("NodesStuck", true)
        }));
        status
    }
}
