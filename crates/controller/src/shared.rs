//! One copy of what thousands of objects have in common.

use std::collections::HashSet;
use std::sync::Arc;

use shimwright_api::{NodeInstallation, NodeLabels, Payload, Revision};

/// A node's labels, sorted by key.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct SharedLabels(Box<[(Arc<str>, Arc<str>)]>);

impl NodeLabels for SharedLabels {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.binary_search_by_key(&key, |it| &it.0).ok().map(|index| &*self.0[index].1)
    }

    fn keys(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.0.iter().map(|it| &*it.0))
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
        for orders in &mut installation.spec.runtimes {
            match self.payloads.iter().find(|it| it.0 == orders.revision && it.1 == orders.payload)
            {
                Some((_, known)) => orders.payload = Arc::clone(known),
                None => {
                    self.payloads.retain(|it| Arc::strong_count(&it.1) > 1);
                    self.payloads.push((orders.revision.clone(), Arc::clone(&orders.payload)));
                }
            }
        }
    }

    pub(crate) fn labels(
        &mut self,
        labels: std::collections::BTreeMap<String, String>,
    ) -> SharedLabels {
        // Nodes come and go, and take their names with them.
        if self.texts.len() > 2 * self.in_use {
            self.texts.retain(|it| Arc::strong_count(it) > 1);
            self.in_use = self.texts.len();
        }
        SharedLabels(labels.iter().map(|(key, value)| (self.text(key), self.text(value))).collect())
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
        let (first, last) =
            (node(0), (1..1000).map(&mut node).fold(None, |_, it| Some(it)).unwrap());
        assert_eq!(
            (first.get("name"), last.get("name"), last.get("other")),
            (Some("0"), Some("999"), None)
        );
        assert!(Arc::ptr_eq(&first.0[1].1, &last.0[1].1) && pool.texts.len() < 20);
    }
}
