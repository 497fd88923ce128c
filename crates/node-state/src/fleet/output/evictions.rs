//! Which pods must leave a node.

use shimwright_api::{Drain, PodPolicy};

use crate::fleet::input::evictions::Evictions;
use crate::fleet::schedule::dispatch::Dispatcher;
use crate::fleet::state::clearance::GoingClasses;
use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::restraint;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::runtime_view::RuntimeView;
use crate::fleet::state::slot::Slot;

/// How the name of an installer's pod starts, after the namespace.
const INSTALLER_POD: &str = "/shimwright-installer-";

/// The pods to evict from a node. Gives `None` if there is nothing to evict and no drain goes on.
pub(crate) fn evictions_on(
    view: &NodeView<'_, '_>,
    dispatcher: &mut Dispatcher<'_>,
) -> Option<Evictions> {
    let may_go_on = |state: &RuntimeOnNode<'_>| restraint::on_assignment(state).is_none();
    // Evicted pods would come straight back to a node that is not cordoned yet.
    let is_draining = view.node.unschedulable
        && view.any(|state| state.turn.slot == Slot::Draining && may_go_on(state));
    let mut evictions = Evictions::default();
    for state in view.runtimes.iter().filter(|state| state.assignment.is_some()) {
        if is_draining && state.is_wanted {
            add_drain(&mut evictions, state.runtime);
        }
        if !may_go_on(state) {
            continue;
        }
        add_withdrawn_resource(&mut evictions, state);
        if !state.runtime.is_paused() {
            add_going_classes(&mut evictions, state);
            add_pods_of_former_default(&mut evictions, state, dispatcher);
        }
    }
    (is_draining || evictions != Evictions::default()).then_some(evictions)
}

fn add_drain(evictions: &mut Evictions, runtime: &RuntimeView<'_>) {
    match runtime.rollout.drain {
        Drain::Node => evictions.everything = true,
        Drain::RuntimePods => {
            evictions.drained.extend(runtime.own_classes.iter().map(|class| class.name.clone()));
        }
        _ => {}
    }
}

/// Evicts the pods that hold a resource which the installer has stopped offering.
fn add_withdrawn_resource(evictions: &mut Evictions, state: &RuntimeOnNode<'_>) {
    let may_evict = if state.is_wanted {
        !state.runtime.rollout.paused
    } else {
        state.runtime.removal.pods == PodPolicy::Evict
    };
    // Evictions wait until the Node no longer offers the resource, or the scheduler would send the
    // pods' replacements back to it.
    if may_evict
        && state.reports_pods()
        && let Some(resource) = state.answer.and_then(|answer| answer.withdrawn.as_ref())
        && !state.node.offers(resource)
    {
        evictions.resources.insert(resource.to_string());
    }
}

/// Evicts the pods of the classes that the node is about to lose.
fn add_going_classes(evictions: &mut Evictions, state: &RuntimeOnNode<'_>) {
    let RuntimeOnNode { runtime, node, .. } = *state;
    let may_evict_all = runtime.removal.pods == PodPolicy::Evict;
    if state.is_clearing() && state.is_blocked_by_pods() {
        let going = GoingClasses::on(runtime, node);
        if may_evict_all {
            evictions.closed.extend(going.names().map(str::to_owned));
        } else if state.is_wanted && runtime.rollout.drain != Drain::Never {
            // The drain would evict these pods, but it cannot begin until they have gone. So they
            // are evicted ahead of it.
            evictions.drained.extend(going.names().map(str::to_owned));
        }
    }
    if state.reports_pods() && may_evict_all {
        let is_served = |handler: &str| {
            runtime.served(node).is_some_and(|mut served| served.any(|name| *name == handler))
        };
        let unserved = runtime.own_classes.iter().filter(|class| !is_served(&class.handler));
        evictions.closed.extend(unserved.map(|class| class.name.clone()));
    }
}

/// Evicts the pods that started under a default that the node has given back: Shimwright's own in any
/// case, and the others if `removal.pods` says so.
fn add_pods_of_former_default(
    evictions: &mut Evictions,
    state: &RuntimeOnNode<'_>,
    dispatcher: &mut Dispatcher<'_>,
) {
    if !state.reports_pods() {
        return;
    }
    let RuntimeOnNode { runtime, node, .. } = *state;
    let listed = state.answer.and_then(|answer| answer.pods_to_replace.as_deref());
    let pods = listed.unwrap_or_default().iter().map(|pod| pod.as_str());
    let may_evict_all = runtime.removal.pods == PodPolicy::Evict;
    // An embedded operator's pods may have any name, so each pod of the namespace is listed, and the
    // evictor picks ours by their labels. Listing no others spares it a watch on most nodes.
    let is_in_our_namespace = |pod: &str| {
        pod.split_once('/').is_some_and(|(namespace, _)| namespace == node.operator_namespace)
    };
    // The operator is not evicted from a cordoned node: it might have nowhere to go, and then
    // nobody could uncordon the node. Our own taint is no such risk, since the operator tolerates
    // it.
    let may_be_own =
        |pod: &&str| pod.contains(INSTALLER_POD) || !node.unschedulable && is_in_our_namespace(pod);
    evictions.own.extend(pods.clone().filter(may_be_own).map(str::to_owned));
    // Other pods wait until the installer has been replaced. Its list goes stale meanwhile, and a
    // name in it may pass to a new pod.
    if may_evict_all
        && pods.clone().next().is_some()
        && dispatcher.admit_evictions(&runtime.name)
        && !pods.clone().any(|pod| pod.contains(INSTALLER_POD))
    {
        evictions.named.extend(pods.map(str::to_owned));
    }
}
