//! The pods that `rollout.holdForPods` selects.

use std::collections::{BTreeMap, BTreeSet};

/// The pods that match one selector, are bound to a node, and have not ended. Only their names are
/// kept, as `namespace/name`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct HoldingPods {
    by_node: BTreeMap<String, BTreeSet<String>>,
}

impl HoldingPods {
    /// Adds a pod, and says whether it is new.
    pub fn insert(&mut self, node: &str, pod: String) -> bool {
        self.by_node.entry(node.to_owned()).or_default().insert(pod)
    }

    /// Removes a pod, and says whether it was there.
    pub fn remove(&mut self, node: &str, pod: &str) -> bool {
        let Some(pods) = self.by_node.get_mut(node) else { return false };
        let was_there = pods.remove(pod);
        if pods.is_empty() {
            self.by_node.remove(node);
        }
        was_there
    }

    /// The pods on a node, if it has any.
    pub fn on(&self, node: &str) -> Option<&BTreeSet<String>> {
        self.by_node.get(node)
    }
}
