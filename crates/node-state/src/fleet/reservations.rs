//! Keeps the rules when a write is late, or its leader is deposed.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::standing::after;

/// Twice the time after which the API server gives up on a request.
const LIFETIME: Duration = Duration::from_secs(120);
/// Of each kind. They must fit in an annotation.
const CAPACITY: usize = 256;

/// The writes that may be on their way to the API server, and that a plan must allow for.
///
/// A leader stores them with its lease before it sends them, which fails once it is deposed. So its
/// successor knows of each: it is in the lists that the successor starts from, or it is here.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservations {
    writes: BTreeMap<Reserved, BTreeMap<String, Reservation>>,
    /// The nodes whose NodeInstallation was asked for twice, and until when. The second request
    /// would hold if the object were deleted before it came.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    repeated: BTreeMap<String, i64>,
}

/// A kind of write that needs a reservation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reserved {
    /// To a NodeInstallation. The node holds a slot meanwhile.
    Turn,
    /// To a Node. Nothing is taken off that node meanwhile.
    ReadyLabel,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Reservation {
    /// The resource version that the write is conditional on. `None` if it is a creation.
    version: Option<u128>,
    /// In seconds since 1970.
    until: i64,
}

impl Reservations {
    /// Notes a write to an object that is at `version`, and says whether there was room to.
    pub fn reserve(
        &mut self,
        kind: Reserved,
        node: &str,
        version: Option<u128>,
        now: Timestamp,
    ) -> bool {
        let (of_kind, until) =
            (self.writes.entry(kind).or_default(), after(now, LIFETIME).as_second());
        let is_repeat = version.is_none() && of_kind.contains_key(node);
        let has_room = (of_kind.len() < CAPACITY || of_kind.contains_key(node))
            && (!is_repeat || self.repeated.len() < CAPACITY || self.repeated.contains_key(node));
        if has_room {
            of_kind.insert(node.to_owned(), Reservation { version, until });
            self.repeated.extend(is_repeat.then(|| (node.to_owned(), until)));
        }
        has_room
    }

    /// Drops each whose write has landed or no longer can, going by its object's present version.
    pub fn settle(&mut self, version_of: impl Fn(Reserved, &str) -> Option<u128>, now: Timestamp) {
        self.repeated.retain(|_, until| now.as_second() < *until);
        for (kind, of_kind) in &mut self.writes {
            of_kind.retain(|node, it| {
                it.version == version_of(*kind, node) && now.as_second() < it.until
            });
        }
    }

    pub(super) fn holds(&self, kind: Reserved, node: &str) -> bool {
        self.writes.get(&kind).is_some_and(|it| it.contains_key(node))
    }

    /// Whether the node's NodeInstallation could come back if it were deleted now.
    pub(super) fn may_recreate(&self, node: &str) -> bool {
        self.repeated.contains_key(node)
    }

    /// When the first one lapses.
    pub(super) fn next_expiry(&self) -> Option<Timestamp> {
        let of_writes = self.writes.values().flat_map(|it| it.values()).map(|it| it.until);
        Timestamp::from_second(of_writes.chain(self.repeated.values().copied()).min()?).ok()
    }
}
