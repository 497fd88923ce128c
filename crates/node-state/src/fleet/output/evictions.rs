//! Which pods must leave a node.

use shimwright_api::{Drain, PodPolicy};

use crate::fleet::input::evictions::Evictions;
use crate::fleet::state::clearance::GoingClasses;
use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::runtime_view::RuntimeView;

/// The pods to evict from a node. Gives `None` if there is nothing to evict and no drain goes on.
pub(crate) fn evictions_on(view: &NodeView<'_, '_>) -> Option<Evictions> {
    // Evicted pods would come straight back to a node that is not cordoned yet.
    let is_draining = view.is_draining() && view.node.unschedulable;
    let mut evictions = Evictions::default();
    for state in view.runtimes.iter().filter(|state| state.assignment.is_some()) {
        if is_draining && state.is_wanted {
            add_drain(&mut evictions, state.runtime);
        }
        add_withdrawn_resource(&mut evictions, state);
        if !state.runtime.is_paused() {
            add_going_classes(&mut evictions, state);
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
    // While the Node still shows the resource, the pods' successors would be sent back to it.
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
            // The drain would evict these pods, but it begins only once they have gone.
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
