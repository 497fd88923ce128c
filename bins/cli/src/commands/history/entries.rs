//! A runtime's history, and which of its entries a user means. No I/O.

use serde::Deserialize;
use shimwright_api::{
    HistoryEntry, Name, NodeRuntimeSpec, NodeRuntimeStatus, Revision, RolloutOutcome,
};

use crate::cluster::objects::WholeRuntime;
use crate::error::HistoryError;
use crate::output::versioned;

/// The fewest digits that count as the start of a revision. With fewer, a mistyped number could fit
/// one.
const SHORTEST_PREFIX: usize = 4;

pub(crate) struct History {
    pub(crate) name: Name,
    pub(crate) status: NodeRuntimeStatus,
    /// The spec's revision. `None` if the spec is invalid, or has a tag that is not resolved yet.
    pub(crate) current: Option<Revision>,
}

impl History {
    pub(crate) fn of(name: &Name, runtime: &WholeRuntime) -> Self {
        let status = NodeRuntimeStatus::deserialize(&runtime.status).unwrap_or_default();
        let current = if status.observed_generation == runtime.metadata.generation {
            status.revision.clone()
        } else {
            // The operator has not seen the last edit yet, so the status is about an earlier spec.
            let spec = NodeRuntimeSpec::deserialize(&runtime.spec).ok();
            spec.and_then(|spec| spec.payload().ok())
                .map(|payload| payload.pinned(&status.images))
                .filter(|payload| payload.unpinned().next().is_none())
                .map(|payload| payload.revision())
        };
        Self { name: name.clone(), status, current }
    }

    pub(crate) fn is_current(&self, entry: &HistoryEntry) -> bool {
        self.current.as_ref() == Some(&entry.revision)
    }

    /// The last proven revision other than the spec's. After a failed upgrade that is the one that
    /// nodes still serve, and after a good one it is the one before.
    pub(crate) fn way_back(&self) -> Result<&HistoryEntry, HistoryError> {
        let proven = self
            .status
            .history
            .iter()
            .filter(|entry| entry.outcome == RolloutOutcome::Proven && !self.is_current(entry));
        // A later entry counts as proven too if it only came back, and its rollout never ended.
        let last_proven = self.status.proven_revision.as_ref();
        proven
            .max_by_key(|entry| (last_proven == Some(&entry.revision), entry.number))
            .ok_or_else(|| HistoryError::NothingProven(self.name.clone()))
    }

    /// The one entry that has `wanted` as its number, its version or the start of its revision.
    pub(crate) fn find(&self, wanted: &str) -> Result<&HistoryEntry, HistoryError> {
        let fits = |entry: &&HistoryEntry| {
            wanted.parse::<i32>() == Ok(entry.number)
                || entry.version.as_ref().is_some_and(|version| *version == wanted)
                || wanted.len() >= SHORTEST_PREFIX && entry.revision.as_str().starts_with(wanted)
        };
        let found = Vec::from_iter(self.status.history.iter().filter(fits));
        let name = self.name.clone();
        let wanted = wanted.to_owned();
        match found[..] {
            [entry] => Ok(entry),
            [] => Err(HistoryError::NoMatch { name, wanted }),
            _ => {
                let each =
                    found.iter().map(|entry| versioned(&entry.revision, entry.version.as_ref()));
                Err(HistoryError::Ambiguous {
                    name,
                    wanted,
                    revisions: Vec::from_iter(each).join(", "),
                })
            }
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;

    /// The revision that repeats one digit.
    fn revision(digit: usize) -> String {
        digit.to_string().repeat(16)
    }

    /// A history of these versions and outcomes, whose last entry is the spec's. `proven` is the
    /// number of the last proven one, which three nodes serve.
    pub(crate) fn history(entries: &[(&str, &str)], proven: usize) -> History {
        let entry = |(number, (version, outcome)): (usize, &(&str, &str))| {
            json!({
                "number": number, "revision": revision(number), "version": version, "outcome": outcome,
                "time": format!("2026-01-0{number}T00:00:00Z"), "storedIn": "a",
            })
        };
        let status = json!({
            "observedGeneration": 1,
            "revision": revision(entries.len()),
            "provenRevision": revision(proven),
            "versions": [{"revision": revision(proven), "nodes": 3}],
            "history": Vec::from_iter((1..).zip(entries).map(entry)),
        });
        let runtime = json!({"metadata": {"generation": 1}, "status": status});
        History::of(&"crun".parse().unwrap(), &serde_json::from_value(runtime).unwrap())
    }

    #[test]
    fn the_way_back_is_the_last_proven_revision_that_is_not_the_specs() {
        let way_back = |outcomes: &[&str], proven| {
            let entries = Vec::from_iter(outcomes.iter().map(|outcome| ("1", *outcome)));
            history(&entries, proven).way_back().ok().map(|entry| entry.number)
        };
        assert_eq!(way_back(&["Proven", "Proven", "Failed"], 2), Some(2));
        assert_eq!(way_back(&["Proven", "Failed", "Unfinished", "Proven"], 4), Some(1));
        assert_eq!(way_back(&["Proven", "Proven", "Failed"], 1), Some(1));
        assert_eq!(way_back(&["Failed", "Proven"], 2), None);
    }

    #[test]
    fn an_edit_that_the_operator_has_not_seen_is_already_the_current_spec() {
        let spec = json!({"classes": [{"name": "a", "existing": {}}]});
        let status = json!({"observedGeneration": 1, "revision": revision(1)});
        let runtime = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
        let history = History::of(&"a".parse().unwrap(), &serde_json::from_value(runtime).unwrap());
        let payload = NodeRuntimeSpec::deserialize(&spec).unwrap().payload().unwrap();
        assert_eq!(history.current, Some(payload.revision()));
    }

    #[test]
    fn an_entry_is_found_by_its_number_its_version_or_the_start_of_its_revision() {
        let history = history(&[("1.27", "Proven"), ("1.28", "Proven"), ("1.28", "Failed")], 2);
        let find = |wanted: &str| match history.find(wanted) {
            Ok(entry) => entry.number.to_string(),
            Err(error) => error.to_string(),
        };
        assert_eq!(["3", "1.27", "2222", &revision(3)].map(find), ["3", "1", "2", "3"]);
        insta::assert_snapshot!(["1.28", "22"].map(find).join("\n"), @r#"
        "1.28" fits several entries in the history of crun; give one of their revisions: 1.28 (2222222222222222), 1.28 (3333333333333333)
        the history of crun has no number, version or revision "22"; `shimwright history crun` lists them
        "#);
    }
}
