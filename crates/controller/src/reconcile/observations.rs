//! What a leader knows beside its caches, as plain data.

use std::collections::BTreeMap;

use shimwright_node_state::fleet::{EvictionProgress, NodePods};

use crate::watch::holding_pods::PodsBySelector;
use crate::write::refusals::Refusals;

#[derive(Debug, Default)]
pub(crate) struct Observations {
    /// The pods of each watched node. Nothing is known of the pods of a node that is not here.
    pub(crate) pods: BTreeMap<String, NodePods>,
    /// The pods that `rollout.holdForPods` selects.
    pub(crate) holding_pods: PodsBySelector,
    /// By node, the evictions that are going on.
    pub(crate) evicting: BTreeMap<String, EvictionProgress>,
    pub(crate) refusals: Refusals,
}
