//! Which pods are to leave a node, and which have not left yet.

use std::collections::BTreeSet;

/// The pods to evict from a node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evictions {
    /// Whether to evict every pod but those of DaemonSets.
    pub everything: bool,
    /// The RuntimeClasses whose pods are evicted, except those of DaemonSets.
    pub drained: BTreeSet<String>,
    /// The RuntimeClasses whose handlers are to go. All their pods are evicted, DaemonSets' too.
    pub closed: BTreeSet<String>,
    /// The extended resources whose pods are evicted.
    pub resources: BTreeSet<String>,
    /// Pods to evict, as `namespace/name`. Any that is Shimwright's own is skipped.
    pub named: BTreeSet<String>,
    /// Shimwright's own pods to evict, as `namespace/name`. Any that is not Shimwright's is
    /// skipped.
    pub own: BTreeSet<String>,
}

impl Evictions {
    /// Whether a pod of this RuntimeClass must go.
    pub fn takes(&self, class: Option<&str>, is_of_daemon_set: bool) -> bool {
        let is_in = |classes: &BTreeSet<String>| class.is_some_and(|name| classes.contains(name));
        is_in(&self.closed) || !is_of_daemon_set && (self.everything || is_in(&self.drained))
    }
}

/// How far the evictions on one node have got.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EvictionProgress {
    /// The evictions that are going on.
    pub evictions: Evictions,
    /// A line for each pod that has not left yet, which says why.
    pub left: Vec<String>,
}
