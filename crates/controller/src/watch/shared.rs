//! One copy of what thousands of objects have in common.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use shimwright_api::{NodeInstallation, NodeLabels, Payload, Revision};

/// A node's labels, sorted by key.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct SharedLabels {
    sorted: Box<[Arc<Label>]>,
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct Label {
    key: Box<str>,
    value: Box<str>,
}

impl NodeLabels for SharedLabels {
    fn get(&self, key: &str) -> Option<&str> {
        let index = self.sorted.binary_search_by(|label| str::cmp(&label.key, key)).ok()?;
        Some(&self.sorted[index].value)
    }

    fn keys(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.sorted.iter().map(|label| &*label.key))
    }
}

/// The parts of a Node's status that are the same on many nodes.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct SharedStatus {
    /// The status of the Ready condition: `True`, `False` or `Unknown`.
    pub(crate) readiness: Option<String>,
    pub(crate) kernel: String,
    pub(crate) container_runtime: String,
    /// The extended resources of which the Node has any.
    pub(crate) allocatable: Vec<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Pool {
    payloads: Vec<(Revision, Arc<Payload>)>,
    labels: Interner<Label>,
    annotations: Interner<BTreeMap<String, String>>,
    statuses: Interner<SharedStatus>,
}

impl Pool {
    pub(crate) fn share_payloads(&mut self, installation: &mut NodeInstallation) {
        for assignment in &mut installation.spec.runtimes {
            let mut known = self.payloads.iter();
            match known.find(|(revision, payload)| {
                *revision == assignment.revision && *payload == assignment.payload
            }) {
                Some((_, known)) => assignment.payload = Arc::clone(known),
                None => {
                    self.payloads.retain(|(_, payload)| Arc::strong_count(payload) > 1);
                    self.payloads
                        .push((assignment.revision.clone(), Arc::clone(&assignment.payload)));
                }
            }
        }
    }

    pub(crate) fn labels(&mut self, labels: BTreeMap<String, String>) -> SharedLabels {
        let mut sorted = Vec::with_capacity(labels.len());
        for (key, value) in labels {
            sorted.push(self.labels.share(Label { key: key.into(), value: value.into() }));
        }
        SharedLabels { sorted: sorted.into() }
    }

    pub(crate) fn annotations(
        &mut self,
        annotations: BTreeMap<String, String>,
    ) -> Arc<BTreeMap<String, String>> {
        self.annotations.share(annotations)
    }

    pub(crate) fn status(&mut self, status: SharedStatus) -> Arc<SharedStatus> {
        self.statuses.share(status)
    }
}

/// One copy of each value that is in use.
#[derive(Debug, Default)]
struct Interner<T> {
    values: HashSet<Arc<T>>,
    /// How many values were in use when they were last counted.
    in_use: usize,
}

impl<T: Eq + Hash> Interner<T> {
    fn share(&mut self, value: T) -> Arc<T> {
        if let Some(known) = self.values.get(&value) {
            return Arc::clone(known);
        }
        // Unused values are dropped each time the set has doubled. Otherwise the labels of deleted
        // nodes, such as their host names, would stay for ever.
        if self.values.len() > 2 * self.in_use {
            self.values.retain(|known| Arc::strong_count(known) > 1);
            self.in_use = self.values.len();
        }
        let new = Arc::new(value);
        self.values.insert(Arc::clone(&new));
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_labels_of_nodes_that_have_gone_are_let_go() {
        let mut pool = Pool::default();
        let mut node = |name: usize| {
            pool.labels([("name".into(), name.to_string()), ("os".into(), "linux".into())].into())
        };
        let first = node(0);
        (1..999).for_each(|name| drop(node(name)));
        let last = node(999);
        assert_eq!(
            (first.get("name"), last.get("name"), last.get("other")),
            (Some("0"), Some("999"), None)
        );
        assert!(Arc::ptr_eq(&first.sorted[1], &last.sorted[1]) && pool.labels.values.len() < 20);
    }
}
