//! Counts the tries of a change during which the installer died.
//!
//! If a restart kills the installer, or a module crashes the kernel, each new installer would
//! otherwise try the same change again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shimwright_api::{Name, Payload, Revision};

use crate::change::Change;

/// How often each runtime's latest change has begun and not ended. It is stored on the node.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct AttemptCounts {
    /// The revision that was tried (`None` for a removal), and how often. It is stored as a pair.
    runtimes: BTreeMap<Name, (Option<Revision>, u32)>,
}

impl AttemptCounts {
    /// How many tries of `change` in a row were interrupted. Those of another revision do not count,
    /// since this one may be the fix.
    pub fn of(&self, change: &Change) -> u32 {
        let revision = change.payload().map(Payload::revision);
        match self.runtimes.get(change.name()) {
            Some((tried, count)) if *tried == revision => *count,
            _ => 0,
        }
    }

    /// Counts one more try of each of `changes`.
    pub fn begin(&mut self, changes: &[&Change]) {
        for change in changes {
            let entry = (change.payload().map(Payload::revision), self.of(change) + 1);
            self.runtimes.insert(change.name().clone(), entry);
        }
    }

    /// Forgets the tries of the runtimes of `changes`, whichever revision those were of.
    pub fn end(&mut self, changes: &[&Change]) {
        self.runtimes.retain(|name, _| changes.iter().all(|change| change.name() != name));
    }

    /// Whether no try is counted.
    pub fn is_empty(&self) -> bool {
        self.runtimes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::record::format;

    fn install(runtime: &str, content: &str) -> Change {
        let fields = json!({"files": [{"path": "program", "content": content}]});
        Change::Install(runtime.parse().unwrap(), serde_json::from_value(fields).unwrap())
    }

    fn remove(runtime: &str) -> Change {
        Change::Remove(runtime.parse().unwrap())
    }

    #[test]
    fn another_revision_or_a_removal_starts_its_own_count() {
        let broken = install("a", "1");
        let mut counts = AttemptCounts::default();
        counts.begin(&[&broken]);
        counts.begin(&[&broken]);
        assert_eq!(counts.of(&broken), 2);
        for other in [install("a", "2"), remove("a")] {
            assert_eq!(counts.of(&other), 0);
            counts.begin(&[&other]);
            assert_eq!(counts.of(&other), 1);
        }
        assert_eq!(counts.of(&broken), 0);
    }

    #[test]
    fn a_try_that_ends_resets_only_its_own_runtime() {
        let other = install("b", "1");
        let mut counts = AttemptCounts::default();
        counts.begin(&[&install("a", "1"), &other]);
        counts.end(&[&remove("a")]);
        assert_eq!(counts.of(&other), 1);
        counts.end(&[&other]);
        assert!(counts.is_empty());
    }

    #[test]
    fn a_stored_count_is_a_pair() {
        let stored = r#"{"format": 1, "runtimes": {"a": [null, 2]}}"#;
        let counts: AttemptCounts = format::parse(stored).unwrap();
        assert_eq!(counts.of(&remove("a")), 2);
    }
}
