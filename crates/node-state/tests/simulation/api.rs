//! The API server: versioned objects, and writes that are conditional on a version.

use std::collections::BTreeMap;
use std::rc::Rc;

use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::jiff::Timestamp;
use shimwright_api::NodeInstallation;
use shimwright_node_state::fleet::Runtime;

pub(crate) type Version = Option<u128>;

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) uid: u128,
    pub(crate) created: Timestamp,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) unschedulable: bool,
    pub(crate) ready: bool,
    pub(crate) boot_id: String,
}

#[derive(Clone)]
pub(crate) struct Installation {
    pub(crate) uid: u128,
    /// The uid of its Node.
    pub(crate) owner: u128,
    pub(crate) created: Timestamp,
    pub(crate) object: NodeInstallation,
}

/// The objects of one kind, on the server or in a cache.
#[derive(Clone)]
pub(crate) struct Kind<T> {
    objects: BTreeMap<String, (u128, Rc<T>)>,
    clock: u128,
}

impl<T> Default for Kind<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), clock: 0 }
    }
}

impl<T: Clone> Kind<T> {
    pub(crate) fn get(&self, name: &str) -> Option<&T> {
        self.objects.get(name).map(|it| &*it.1)
    }

    pub(crate) fn version(&self, name: &str) -> Version {
        self.objects.get(name).map(|it| it.0)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.objects.iter().map(|(name, it)| (name.as_str(), &*it.1))
    }

    pub(crate) fn next_version(&self) -> u128 {
        self.clock + 1
    }

    pub(crate) fn set(&mut self, name: &str, object: Option<T>) {
        self.clock += 1;
        match object {
            Some(object) => self.objects.insert(name.to_owned(), (self.clock, Rc::new(object))),
            None => self.objects.remove(name),
        };
    }

    pub(crate) fn edit(&mut self, name: &str, edit: impl FnOnce(&mut T)) {
        if let Some(mut object) = self.get(name).cloned() {
            edit(&mut object);
            self.set(name, Some(object));
        }
    }

    /// Brings the cached objects that `chosen` picks up to date. The events of the rest are lost.
    fn catch_up(&mut self, server: &Self, mut chosen: impl FnMut(&str) -> bool) {
        self.objects.retain(|name, _| server.objects.contains_key(name) || !chosen(name));
        for (name, object) in &server.objects {
            if self.version(name) != Some(object.0) && chosen(name) {
                self.objects.insert(name.clone(), object.clone());
            }
        }
    }

    fn put(
        &mut self,
        cache: Option<&mut Self>,
        name: &str,
        version: Version,
        object: Option<T>,
    ) -> bool {
        let holds = self.version(name) == version;
        if holds {
            self.set(name, object);
            cache.into_iter().for_each(|cache| cache.catch_up(self, |it| it == name));
        }
        holds
    }
}

#[derive(Clone, Default)]
pub(crate) struct Store {
    pub(crate) runtimes: Kind<Runtime>,
    pub(crate) nodes: Kind<Node>,
    pub(crate) installations: Kind<Installation>,
    pub(crate) classes: Kind<RuntimeClass>,
}

#[allow(clippy::large_enum_variant, reason = "only a few exist at a time")]
pub(crate) enum Object {
    Runtime(Option<Runtime>),
    Node(Node),
    Installation(Option<Installation>),
    Class(Option<RuntimeClass>),
}

pub(crate) struct Write {
    pub(crate) name: String,
    pub(crate) version: Version,
    pub(crate) object: Object,
}

impl Write {
    pub(crate) fn describe(&self) -> String {
        let content = match &self.object {
            Object::Installation(it) => {
                let orders = it.iter().flat_map(|it| &it.object.spec.runtimes);
                let brief = orders.map(|it| {
                    format!(
                        "{} {:?} {} {:?} @{}",
                        it.name,
                        it.state,
                        it.revision,
                        it.hold,
                        it.turn.0.as_second()
                    )
                });
                format!("{:?}", brief.collect::<Vec<_>>())
            }
            Object::Node(it) => format!("{:?} cordoned: {}", it.labels.keys(), it.unschedulable),
            Object::Runtime(it) => format!("runtime: {}", it.is_some()),
            Object::Class(it) => format!("class: {}", it.is_some()),
        };
        format!("{} {content}", self.name)
    }
}

impl Store {
    /// Makes a write, and says whether it held. A writer that gets the answer updates its `cache`.
    pub(crate) fn write(&mut self, write: Write, cache: Option<&mut Self>) -> bool {
        let Write { name, version, object } = write;
        match object {
            Object::Runtime(it) => {
                self.runtimes.put(cache.map(|it| &mut it.runtimes), &name, version, it)
            }
            Object::Node(it) => {
                self.nodes.put(cache.map(|it| &mut it.nodes), &name, version, Some(it))
            }
            Object::Class(it) => {
                self.classes.put(cache.map(|it| &mut it.classes), &name, version, it)
            }
            Object::Installation(mut it) => {
                it.iter_mut()
                    .filter(|_| version.is_none())
                    .for_each(|it| it.uid = self.installations.next_version());
                self.installations.put(cache.map(|it| &mut it.installations), &name, version, it)
            }
        }
    }

    pub(crate) fn catch_up(&mut self, server: &Self, mut chosen: impl FnMut() -> bool) {
        self.runtimes.catch_up(&server.runtimes, |_| chosen());
        self.nodes.catch_up(&server.nodes, |_| chosen());
        self.installations.catch_up(&server.installations, |_| chosen());
        self.classes.catch_up(&server.classes, |_| chosen());
    }
}
