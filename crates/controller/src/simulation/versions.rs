//! `spec.version` and the history of specs, which must change no node.

use kube::ResourceExt;
use serde_json::json;
use shimwright_api::{MAX_HISTORY, NodeRuntimeSpec, StoredSpec};

use super::operator::{Lease, Operator};
use super::world::World;
use crate::write::request::Write;

impl World {
    /// Gives each runtime another version and nothing else, and checks that the nodes get the same
    /// writes as they would have.
    pub(super) fn edit_versions(&mut self) {
        let before = self.writes_to_nodes();
        for (name, spec) in &mut self.specs {
            spec.version = format!("edit {}", self.moment).parse().ok();
            self.server.runtimes.edit(name, |runtime| {
                runtime.spec.version.clone_from(&spec.version);
                *runtime.metadata.generation.get_or_insert(0) += 1;
            });
        }
        self.tell(|| "each runtime has a new version".to_owned());
        assert_eq!(self.writes_to_nodes(), before, "a version has changed a node");
    }

    /// What an operator that saw the cluster as it is would write to the nodes. Nothing is sent.
    fn writes_to_nodes(&self) -> Vec<String> {
        let mut lease = Lease::default();
        let chains = Operator::elect(&mut lease, &self.server).pass(&mut lease, self.now());
        let describe = |write: Write| match write {
            Write::Installation(planned) => Some(json!(planned).to_string()),
            Write::Node { node, patch, .. } => Some(format!("{node} {patch:?}")),
            _ => None,
        };
        chains.into_iter().flatten().filter_map(describe).collect()
    }

    /// Checks, in a cluster at rest, that each runtime's history ends with its spec, and that every
    /// entry's stored spec gives that entry's revision.
    pub(super) fn check_versions(&self) {
        for runtime in self.server.runtimes.iter() {
            let name = runtime.name_any();
            let status = runtime.status.as_ref().unwrap();
            assert!(status.history.len() <= MAX_HISTORY, "{name}'s history is too long");
            if let Some(revision) = &status.revision {
                let last = status.history.last().map(|last| (&last.revision, &last.version));
                assert_eq!(last, Some((revision, &runtime.spec.version)), "{name}'s last entry");
            }
            for entry in &status.history {
                let object = self.server.specs.get(entry.stored_in.as_str());
                let object = object.unwrap_or_else(|| panic!("{} is gone", entry.stored_in));
                let data = object.data.clone().unwrap().0;
                let stored: StoredSpec = serde_json::from_value(data).unwrap();
                let spec: NodeRuntimeSpec = serde_json::from_value(stored.into_pinned()).unwrap();
                assert_eq!(
                    spec.payload().unwrap().revision(),
                    entry.revision,
                    "{}",
                    entry.stored_in
                );
            }
        }
    }
}
