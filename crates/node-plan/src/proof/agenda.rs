//! Which things a proof must prove.

use std::collections::BTreeSet;

use shimwright_api::{Name, Payload};

use crate::change::Change;
use crate::record::Record;

/// What a proof covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The runtimes' own handlers.
    Classes,
    /// The node's default handler.
    DefaultHandler,
    /// The runtimes' handlers and the default one.
    Node,
}

impl Scope {
    /// The scope in which `change` is tried once more, if the default handler fails its proof with or
    /// without it. `None` if the change fails. Only a removal gets that try: a node that was broken
    /// before must still be able to get rid of a runtime.
    pub fn on_broken_node(change: &Change) -> Option<Self> {
        match change {
            Change::Remove(_) => Some(Self::Classes),
            Change::Install(..) => None,
        }
    }
}

/// All that one proof must prove.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Agenda<'a> {
    /// The runtimes whose settings, services and handlers are proven, each by its name.
    pub runtimes: Vec<(&'a Name, &'a Payload)>,
    /// The snapshotters that must serve containerd.
    pub snapshotters: BTreeSet<&'a Name>,
    /// The class that the daemon must have as its default handler.
    pub wanted_default: Option<&'a Name>,
    /// The runtime in whose name the node's default handler is probed, if it is.
    pub default_probed_by: Option<&'a Name>,
}

impl<'a> Agenda<'a> {
    /// The agenda for the runtimes that `record` has under `names`. A name that it lacks, as after a
    /// removal, has nothing of its own to prove. `has_daemon` is false on a machine that has no
    /// container runtime at all, and may still get kernel modules.
    pub fn new(record: &'a Record, names: &[&'a Name], scope: Scope, has_daemon: bool) -> Self {
        let mut agenda = Self::default();
        if scope != Scope::Classes && has_daemon {
            agenda.default_probed_by = names.first().copied();
        }
        if scope != Scope::DefaultHandler {
            for &name in names {
                if let Some(payload) = record.runtimes.get(name) {
                    agenda.add(name, payload);
                }
            }
        }
        agenda
    }

    /// Whether the daemon must be asked at all.
    pub fn needs_daemon(&self) -> bool {
        self.runtimes.iter().any(|(_, payload)| !payload.handlers.is_empty())
            || !self.snapshotters.is_empty()
            || self.default_probed_by.is_some()
    }

    fn add(&mut self, name: &'a Name, payload: &'a Payload) {
        self.runtimes.push((name, payload));
        self.snapshotters.extend(payload.snapshotters.iter().map(|snapshotter| &snapshotter.name));
        self.snapshotters.extend(payload.default_snapshotter());
        for handler in &payload.handlers {
            self.snapshotters.extend(handler.containerd.snapshotter.as_ref());
        }
        let default_class = payload.default_handler().map(|handler| &handler.name);
        self.wanted_default = self.wanted_default.or(default_class);
    }
}

/// The runtimes of `changes`, except those that wait for a person to restart the node. The daemon
/// has not loaded those yet.
pub fn provable_runtimes<'a>(record: &Record, changes: &[&'a Change]) -> Vec<&'a Name> {
    let names = changes.iter().copied().map(Change::name);
    names.filter(|name| !record.unproven.contains_key(*name)).collect()
}
