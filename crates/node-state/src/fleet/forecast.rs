//! What a rollout would do: the planner, run ahead against nodes that succeed at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{
    Assignment, Digest, Drain, Handler, Name, NodeInstallation, NodeInstallationSpec, Payload,
    Phase, Pin, Proven, Revision, RuntimeReport, State,
};
use shimwright_node_plan::eligibility::{Capabilities, LiveCapabilities};
use shimwright_node_plan::forecast::{ExpectedChange, Outlook};

use crate::fleet::input::node::Node;
use crate::fleet::input::pods::NodePods;
use crate::fleet::input::present_class::PresentClass;
use crate::fleet::input::reservations::Reservations;
use crate::fleet::input::runtime::Runtime;
use crate::fleet::plan::plan;
use crate::fleet::state::claims::conflicts;
use crate::fleet::state::jobs::JobsView;
use crate::fleet::state::selection::Selection;
use crate::fleet::steering_forecast::SteeringForecast;

/// The most waves that a forecast numbers. A wave is the nodes that get their turns together, and
/// each one costs a plan for the whole cluster.
const MAX_WAVES: usize = 50;

/// What would follow for one runtime, if no node failed.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Forecast {
    /// The nodes that would change, in their order.
    pub changes: Vec<NodeChange>,
    /// The nodes that are known to be unable to have the runtime, and why.
    pub ineligible: BTreeMap<String, String>,
    /// How many nodes have the runtime as it is asked for.
    pub unchanged: usize,
    /// The conflict, with another runtime or with someone else's RuntimeClass, that would keep the
    /// rollout from starting.
    pub conflict: Option<String>,
    /// Whether `jobs.beforeFirstNode` has yet to succeed, which the changes would wait for.
    pub awaits_job: bool,
    /// What else the changes would wait for. The waves are those that follow once it has come.
    pub steering: SteeringForecast,
}

/// What would be done on one node.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct NodeChange {
    /// The node.
    pub node: String,
    /// The node's wave, from 1. `None` if it comes after the fiftieth, or must wait for something
    /// else.
    pub wave: Option<usize>,
    /// What would happen to the runtime on the node.
    pub effect: Effect,
    /// Whether the node's container runtime would be restarted.
    pub restarts: bool,
    /// Whether the node would first go back to its own default handler or snapshotter, with an
    /// extra restart, and then wait for the pods that started under the runtime's default.
    pub gives_defaults_back: bool,
    /// Whether the pods that hold the runtime's extended resource would have to go.
    pub vacates_resource: bool,
    /// What the node has of the runtime, and is to have. Nodes with equal changes share one value.
    pub expected: Arc<ExpectedChange>,
}

/// What a change does to a runtime on a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub enum Effect {
    Install,
    Upgrade,
    Remove,
}

/// Gives one forecast for each runtime, in order. A tag that is not resolved yet counts as a new
/// image.
pub fn forecast(
    runtimes: &[Runtime],
    nodes: &[Node<'_>],
    present: &[PresentClass<'_>],
    now: Timestamp,
) -> Vec<Forecast> {
    let prompt: Vec<_> = runtimes.iter().cloned().map(without_waits).collect();
    let waves = waves(&prompt, nodes, present, now);
    let conflicts = conflicts(&prompt, nodes, present);
    let describe = |(runtime, given): (&Runtime, &Runtime)| {
        let conflict = &conflicts[&runtime.name];
        let mut forecast = Forecast {
            conflict: conflict.message.clone(),
            awaits_job: given.deleted.is_none() && JobsView::of(given, conflict).awaited.is_some(),
            ..Forecast::default()
        };
        let Some(spec) = runtime.spec() else { return forecast };
        let selection = Selection::of(&runtime.name, spec, nodes);
        let mut outlooks = KnownOutlooks::default();
        for node in nodes {
            let wave = waves.get(&runtime.name).and_then(|by_node| by_node.get(node.name)).copied();
            forecast.add(runtime, &selection, node, wave, &mut outlooks);
        }
        // Waves in which only other runtimes move are not counted.
        let numbers = Vec::from_iter(BTreeSet::from_iter(
            forecast.changes.iter().filter_map(|change| change.wave),
        ));
        for change in &mut forecast.changes {
            change.wave = change.wave.map(|wave| numbers.partition_point(|number| *number <= wave));
        }
        forecast.changes.sort_by_key(|change| change.wave.unwrap_or(usize::MAX));
        let changing =
            BTreeSet::from_iter(forecast.changes.iter().map(|change| change.node.as_str()));
        let can_have_it = |node: &Node<'_>| {
            selection.has_node(node) && !forecast.ineligible.contains_key(node.name)
        };
        forecast.steering = SteeringForecast::of(given, nodes, &changing, can_have_it, now);
        forecast
    };
    prompt.iter().zip(runtimes).map(describe).collect()
}

/// The runtime without anything that only takes time: a job, a drain, a second proof, a tag to
/// resolve, a window, an approval, or pods that hold a node.
fn without_waits(mut runtime: Runtime) -> Runtime {
    runtime.has_finalizer = true;
    runtime.jobs.wanted.before_first_node = None;
    if let Some(rollout) = runtime.rollout_mut() {
        rollout.drain = Drain::Never;
        rollout.min_ready_seconds = 0;
    }
    if let Some(target) = runtime.target()
        && let Ok(unknown) = format!("sha256:{:064}", 0).parse::<Digest>()
    {
        let tags = target.payload.unpinned();
        let pins = Vec::from_iter(tags.map(|image| Pin::new(image.clone(), unknown.clone())));
        runtime.pin_target(&pins);
    }
    runtime.skip_steering_waits();
    runtime
}

/// A node in the forecast, with copies of the parts that plans change.
struct ImaginedNode<'a> {
    node: &'a Node<'a>,
    labels: BTreeMap<String, String>,
    installation: Option<NodeInstallation>,
}

/// The round in which a runtime gets its turn on each node.
type RoundByNode = BTreeMap<String, usize>;

/// Runs the rollouts of all runtimes to their end, or for `MAX_WAVES` rounds of turns.
fn waves(
    runtimes: &[Runtime],
    nodes: &[Node<'_>],
    present: &[PresentClass<'_>],
    now: Timestamp,
) -> BTreeMap<Name, RoundByNode> {
    let copy = |node: &Node<'_>| -> BTreeMap<_, _> {
        node.labels
            .keys()
            .filter_map(|key| Some((key.to_owned(), node.label(key)?.to_owned())))
            .collect()
    };
    let mut world = BTreeMap::new();
    for node in nodes {
        let mut installation = node.installation.cloned();
        // Turns that are under way end first.
        if let Some(installation) = &mut installation {
            finish(installation, node);
            // Repairs are held as the plans would hold them, so that no such write counts as a turn.
            for assignment in &mut installation.spec.runtimes {
                assignment.hold_repairs = node.why_busy().is_some();
            }
        }
        world.insert(node.name, ImaginedNode { node, labels: copy(node), installation });
    }
    let no_pods = NodePods::current([]);
    let mut waves: BTreeMap<Name, RoundByNode> = BTreeMap::new();
    let mut round = 0;
    // A plan that only takes labels off may come before each plan that gives turns, so a wave can
    // take two plans.
    for _ in 0..MAX_WAVES * 2 {
        let views: Vec<_> = (world.values())
            .map(|ImaginedNode { node, labels, installation }| Node {
                labels,
                installation: installation.as_ref(),
                pods: Some(&no_pods),
                ..**node
            })
            .collect();
        let planned = plan(runtimes, &views, present, &Reservations::default(), now).nodes;
        round += usize::from(planned.iter().any(|writes| writes.assignments.is_some()));
        if round > MAX_WAVES {
            break;
        }
        let planned: Vec<_> = planned
            .into_iter()
            .map(|writes| (writes.name.to_owned(), writes.assignments, writes.patch))
            .collect();
        let mut has_moved = false;
        for (name, assignments, patch) in planned {
            let Some(ImaginedNode { node, labels, installation }) = world.get_mut(name.as_str())
            else {
                continue;
            };
            for (key, value) in patch.unwrap_or_default().labels {
                has_moved = true;
                match value {
                    Some(value) => labels.insert(key, value),
                    None => labels.remove(&key),
                };
            }
            let Some(assignments) = assignments else { continue };
            let mut next = installation
                .take()
                .unwrap_or_else(|| NodeInstallation::new(&name, NodeInstallationSpec::default()));
            for new in assignments.iter().filter(|new| next.spec.runtime(&new.name) != Some(new)) {
                waves.entry(new.name.clone()).or_default().entry(name.clone()).or_insert(round);
            }
            next.spec = NodeInstallationSpec::new(assignments);
            finish(&mut next, node);
            *installation = (!next.spec.runtimes.is_empty()).then_some(next);
            has_moved = true;
        }
        if !has_moved {
            break;
        }
    }
    waves
}

/// Reports the end of each turn, as an installer that succeeds at once would.
fn finish(installation: &mut NodeInstallation, node: &Node<'_>) {
    let status = installation.status.get_or_insert_default();
    if !node.takes_assignments() {
        return;
    }
    for assignment in &mut installation.spec.runtimes {
        assignment.hold = None;
        if status.runtime(&assignment.name).is_some_and(|report| {
            report.answers(assignment) && report.finished_turn.as_ref() == Some(&assignment.turn)
        }) {
            continue;
        }
        let phase = match assignment.state {
            State::Absent => Phase::Uninstalling,
            State::Present
                if why_ineligible(node, &assignment.name, &assignment.payload).is_some() =>
            {
                Phase::Ineligible
            }
            State::Present => Phase::Installed,
        };
        let mut report = RuntimeReport::new(assignment, phase);
        report.finished_turn = Some(assignment.turn.clone());
        report.proven = (phase == Phase::Installed).then(|| Proven::of(&assignment.payload));
        status.runtimes.retain(|other| other.name != assignment.name);
        status.runtimes.push(report);
    }
}

/// Why the node cannot have the payload, as far as its Node and its last report show. The rules are
/// the ones that the installer applies.
fn why_ineligible(node: &Node<'_>, name: &Name, payload: &Payload) -> Option<String> {
    if let Some(why) = node.why_unfit() {
        return Some(why);
    }
    let arch = node.arch_label().and_then(|label| label.parse().ok());
    if let Some(arch) = arch.filter(|arch| payload.artifacts_for(*arch).is_none()) {
        return Some(format!("no artifact is for {arch}"));
    }
    let report = node.report(name).filter(|report| report.phase == Phase::Ineligible);
    let missing_equipment =
        Vec::from_iter(report.and_then(|report| report.missing.as_deref()).cloned());
    let mut known = Capabilities {
        kernel: node.kernel.to_owned(),
        containerd: None,
        running: Some(LiveCapabilities { missing_equipment, ..LiveCapabilities::default() }),
    };
    if payload.replace_containerd.is_none() {
        known.containerd = node.containerd_version();
    }
    if let Err(refusal) = known.ensure_runtime_fits(payload) {
        return Some(refusal.to_string());
    }
    // Any other reason that the node has reported holds only for the revision that it tried.
    if node.assignment(name)?.revision != payload.revision() {
        return None;
    }
    report?.message.as_ref().map(ToString::to_string)
}

/// A cache of what each kind of change would take. Thousands of nodes share a few changes, and
/// working one out runs the node's planner twice.
#[derive(Default)]
struct KnownOutlooks(Vec<KnownOutlook>);

#[derive(Clone)]
struct KnownOutlook {
    change: Arc<ExpectedChange>,
    outlook: Outlook,
}

impl KnownOutlooks {
    fn of(&mut self, change: ExpectedChange) -> KnownOutlook {
        if let Some(known) = self.0.iter().find(|known| *known.change == change) {
            return known.clone();
        }
        let known = KnownOutlook { outlook: change.outlook(), change: Arc::new(change) };
        self.0.push(known.clone());
        known
    }
}

impl Forecast {
    fn add(
        &mut self,
        runtime: &Runtime,
        selection: &Selection<'_>,
        node: &Node<'_>,
        wave: Option<usize>,
        known: &mut KnownOutlooks,
    ) {
        let Some(target) = runtime.target() else { return };
        if selection.is_empty {
            self.unchanged += usize::from(selection.has_node(node));
            return;
        }
        let is_selected = |handler: &Handler| selection.has_handler(node, handler.name.as_str());
        let new = selection.has_node(node).then(|| target.payload.clone().selecting(is_selected));
        if let Some(why) =
            new.as_ref().and_then(|payload| why_ineligible(node, &runtime.name, payload))
        {
            self.ineligible.insert(node.name.to_owned(), why);
            return;
        }
        let assignment = node.assignment(&runtime.name);
        let report = assignment.and(node.report(&runtime.name));
        let installed = report.and_then(|report| report.proven.as_ref());
        let old = assignment.zip(installed).and_then(|(assignment, proven)| {
            let mut payload = installed_payload(runtime, assignment, &proven.revision)?;
            payload.defaults_withdrawn = proven.defaults_withdrawn;
            Some(payload)
        });
        let effect = match (installed, &new) {
            (None, None) => return,
            (Some(_), Some(_)) if old == new => return self.unchanged += 1,
            (None, Some(_)) => Effect::Install,
            (Some(_), Some(_)) => Effect::Upgrade,
            (Some(_), None) => Effect::Remove,
        };
        // Where something is installed and its payload is not known, the worst is assumed.
        let is_unknown = installed.is_some() && old.is_none();
        let KnownOutlook { change: expected, outlook } = known.of(ExpectedChange {
            container_runtime: node.container_runtime.to_owned(),
            name: runtime.name.clone(),
            old,
            new,
        });
        self.changes.push(NodeChange {
            node: node.name.to_owned(),
            wave,
            effect,
            restarts: is_unknown || outlook.restarts,
            gives_defaults_back: outlook.gives_defaults_back,
            vacates_resource: outlook.vacates_resource
                || is_unknown && target.payload.device_plugin.is_some(),
            expected,
        });
    }
}

/// The payload of the revision that a node has installed, if it is still known. After a failed
/// upgrade the assignment has the new payload, so the last proven revision is tried instead.
fn installed_payload(
    runtime: &Runtime,
    assignment: &Assignment,
    installed: &Revision,
) -> Option<Payload> {
    let payload = if assignment.revision == *installed {
        &*assignment.payload
    } else {
        &runtime
            .proven
            .as_ref()
            .filter(|proven| proven.hashed.revision == *installed)?
            .hashed
            .payload
    };
    Some(
        payload
            .clone()
            .selecting(|handler| assignment.unselected().all(|name| *name != handler.name)),
    )
}
