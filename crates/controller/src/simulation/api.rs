//! The API server: versioned objects, and the operator's writes, each conditional on a version.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Event;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shimwright_api::{NodeInstallation, NodeRuntime};
use shimwright_runtime_class as runtime_class;

use crate::watch::cluster::WatchEvent;
use crate::write::request::{Write, node_patch};

/// The last version of an object.
pub(super) struct Stored<K> {
    object: K,
    pub(super) version: u64,
    is_deleted: bool,
    json: OnceCell<Value>,
}

impl<K: Serialize> Stored<K> {
    fn json(&self) -> &Value {
        self.json.get_or_init(|| json!(self.object))
    }

    /// The object as a watch sends it, decoded into whichever type the operator keeps.
    pub(super) fn event<Cached: DeserializeOwned>(&self) -> Event<Cached> {
        let object = Cached::deserialize(self.json()).unwrap();
        if self.is_deleted { Event::Delete(object) } else { Event::Apply(object) }
    }
}

/// The objects of one kind.
pub(super) struct Kind<K> {
    pub(super) stored: BTreeMap<String, Rc<Stored<K>>>,
    clock: u64,
}

impl<K> Default for Kind<K> {
    fn default() -> Self {
        Self { stored: BTreeMap::new(), clock: 0 }
    }
}

impl<K: Resource + Clone + PartialEq + Serialize> Kind<K> {
    pub(super) fn get(&self, name: &str) -> Option<&K> {
        self.stored.get(name).filter(|stored| !stored.is_deleted).map(|stored| &stored.object)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &K> {
        self.stored.values().filter(|stored| !stored.is_deleted).map(|stored| &stored.object)
    }

    fn store(&mut self, mut object: K, is_deleted: bool) {
        self.clock += 1;
        object.meta_mut().resource_version = Some(self.clock.to_string());
        let name = object.name_any();
        let stored = Stored { object, version: self.clock, is_deleted, json: OnceCell::new() };
        self.stored.insert(name, stored.into());
    }

    pub(super) fn create(&mut self, mut object: K, now: Timestamp) {
        let metadata = object.meta_mut();
        metadata.uid = Some(format!("{:08}", self.clock));
        metadata.creation_timestamp = Some(Time(now));
        metadata.generation = Some(1);
        self.store(object, false);
    }

    /// Edits an object. An edit that changes nothing makes no new version.
    pub(super) fn edit(&mut self, name: &str, edit: impl FnOnce(&mut K)) {
        let Some(mut object) = self.get(name).cloned() else { return };
        edit(&mut object);
        if self.get(name) != Some(&object) {
            self.store(object, false);
        }
    }

    pub(super) fn delete(&mut self, name: &str) {
        if let Some(object) = self.get(name).cloned() {
            self.store(object, true);
        }
    }

    /// Checks a write's precondition. Gives `None` unless the object is at this version, or is
    /// absent and is expected to be.
    fn expect(&self, name: &str, version: Option<&String>) -> Option<()> {
        let present = self.get(name).and_then(|object| object.meta().resource_version.as_ref());
        (present == version).then_some(())
    }

    fn expect_as(&self, planned: &impl Resource) -> Option<String> {
        let name = planned.name_any();
        self.expect(&name, planned.meta().resource_version.as_ref()).map(|()| name)
    }

    /// Creates an object, or lets `update` change the one that it was planned from.
    fn put<Cached: DeserializeOwned>(
        &mut self,
        planned: &K,
        now: Timestamp,
        update: impl FnOnce(&mut K),
    ) -> Option<Event<Cached>> {
        let name = self.expect_as(planned)?;
        match self.get(&name) {
            Some(_) => self.edit(&name, update),
            None => self.create(planned.clone(), now),
        }
        Some(self.stored[&name].event())
    }

    /// Deletes an object. The answer carries the version from before the deletion, as the real
    /// writer's does.
    fn remove<Cached: DeserializeOwned>(&mut self, planned: &K) -> Option<Event<Cached>> {
        let name = self.expect_as(planned).filter(|name| self.get(name).is_some())?;
        let last = Cached::deserialize(self.stored[&name].json()).unwrap();
        self.delete(&name);
        Some(Event::Delete(last))
    }
}

#[derive(Default)]
pub(super) struct Server {
    pub(super) runtimes: Kind<NodeRuntime>,
    pub(super) nodes: Kind<Node>,
    pub(super) installations: Kind<NodeInstallation>,
    pub(super) classes: Kind<RuntimeClass>,
    pub(super) revisions: Kind<ControllerRevision>,
    /// The ControllerRevisions that hold specs, which have a watch of their own.
    pub(super) specs: Kind<ControllerRevision>,
}

/// A write met another version than the one that it was planned from.
pub(super) struct Conflict;

impl Server {
    /// Makes a write, and gives its answer.
    pub(super) fn write(
        &mut self,
        write: &Write,
        now: Timestamp,
    ) -> Result<Option<WatchEvent>, Conflict> {
        if let Write::Event(..) = write {
            return Ok(None);
        }
        self.write_object(write, now).map(Some).ok_or(Conflict)
    }

    fn write_object(&mut self, write: &Write, now: Timestamp) -> Option<WatchEvent> {
        use runtime_class::Write::{Create, Delete, Update};

        Some(match write {
            Write::Finalizers(planned) => {
                let name = self.runtimes.expect_as(&**planned)?;
                self.runtimes.edit(&name, |runtime| {
                    runtime.metadata.finalizers.clone_from(&planned.metadata.finalizers);
                });
                let answer = self.runtimes.stored[&name].event();
                if planned.metadata.deletion_timestamp.is_some() && planned.finalizers().is_empty()
                {
                    self.runtimes.delete(&name);
                }
                WatchEvent::Runtime(answer)
            }
            Write::Status(planned) => {
                let name = self.runtimes.expect_as(&**planned)?;
                self.runtimes.edit(&name, |runtime| runtime.status.clone_from(&planned.status));
                WatchEvent::Runtime(self.runtimes.stored[&name].event())
            }
            Write::Node { node, version, patch } => {
                self.nodes.expect(node, version.as_ref())?;
                let mut patched = self.nodes.stored[node].json().clone();
                merge(&mut patched, node_patch(version.as_deref(), patch));
                self.nodes.edit(node, |node| *node = serde_json::from_value(patched).unwrap());
                WatchEvent::Node(self.nodes.stored[node].event())
            }
            Write::Installation(planned) if planned.spec.runtimes.is_empty() => {
                WatchEvent::Installation(self.installations.remove(planned)?)
            }
            Write::Installation(planned) => {
                WatchEvent::Installation(self.installations.put(planned, now, |stored| {
                    if stored.spec != planned.spec {
                        stored.spec = planned.spec.clone();
                        *stored.metadata.generation.get_or_insert(0) += 1;
                    }
                })?)
            }
            Write::Class(_, Delete(planned)) => WatchEvent::Class(self.classes.remove(planned)?),
            Write::Class(_, Create(planned) | Update(planned)) => WatchEvent::Class(
                self.classes.put(planned, now, |stored| stored.clone_from(planned))?,
            ),
            Write::Record(planned) => {
                WatchEvent::Revision(self.revisions.put(planned, now, |_| {})?)
            }
            Write::Forget(planned) => WatchEvent::Revision(self.revisions.remove(planned)?),
            Write::StoreSpec(planned) => WatchEvent::Spec(self.specs.put(planned, now, |_| {})?),
            Write::DropSpec(planned) => {
                let metadata = planned.metadata.clone();
                let planned = ControllerRevision { metadata, ..ControllerRevision::default() };
                WatchEvent::Spec(self.specs.remove(&planned)?)
            }
            other => panic!("no history asks for {}", other.describe()),
        })
    }
}

/// A JSON merge patch.
fn merge(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *target = patch };
    for (key, value) in fields {
        if !value.is_null() {
            merge(&mut target[key], value);
        } else if let Some(present) = target.as_object_mut() {
            present.remove(&key);
        }
    }
}
