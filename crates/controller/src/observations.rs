//! What a leader knows beside its caches, as plain data.

use std::collections::BTreeMap;

use shimwright_node_state::fleet::{Evictions, NodePods};

use crate::refusals::Refusals;

#[derive(Debug, Default)]
pub(crate) struct Observations {
    /// By node. Nothing is known of the pods of a node that is not here.
    pub(crate) pods: BTreeMap<String, NodePods>,
    /// By node: the evictions that are going on, with a line for each pod that is left.
    pub(crate) evicting: BTreeMap<String, (Evictions, Vec<String>)>,
    pub(crate) refusals: Refusals,
}
