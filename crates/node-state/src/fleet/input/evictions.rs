//! Which pods are to leave a node, and which have not left yet.

use std::collections::BTreeSet;

/// The pods to evict from a node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evictions {
    /// Every pod but those of DaemonSets.
    pub everything: bool,
    /// The pods of these RuntimeClasses, but for those of DaemonSets.
    pub drained: BTreeSet<String>,
    /// Every pod of these RuntimeClasses, whose handlers are to go.
    pub closed: BTreeSet<String>,
    /// Every pod that requests one of these resources.
    pub resources: BTreeSet<String>,
    /// These pods, as `namespace/name`, unless they are Shimwright's own.
    pub named: BTreeSet<String>,
    /// These pods, as `namespace/name`, if they are Shimwright's own.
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
