//! Reservations keep the budgets right when a write lands late, or after its leader was deposed.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::fleet::input::time::after;

/// How long a reservation lasts: twice the time after which the API server gives up on a request.
const LIFETIME: Duration = Duration::from_secs(120);
/// The most reservations of each kind. All of them must fit in one annotation.
const CAPACITY: usize = 256;
/// For how long after a label has gone a scheduler with an old cache may still bind a pod by it.
const LATE_BINDING: Duration = Duration::from_secs(10);
/// The most nodes that may have just lost labels. Each such node needs a watch of its pods.
const RELEASE_CAPACITY: usize = 192;
const RELEASE_BYTES: usize = 64 << 10;

/// The writes that may be on their way to the API server, and that a plan must allow for.
///
/// A leader stores them in its Lease before it sends them, and storing fails once the leader is
/// deposed. So the next leader knows of every such write: either its first lists show the result,
/// or the write is reserved here.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservations {
    writes: BTreeMap<Reserved, BTreeMap<String, Reservation>>,
    /// The nodes for whose NodeInstallation two create requests were sent, each with the time until
    /// which the late one may still land, in seconds since 1970. If the object were deleted before
    /// then, that request would create it again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    repeated: BTreeMap<String, i64>,
    /// By node, the labels that have just been taken away. A label is put back if a pod turns out
    /// to need it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    released: BTreeMap<String, Released>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Released {
    labels: BTreeMap<String, String>,
    /// The resource version that the patch is conditional on. `None` once the Node has moved past
    /// it.
    version: Option<u128>,
    /// When the entry lapses, in seconds since 1970.
    until: i64,
}

/// A kind of write that needs a reservation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reserved {
    /// A write that gives a node a turn. The node counts as unavailable meanwhile.
    Turn,
    /// A write that gives a Node a class's ready label. Meanwhile that node starts no turn and
    /// loses no assignment, since either could remove the handler that the label promises.
    ReadyLabel,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Reservation {
    /// The resource version that the write is conditional on. `None` if it is a creation.
    version: Option<u128>,
    /// When the reservation lapses, in seconds since 1970.
    until: i64,
    /// How many earlier writes share the reservation, and may be on their way too.
    #[serde(default)]
    earlier: u32,
}

impl Reservations {
    /// Reserves a write to an object that is at `version`. Gives false if there is no room, and the
    /// write must then not be sent.
    pub fn reserve(
        &mut self,
        kind: Reserved,
        node: &str,
        version: Option<u128>,
        now: Timestamp,
    ) -> bool {
        let of_kind = self.writes.entry(kind).or_default();
        let until = after(now, LIFETIME).as_second();
        let is_repeat = version.is_none() && of_kind.contains_key(node);
        let has_room = (of_kind.len() < CAPACITY || of_kind.contains_key(node))
            && (!is_repeat || self.repeated.len() < CAPACITY || self.repeated.contains_key(node));
        if has_room {
            let earlier = of_kind.get(node).map_or(0, |known| known.earlier.saturating_add(1));
            of_kind.insert(node.to_owned(), Reservation { version, until, earlier });
            if is_repeat {
                self.repeated.insert(node.to_owned(), until);
            }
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

    /// Notes the labels that a patch takes from a Node at `version`. Gives false if there is no
    /// room, and the patch must then not be sent.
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
        released.version = version;
        released.until = after(now, LIFETIME).as_second();
        true
    }

    /// The labels that have just been taken from a node.
    pub fn released_from(&self, node: &str) -> Option<&BTreeMap<String, String>> {
        self.released.get(node).map(|released| &released.labels)
    }

    pub(crate) fn can_release(&self, node: &str) -> bool {
        let bytes = || -> usize {
            let labels = self.released.values().flat_map(|released| &released.labels);
            labels.map(|(key, value)| key.len() + value.len()).sum()
        };
        self.released.contains_key(node)
            || self.released.len() < RELEASE_CAPACITY && bytes() < RELEASE_BYTES
    }

    /// Drops each reservation whose write has landed or no longer can. `version_of` gives the
    /// present resource version of the object that a write goes to.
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
            of_kind.retain(|node, reservation| {
                reservation.version == version_of(*kind, node)
                    && now.as_second() < reservation.until
            });
        }
    }

    pub(crate) fn holds(&self, kind: Reserved, node: &str) -> bool {
        self.writes.get(&kind).is_some_and(|by_node| by_node.contains_key(node))
    }

    /// Whether the node's NodeInstallation could come back if it were deleted now.
    pub(crate) fn may_recreate(&self, node: &str) -> bool {
        self.repeated.contains_key(node)
    }

    /// When the first reservation lapses.
    pub(crate) fn next_expiry(&self) -> Option<Timestamp> {
        let of_writes = self
            .writes
            .values()
            .flat_map(|by_node| by_node.values())
            .map(|reservation| reservation.until);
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
    fn a_refusal_ends_the_reservation_unless_an_earlier_write_may_still_land() {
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
