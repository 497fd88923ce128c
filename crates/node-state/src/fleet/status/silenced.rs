//! Makes the runtime's status remember each node that went silent in its turn.
//!
//! A cloud replaces a dead node by itself. If the failure went with the Node, a deadly revision
//! would go on to the next node, one for each replacement.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use shimwright_api::{Silenced, SilencedNode};

use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;

/// What the status is to record: the lost nodes, and those that are silent now.
pub(crate) fn silenced_to_record(fleet: &RuntimeOnFleet<'_, '_>) -> Option<Silenced> {
    let runtime = fleet.runtime;
    let revision = &runtime.target?.revision;
    let silent = fleet.nodes.iter().filter(|state| {
        // A new node is not held against the revision. It only got what the other nodes already
        // run, and pools lose nodes every day.
        let was_joining = runtime.is_target_proven() && runtime.predates(state.node);
        state.is_silent()
            && state.turn.is_under_way
            && state.is_wanted
            && !state.is_outdated
            && !was_joining
    });
    let silent = silent.filter_map(|state| {
        Some(SilencedNode::new(state.node.name.parse().ok()?, Time(state.node.created)))
    });
    let nodes = runtime.lost_nodes.iter().cloned().chain(silent).collect();
    Silenced::new(revision.clone(), runtime.retry.cloned(), nodes)
}
