//! Counts a runtime's nodes by phase, and says what there is to say about each.

use std::collections::BTreeMap;

use shimwright_api::{Explanation, NodeCounts, Phase, PhaseSummary, Text, labels};

use crate::fleet::output::classes::{Classes, ServedClass};
use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::status::explain::{Obstacle, explain, has_failed, obstacle_on};
use crate::fleet::status::steering;

/// A node that has failed, with its own cause.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    /// The node.
    pub node: String,
    /// FailedToInstall or FailedToUninstall.
    pub phase: Phase,
    /// The spec's version, if that is what has failed to install.
    pub version: Option<Text>,
    /// Why the node has failed.
    pub cause: String,
    /// Whether the status gives this node's cause as the message of its phase.
    pub is_in_status: bool,
}

/// What a runtime's nodes add up to.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) counts: NodeCounts,
    pub(super) phases: BTreeMap<Phase, PhaseSummary>,
    pub(super) failures: Vec<Failure>,
    /// What keeps the operator from the first node that it cannot read or write.
    pub(super) obstacle: Option<Obstacle>,
    /// Nodes that have something left to do, and are not Ready.
    pub(super) unreachable: i32,
    /// The other nodes that have something left to do.
    pub(super) pending: i32,
}

impl Tally {
    pub(super) fn of(fleet: &RuntimeOnFleet<'_, '_>, classes: &Classes<'_>) -> Self {
        let ready_labels: Vec<_> = classes
            .served
            .iter()
            .map(|served| ReadyLabel { served, key: labels::class(&served.class.name) })
            .collect();
        // A phase has one message, so the nodes that a person can do something about come first.
        let mut nodes = fleet.nodes.clone();
        nodes.sort_by_key(|state| {
            (!state.is_silent(), !state.node.ready, !state.is_blocked_by_pods())
        });
        let mut tally = Self::default();
        if fleet.runtime.classes().iter().any(|class| class.default) {
            tally.counts.covered = Some(0);
        }
        for state in nodes {
            tally.describe(state);
            tally.count(state, takes_pods(state, &ready_labels));
        }
        tally
    }

    /// Names the node under its phase, and among the failures if it has failed.
    fn describe(&mut self, state: &RuntimeOnNode<'_>) {
        let RuntimeOnNode { node, phase, .. } = *state;
        let summary = self.phases.entry(phase).or_insert_with(|| PhaseSummary::new(phase));
        let why = if summary.message.is_none() { describe_node(state) } else { None };
        let is_in_status = why.is_some();
        summary.add(node.name, why);
        if has_failed(state)
            && self.failures.len() < PhaseSummary::MAX_NODES
            && let Some(cause) = explain(state)
        {
            let cause = cause.to_string();
            let spec =
                if state.is_wanted && !state.is_outdated { state.runtime.spec } else { None };
            let version = spec.and_then(|spec| spec.version.clone());
            let node = node.name.to_owned();
            self.failures.push(Failure { node, phase, version, cause, is_in_status });
        }
    }

    fn count(&mut self, state: &RuntimeOnNode<'_>, takes_pods: bool) {
        self.counts.total += 1;
        self.counts.updated += i32::from(state.phase == Phase::Installed);
        self.counts.ready += i32::from(takes_pods);
        if let Some(covered) = &mut self.counts.covered {
            *covered += i32::from(older_pods(state) == Some(0));
        }
        if let Some(Obstacle { reason, message }) = obstacle_on(state) {
            let message = format!("{}: {message}", state.node.name);
            self.obstacle.get_or_insert(Obstacle { reason, message });
            return;
        }
        match state.phase {
            Phase::Installed if takes_pods => {}
            Phase::Ineligible | Phase::FailedToInstall | Phase::FailedToUninstall => {}
            _ if !state.node.ready && !state.is_in_flight() => self.unreachable += 1,
            _ => self.pending += 1,
        }
    }
}

/// The label that a node has while it takes the pods of a class.
struct ReadyLabel<'a> {
    served: &'a ServedClass<'a>,
    key: String,
}

/// Whether the node counts as ready.
fn takes_pods(state: &RuntimeOnNode<'_>, ready_labels: &[ReadyLabel<'_>]) -> bool {
    let RuntimeOnNode { runtime, node, .. } = *state;
    let serves = |served: &ServedClass<'_>| runtime.serves(node, &served.handler);
    let mut due = ready_labels
        .iter()
        .filter(|label| !label.served.class.is_narrowed() || serves(label.served))
        .peekable();
    // A label that is only kept for running pods does not make a node ready.
    let is_labelled = due.peek().is_some()
        && due.all(|label| node.label(&label.key) == Some(labels::READY) && serves(label.served));
    match runtime.spec {
        Some(spec) if spec.classes.is_empty() => runtime.is_usable_on(node),
        Some(spec) if spec.device_plugin.is_some() => is_labelled && runtime.is_usable_on(node),
        _ => is_labelled,
    }
}

/// What there is to say about one node, apart from the waits of the whole rollout.
pub(crate) fn describe_node(state: &RuntimeOnNode<'_>) -> Option<Explanation> {
    explain(state).or_else(|| {
        steering::describe_hold(state)
            .or_else(|| describe_unoffered_resource(state))
            .or_else(|| describe_older_pods(state))
            .map(Explanation::from)
    })
}

fn describe_unoffered_resource(state: &RuntimeOnNode<'_>) -> Option<String> {
    let resource = &state.runtime.spec?.device_plugin.as_ref()?.resource;
    (state.phase == Phase::Installed && !state.node.offers(resource))
        .then(|| format!("its kubelet does not offer {resource} yet, or a device is missing, so it gets no pod that asks for that; if that lasts, check the node's devices"))
}

/// How many pods that name no class started before the default class was installed. `None` unless
/// the node is installed and has counted them.
fn older_pods(state: &RuntimeOnNode<'_>) -> Option<i32> {
    if state.phase == Phase::Installed { state.answer?.older_pods } else { None }
}

fn describe_older_pods(state: &RuntimeOnNode<'_>) -> Option<String> {
    let count = older_pods(state).filter(|count| *count > 0)?;
    Some(format!(
        "{count} of its pods started before the default class; replace them to have them run under it"
    ))
}
