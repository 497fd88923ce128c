//! What is asked of a node.

use serde::Serialize;
use shimwright_api::{Name, Payload};

use crate::needs::concerns_daemon;
use crate::record::Record;

/// A change to one runtime.
#[derive(Debug, Clone, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a node has a handful")]
pub enum Change {
    /// Put the runtime on the node, or move it to this payload.
    Install(Name, Payload),
    /// Take the runtime off the node.
    Remove(Name),
}

/// What a change does to a runtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Action {
    /// The runtime was not on the node.
    Install,
    /// The runtime was there at another revision.
    Upgrade,
    /// The runtime was there at this revision. Anything of it that has gone missing is put back.
    Keep,
    /// The runtime is taken off.
    Remove,
    /// The runtime is to be taken off, and is not there.
    Nothing,
}

impl Change {
    /// The runtime's name.
    pub fn name(&self) -> &Name {
        let (Self::Install(name, _) | Self::Remove(name)) = self;
        name
    }

    /// What is to be installed, if anything.
    pub fn payload(&self) -> Option<&Payload> {
        match self {
            Self::Install(_, payload) => Some(payload),
            Self::Remove(_) => None,
        }
    }

    /// The runtime's payload before the change and after it, as far as it has one.
    pub(crate) fn both_sides<'a>(
        &'a self,
        record: &'a Record,
    ) -> impl Iterator<Item = &'a Payload> {
        record.runtimes.get(self.name()).into_iter().chain(self.payload())
    }

    /// What the change does on a node with this record.
    pub fn action(&self, record: &Record) -> Action {
        match (record.runtimes.get(self.name()), self.payload()) {
            (None, Some(_)) => Action::Install,
            (Some(old), Some(new)) if old == new => Action::Keep,
            (Some(_), Some(_)) => Action::Upgrade,
            (Some(_), None) => Action::Remove,
            (None, None) => Action::Nothing,
        }
    }

    /// Whether the runtime has anything in the daemon's config, before the change or after it. A
    /// service counts too, since its unit and the guard's are ordered against the daemon's.
    pub fn concerns_config(&self, record: &Record) -> bool {
        self.both_sides(record)
            .any(|payload| concerns_daemon(payload) || !payload.services.is_empty())
    }

    /// Whether the change is a withdrawal: it keeps the installed payload, and only gives the node
    /// its own default handler and snapshotter back.
    pub(crate) fn only_withdraws_defaults(&self, record: &Record) -> bool {
        let Some(new) = self.payload().filter(|new| new.defaults_withdrawn) else { return false };
        let with_defaults = Payload { defaults_withdrawn: false, ..new.clone() };
        record.runtimes.get(self.name()) == Some(&with_defaults)
    }

    /// Whether `changes` ask only for what the node has recorded already.
    pub fn are_repair(changes: &[&Self], record: &Record) -> bool {
        changes.iter().all(|change| change.action(record) == Action::Keep)
    }
}
