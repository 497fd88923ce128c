//! Which revisions a runtime's nodes serve, and the version of each.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use shimwright_api::{MAX_VERSIONS, NodeRuntimeStatus, Revision, Text, VersionCount};

use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;

/// The revision that the node has proven last. After a failed upgrade, that is the one before.
pub(crate) fn served_revision<'p>(state: &RuntimeOnNode<'p>) -> Option<&'p Revision> {
    Some(&state.runtime.report(state.node)?.proven.as_ref()?.revision)
}

/// The spec's version, and how many nodes serve each revision.
#[derive(Debug, Clone)]
pub(crate) struct Versions {
    of_spec: Option<Text>,
    nodes: BTreeMap<Revision, i32>,
}

impl Versions {
    pub(crate) fn of(fleet: &RuntimeOnFleet<'_, '_>) -> Self {
        let mut nodes = BTreeMap::<&Revision, i32>::new();
        for revision in fleet.nodes.iter().filter_map(|state| served_revision(state)) {
            *nodes.entry(revision).or_default() += 1;
        }
        Self {
            of_spec: fleet.runtime.spec.and_then(|spec| spec.version.clone()),
            nodes: nodes.into_iter().map(|(revision, count)| (revision.clone(), count)).collect(),
        }
    }

    /// Fills in `version` and `versions` of a `status` that has its `revision`. No node knows a
    /// version, so that of an earlier revision is carried over from the `previous` status.
    pub(crate) fn add_to(
        &self,
        status: &mut NodeRuntimeStatus,
        previous: Option<&NodeRuntimeStatus>,
    ) {
        let mut versions = Vec::new();
        for (revision, nodes) in &self.nodes {
            let version = if status.revision.as_ref() == Some(revision) {
                self.of_spec.clone()
            } else {
                previous.and_then(|previous| previous.version_of(revision)).cloned()
            };
            versions.push(VersionCount { revision: revision.clone(), version, nodes: *nodes });
        }
        versions.sort_by_key(|served| Reverse(served.nodes));
        versions.truncate(MAX_VERSIONS);
        status.version.clone_from(&self.of_spec);
        status.versions = versions;
    }
}
