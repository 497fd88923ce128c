//! One copy of what thousands of objects have in common.

use std::collections::HashSet;
use std::sync::Arc;

use shimwright_api::{NodeInstallation, NodeLabels, Payload, Revision};

/// A node's labels, sorted by key.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct SharedLabels {
    sorted: Box<[Label]>,
}

#[derive(Debug, Clone, PartialEq)]
struct Label {
    key: Arc<str>,
    value: Arc<str>,
}

impl NodeLabels for SharedLabels {
    fn get(&self, key: &str) -> Option<&str> {
        let index = self.sorted.binary_search_by_key(&key, |label| &label.key).ok()?;
        Some(&self.sorted[index].value)
    }

    fn keys(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.sorted.iter().map(|label| &*label.key))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Pool {
    payloads: Vec<(Revision, Arc<Payload>)>,
    texts: HashSet<Arc<str>>,
    /// How many texts were in use when they were last counted.
    in_use: usize,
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

    pub(crate) fn labels(
        &mut self,
        labels: std::collections::BTreeMap<String, String>,
    ) -> SharedLabels {
        // Unused texts are dropped each time the pool has doubled. Otherwise the label values of
        // deleted nodes, such as their names, would stay for ever.
        if self.texts.len() > 2 * self.in_use {
            self.texts.retain(|text| Arc::strong_count(text) > 1);
            self.in_use = self.texts.len();
        }
        let sorted = labels
            .iter()
            .map(|(key, value)| Label { key: self.text(key), value: self.text(value) });
        SharedLabels { sorted: sorted.collect() }
    }

    fn text(&mut self, text: &str) -> Arc<str> {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let new = Arc::<str>::from(text);
            self.texts.insert(Arc::clone(&new));
            new
        })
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
        assert!(
            Arc::ptr_eq(&first.sorted[1].value, &last.sorted[1].value) && pool.texts.len() < 20
        );
    }
}
