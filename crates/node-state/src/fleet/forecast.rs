//! What a rollout would do: the planner, run ahead against nodes that succeed at once.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{
    Assignment, Binary, Drain, Handler, Name, NodeInstallation, NodeInstallationSpec, Payload,
    Phase, Pin, Proven, Reason, Requires, RuntimeReport, State, Verify,
};

use super::selection::Selection;
use super::{Node, NodePods, PresentClass, Reservations, Runtime, claims, plan};

/// Each takes a plan for the whole cluster, so later ones are not told apart.
const MAX_WAVES: usize = 50;

/// What would follow for one runtime, if no node failed.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Forecast {
    /// The nodes that would change, in their order.
    pub changes: Vec<NodeChange>,
    /// The nodes that are known to be unable to have it, and why.
    pub ineligible: BTreeMap<String, String>,
    /// How many have it already.
    pub unchanged: usize,
    /// Another's claim that would keep it from starting.
    pub conflict: Option<String>,
}

/// What would be done on one node.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct NodeChange {
    /// The node.
    pub node: String,
    /// Its wave, from 1. `None` if it comes after the fiftieth, or must wait for something else.
    pub wave: Option<usize>,
    /// What it is.
    pub effect: Effect,
    /// Whether its container runtime would be restarted.
    pub restarts: bool,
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

/// One for each runtime. A tag that is not resolved yet counts as a new image.
pub fn forecast(
    runtimes: &[Runtime],
    nodes: &[Node<'_>],
    present: &[PresentClass<'_>],
    now: Timestamp,
) -> Vec<Forecast> {
    let runtimes: Vec<_> = runtimes.iter().cloned().map(without_waits).collect();
    let waves = waves(&runtimes, nodes, present, now);
    let conflicts = claims::conflicts(&runtimes, nodes, present);
    let describe = |(runtime, conflict): (&Runtime, claims::Conflict)| {
        let mut forecast = Forecast { conflict: conflict.message, ..Forecast::default() };
        let Ok((spec, _)) = &runtime.spec else { return forecast };
        let selection = Selection::of(&runtime.name, spec, nodes);
        for node in nodes {
            forecast.add(
                runtime,
                &selection,
                node,
                waves.get(&(runtime.name.clone(), node.name.to_owned())).copied(),
            );
        }
        // Waves in which only other runtimes move are not counted.
        let numbers = Vec::from_iter(std::collections::BTreeSet::from_iter(
            forecast.changes.iter().filter_map(|it| it.wave),
        ));
        for change in &mut forecast.changes {
            change.wave = change.wave.map(|wave| numbers.partition_point(|it| *it <= wave));
        }
        forecast.changes.sort_by_key(|it| it.wave.unwrap_or(usize::MAX));
        forecast
    };
    runtimes.iter().zip(conflicts).map(describe).collect()
}

fn without_waits(mut runtime: Runtime) -> Runtime {
    runtime.has_finalizer = true;
    if let Ok((spec, release)) = &mut runtime.spec {
        (spec.rollout.drain, spec.rollout.min_ready_seconds) = (Drain::Never, 0);
        let unknown = format!("sha256:{:064}", 0).parse().ok();
        let pins = release
            .payload
            .unpinned()
            .filter_map(|it| Some(Pin::new(it.clone(), unknown.clone()?)));
        *release = release.payload.clone().pinned(&Vec::from_iter(pins)).into();
    }
    runtime
}

/// The round in which each runtime gets its turn on each node.
fn waves(
    runtimes: &[Runtime],
    nodes: &[Node<'_>],
    present: &[PresentClass<'_>],
    now: Timestamp,
) -> BTreeMap<(Name, String), usize> {
    let copy = |node: &Node<'_>| -> BTreeMap<_, _> {
        node.labels
            .keys()
            .filter_map(|key| Some((key.to_owned(), node.label(key)?.to_owned())))
            .collect()
    };
    let mut world: BTreeMap<_, _> =
        nodes.iter().map(|it| (it.name, (it, copy(it), it.installation.cloned()))).collect();
    // What is under way ends first.
    for (node, _, installation) in world.values_mut() {
        installation.iter_mut().for_each(|it| finish(it, node));
    }
    let no_pods = NodePods::current([]);
    let (mut waves, mut round) = (BTreeMap::new(), 0);
    // A round that only takes labels off may come before each that gives turns.
    for _ in 0..MAX_WAVES * 2 {
        let views: Vec<_> = (world.values())
            .map(|(node, labels, installation)| Node {
                labels,
                installation: installation.as_ref(),
                pods: Some(&no_pods),
                ..**node
            })
            .collect();
        let planned = plan(runtimes, &views, present, &Reservations::default(), now).nodes;
        let writes: Vec<_> =
            planned.into_iter().map(|it| (it.name.to_owned(), it.orders, it.marks)).collect();
        round += usize::from(writes.iter().any(|it| it.1.is_some()));
        let mut has_moved = false;
        for (name, orders, marks) in writes.into_iter().filter(|_| round <= MAX_WAVES) {
            let Some((node, labels, installation)) = world.get_mut(name.as_str()) else { continue };
            for (key, value) in marks.into_iter().flat_map(|it| it.labels) {
                has_moved = true;
                drop(match value {
                    Some(value) => labels.insert(key, value),
                    None => labels.remove(&key),
                });
            }
            let Some(orders) = orders else { continue };
            let mut next = installation
                .take()
                .unwrap_or_else(|| NodeInstallation::new(&name, NodeInstallationSpec::default()));
            for new in orders.iter().filter(|it| next.spec.runtime(&it.name) != Some(it)) {
                waves.entry((new.name.clone(), name.clone())).or_insert(round);
            }
            next.spec = NodeInstallationSpec::new(orders);
            finish(&mut next, node);
            (*installation, has_moved) =
                (Some(next).filter(|it| !it.spec.runtimes.is_empty()), true);
        }
        if !has_moved {
            break;
        }
    }
    waves
}

/// Reports the end of each turn.
fn finish(installation: &mut NodeInstallation, node: &Node<'_>) {
    let status = installation.status.get_or_insert_default();
    for orders in installation.spec.runtimes.iter_mut().filter(|_| node.takes_orders()) {
        orders.hold = None;
        if status
            .runtime(&orders.name)
            .is_some_and(|it| it.answers(orders) && it.finished_turn.as_ref() == Some(&orders.turn))
        {
            continue;
        }
        let phase = match orders.state {
            State::Absent => Phase::Uninstalling,
            State::Present if lack(node, &orders.name, &orders.payload).is_some() => {
                Phase::Ineligible
            }
            State::Present => Phase::Installed,
        };
        let mut report = RuntimeReport::new(orders, phase);
        report.finished_turn = Some(orders.turn.clone());
        report.proven = (phase == Phase::Installed).then(|| Proven::of(&orders.payload));
        status.runtimes.retain(|it| it.name != orders.name);
        status.runtimes.push(report);
    }
}

fn orders_of<'a>(
    node: &Node<'a>,
    name: &Name,
) -> Option<(&'a Assignment, Option<&'a RuntimeReport>)> {
    Some((node.installation?.spec.runtime(name)?, node.status().and_then(|it| it.runtime(name))))
}

/// What its Node, or its last report, shows that it lacks.
fn lack(node: &Node<'_>, name: &Name, payload: &Payload) -> Option<String> {
    if let Some(why) = node.why_unfit() {
        return Some(why);
    }
    let Requires { containerd, kernel, devices, .. } = &payload.requires;
    let version = node.container_runtime.strip_prefix("containerd://").and_then(|it| {
        let numbers = it.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok());
        Vec::from_iter(numbers.take(3)).try_into().ok()
    });
    let arch = node.label("kubernetes.io/arch").and_then(|it| it.parse().ok());
    if let Some(arch) = arch.filter(|it| payload.artifacts_for(*it).is_none()) {
        return Some(format!("no artifact is for {arch}"));
    }
    if payload.replace_containerd.is_none()
        && version.is_some_and(|it| !payload.requires.admits_containerd(it))
    {
        return Some(format!(
            "{} is not {}",
            node.container_runtime.replace("://", " "),
            containerd.as_ref()?
        ));
    }
    if !payload.requires.admits_kernel(node.kernel) {
        return Some(format!("the kernel {} does not match {}", node.kernel, kernel.as_ref()?));
    }
    if !payload.kernel_modules.is_empty() && payload.modules_for(node.kernel).is_none() {
        return Some(format!("no mapping of kernelModules matches the kernel {}", node.kernel));
    }
    let (orders, report) = orders_of(node, name)?;
    let report = report.filter(|it| it.phase == Phase::Ineligible)?;
    let message = report.message.as_ref()?.to_string();
    let lacks_device = report.reason == Some(Reason::RequirementUnmet)
        && devices.iter().any(|it| message.ends_with(it.as_str()));
    (lacks_device || orders.revision == payload.revision()).then_some(message)
}

impl Forecast {
    fn add(
        &mut self,
        runtime: &Runtime,
        selection: &Selection<'_>,
        node: &Node<'_>,
        wave: Option<usize>,
    ) {
        let Ok((_, release)) = &runtime.spec else { return };
        if selection.is_empty {
            self.unchanged += usize::from(selection.has_node(node));
            return;
        }
        let is_selected = |handler: &Handler| selection.has_handler(node, handler.name.as_str());
        let new = selection.has_node(node).then(|| release.payload.clone().selecting(is_selected));
        if let Some(why) = new.as_ref().and_then(|it| lack(node, &runtime.name, it)) {
            self.ineligible.insert(node.name.to_owned(), why);
            return;
        }
        let known = orders_of(node, &runtime.name);
        let installed = known.and_then(|it| it.1?.proven.as_ref()).map(|it| &it.revision);
        // After a failed upgrade, its orders no longer say what it has.
        let candidates = [
            known.map(|it| (&it.0.revision, &*it.0.payload)),
            runtime.proven.as_ref().map(|it| (&it.0.revision, &it.0.payload)),
        ];
        let old = candidates.into_iter().flatten().find(|it| Some(it.0) == installed).map(|it| {
            it.1.clone().selecting(|handler| {
                known.is_some_and(|it| it.0.unselected().all(|it| *it != handler.name))
            })
        });
        let effect = match (installed, &new) {
            (None, None) => return,
            (Some(_), Some(_)) if old == new => return self.unchanged += 1,
            (None, Some(_)) => Effect::Install,
            (Some(_), Some(_)) => Effect::Upgrade,
            (Some(_), None) => Effect::Remove,
        };
        let swaps_daemon =
            [&old, &new].into_iter().flatten().any(|it| it.replace_containerd.is_some());
        let restarts = swaps_daemon
            || installed.is_some() && old.is_none()
            || in_config(old.as_ref()) != in_config(new.as_ref());
        self.changes.push(NodeChange { node: node.name.to_owned(), wave, effect, restarts });
    }
}

/// All of a payload that the container runtime's config holds.
fn in_config(payload: Option<&Payload>) -> impl PartialEq {
    let handlers = payload
        .iter()
        .flat_map(|it| &it.handlers)
        .filter(|it| !matches!(it.binary, Binary::Existing(_)));
    let entry = |handler: &Handler| {
        let mut entry = handler.clone();
        (entry.requires, entry.verify, entry.crio.verify, entry.adopt) =
            (Requires::default(), Verify::default(), None, false);
        let is_debugging = payload.is_some_and(|it| it.debug)
            && serde_json::json!(entry).to_string().contains("$(debug)");
        (entry, is_debugging)
    };
    let plugins = payload
        .iter()
        .flat_map(|it| &it.snapshotters)
        .map(|it| (&it.name, &it.socket, &it.data_directory));
    (
        Vec::from_iter(handlers.map(entry)),
        Vec::from_iter(plugins),
        payload.and_then(|it| it.runtime_log_level),
    )
}
