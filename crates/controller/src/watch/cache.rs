//! The cached objects of one kind: what its watch has shown, and the answers to our own writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::runtime::watcher::Event;
use kube::{Resource, ResourceExt};

/// What a cache needs of an object's metadata.
pub(crate) trait Metadata {
    /// The object's name.
    fn key(&self) -> Arc<str>;

    fn version_text(&self) -> Option<&str>;

    fn drop_managed_fields(&mut self);
}

impl<K: Resource> Metadata for K {
    fn key(&self) -> Arc<str> {
        self.name_any().into()
    }

    fn version_text(&self) -> Option<&str> {
        self.meta().resource_version.as_deref()
    }

    fn drop_managed_fields(&mut self) {
        self.meta_mut().managed_fields = None;
    }
}

/// An object that can say whether a change to it matters to the planner.
pub(crate) trait Cached: Metadata + PartialEq {
    fn same_for_planning(&self, other: &Self) -> bool {
        self == other
    }

    /// Drops what the operator neither reads nor must write back.
    fn trim(&mut self) {
        self.drop_managed_fields();
    }
}

#[derive(Debug)]
pub(crate) struct Cache<K> {
    /// The objects by name. They are boxed, since a B-tree's nodes are half empty.
    objects: BTreeMap<Arc<str>, Box<K>>,
    synced: bool,
}

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), synced: false }
    }
}

/// An object's resource version. Those of one kind can be ordered as numbers.
pub(crate) fn version(object: &impl Metadata) -> Option<u128> {
    object.version_text()?.parse().ok()
}

impl<K: Cached> Cache<K> {
    /// Whether a list has ended. Until then, an object that is not in the cache may still exist.
    pub(crate) fn is_synced(&self) -> bool {
        self.synced
    }

    pub(crate) fn get(&self, name: &str) -> Option<&K> {
        self.objects.get(name).map(Box::as_ref)
    }

    pub(crate) fn values(&self) -> impl ExactSizeIterator<Item = &K> + Clone {
        self.objects.values().map(Box::as_ref)
    }

    /// Takes in an event or the result of a write, and says whether to plan again.
    pub(crate) fn observe(&mut self, event: Event<K>) -> bool {
        match event {
            Event::Init => *self = Self::default(),
            Event::InitDone => self.synced = true,
            Event::Apply(object) | Event::InitApply(object) | Event::Delete(object)
                if self.has_newer(&object) =>
            {
                return false;
            }
            Event::Delete(object) => return self.objects.remove(&object.key()).is_some(),
            Event::Apply(mut object) | Event::InitApply(mut object) => {
                object.trim();
                let name = object.key();
                // The old entry goes with its key, so that an object can share its name with the new key.
                let old = self.objects.remove(&name);
                let same = old.is_some_and(|old| old.same_for_planning(&object));
                self.objects.insert(name, object.into());
                return !same;
            }
        }
        true
    }

    fn has_newer(&self, object: &K) -> bool {
        self.get(&object.key()).and_then(version) > version(object)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::node::v1::RuntimeClass;

    use super::*;

    fn class(version: u32) -> RuntimeClass {
        let mut class = RuntimeClass::default();
        class.metadata.name = Some("a".to_owned());
        class.metadata.resource_version = Some(version.to_string());
        class
    }

    #[test]
    fn a_watch_that_lags_behind_our_write_is_ignored() {
        let mut cache = Cache::default();
        assert!(cache.observe(Event::Apply(class(10))));
        assert!(!cache.observe(Event::Apply(class(8))));
        assert!(!cache.observe(Event::Delete(class(9))));
        assert_eq!(cache.get("a"), Some(&class(10)));
        assert!(cache.observe(Event::Delete(class(11))));
    }

    #[test]
    fn a_new_list_drops_what_was_deleted_unseen() {
        let mut cache = Cache::default();
        for event in [Event::InitApply(class(1)), Event::InitDone, Event::Init] {
            cache.observe(event);
        }
        assert!(!cache.is_synced() && cache.get("a").is_none());
    }
}
