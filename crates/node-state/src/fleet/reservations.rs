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
/// For how long after a label has gone a scheduler that has not seen that may still bind a pod.
const LATE_BINDING: Duration = Duration::from_secs(10);
/// Each of these nodes needs a watch of its pods.
const RELEASE_CAPACITY: usize = 192;
const RELEASE_BYTES: usize = 64 << 10;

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
    /// By node, the labels that have just been taken away. One that a pod turns out to need goes back.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    released: BTreeMap<String, Released>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Released {
    labels: BTreeMap<String, String>,
    /// The Node's resource version, for as long as the patch may be on its way.
    version: Option<u128>,
    /// In seconds since 1970.
    until: i64,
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
    /// How many earlier writes share it, and may be on their way too.
    #[serde(default)]
    earlier: u32,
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
            let earlier = of_kind.get(node).map_or(0, |known| known.earlier.saturating_add(1));
            of_kind.insert(node.to_owned(), Reservation { version, until, earlier });
            self.repeated.extend(is_repeat.then(|| (node.to_owned(), until)));
        }
        has_room
    }

    /// Takes back the reservation of one write, which the API server has refused.
    pub fn cancel(&mut self, kind: Reserved, node: &str) {
        let Some(of_kind) = self.writes.get_mut(&kind) else { return };
        match of_kind.get_mut(node) {
            Some(shared) if shared.earlier > 0 => shared.earlier -= 1,
            _ => drop(of_kind.remove(node)),
        }
    }

    /// Notes labels that a patch takes from a Node at `version`, and says whether there was room to.
    pub fn release(
        &mut self,
        node: &str,
        labels: &BTreeMap<String, String>,
        version: Option<u128>,
        now: Timestamp,
    ) -> bool {
        if !self.can_release(node) {
            return false;
        }
        let released = self.released.entry(node.to_owned()).or_default();
        released.labels.extend(labels.clone());
        (released.version, released.until) = (version, after(now, LIFETIME).as_second());
        true
    }

    /// The labels that have just been taken from a node.
    pub fn released_from(&self, node: &str) -> Option<&BTreeMap<String, String>> {
        self.released.get(node).map(|released| &released.labels)
    }

    pub(super) fn can_release(&self, node: &str) -> bool {
        let bytes = || -> usize {
            let labels = self.released.values().flat_map(|released| &released.labels);
            labels.map(|(key, value)| key.len() + value.len()).sum()
        };
        self.released.contains_key(node)
            || self.released.len() < RELEASE_CAPACITY && bytes() < RELEASE_BYTES
    }

    /// Drops each whose write has landed or no longer can, going by its object's present version.
    pub fn settle(&mut self, version_of: impl Fn(Reserved, &str) -> Option<u128>, now: Timestamp) {
        self.repeated.retain(|_, until| now.as_second() < *until);
        self.released.retain(|node, released| {
            let present = version_of(Reserved::ReadyLabel, node);
            if released.version.take_if(|version| Some(*version) != present).is_some() {
                released.until = after(now, LATE_BINDING).as_second();
            }
            now.as_second() < released.until
        });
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
        let of_labels = self.released.values().map(|released| released.until);
        let first = of_writes.chain(of_labels).chain(self.repeated.values().copied()).min()?;
        Timestamp::from_second(first).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    #[test]
    fn a_refusal_frees_the_slot_unless_an_earlier_write_may_still_land() {
        let mut reservations = Reservations::default();
        for _ in 0..2 {
            assert!(reservations.reserve(Reserved::Turn, "a", Some(1), START));
        }
        reservations.cancel(Reserved::Turn, "a");
        assert!(reservations.holds(Reserved::Turn, "a"));
        reservations.cancel(Reserved::Turn, "a");
        assert!(!reservations.holds(Reserved::Turn, "a"));
    }

    #[test]
    fn a_released_label_is_remembered_from_when_its_patch_lands_and_by_the_next_leader() {
        let mut stored = Reservations::default();
        stored.release("a", &[("key".to_owned(), "value".to_owned())].into(), Some(1), START);
        let mut reservations: Reservations =
            serde_json::from_str(&serde_json::to_string(&stored).unwrap()).unwrap();
        let is_remembered = [(1, 50), (2, 60), (2, 69), (2, 70)].map(|(version, seconds)| {
            reservations.settle(|_, _| Some(version), after(START, Duration::from_secs(seconds)));
            reservations.released_from("a").is_some()
        });
        assert_eq!(is_remembered, [true, true, true, false]);
    }

    #[test]
    fn what_release_0_1_0_stored_is_inherited() {
        let stored = r#"{"writes":{"turn":{"a":{"version":7,"until":120}}}}"#;
        assert!(serde_json::from_str::<Reservations>(stored).unwrap().holds(Reserved::Turn, "a"));
    }
}
