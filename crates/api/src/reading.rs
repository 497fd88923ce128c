//! Reads a NodeInstallation one runtime at a time, so that a bad entry spoils no other.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{FORMAT_VERSION, NodeInstallationSpec, NodeInstallationStatus};

/// A part of a NodeInstallation that this release cannot read, and has left out.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unreadable {
    /// The runtime that the part is about. `None` if it is about all of them.
    pub runtime: Option<String>,
    /// Which part it is, and what is wrong with it.
    pub cause: String,
}

impl NodeInstallationSpec {
    /// The orders that can be read whole. An unknown field spoils its entry, since to carry the
    /// entry out, or write it back, without that field would change its meaning.
    pub fn read(json: Value) -> (Self, Vec<Unreadable>) {
        let mut unreadable = Vec::new();
        let (head, entries) = split_runtimes(json);
        let mut spec: Self =
            note(read_whole(head), "spec", None, &mut unreadable).unwrap_or_default();
        if spec.format_version > FORMAT_VERSION {
            let cause = format!("spec: its formatVersion is {}", spec.format_version);
            unreadable.push(Unreadable { runtime: None, cause });
        }
        for entry in entries {
            let runtime = name_of(&entry);
            spec.runtimes.extend(note(read_whole(entry), "orders", runtime, &mut unreadable));
        }
        (spec, unreadable)
    }
}

impl NodeInstallationStatus {
    /// The reports that can be read. Fields that a newer installer has added are passed over.
    pub fn read(json: Value) -> (Self, Vec<Unreadable>) {
        let mut unreadable = Vec::new();
        let (head, entries) = split_runtimes(json);
        let Some(mut status): Option<Self> =
            note(read_known(head), "status", None, &mut unreadable)
        else {
            return (Self::default(), unreadable);
        };
        for entry in entries {
            let runtime = name_of(&entry);
            status.runtimes.extend(note(read_known(entry), "report", runtime, &mut unreadable));
        }
        (status, unreadable)
    }
}

/// Parts an object into its `runtimes` and the rest.
fn split_runtimes(json: Value) -> (Value, Vec<Value>) {
    let mut head = if json.is_null() { Value::Object(serde_json::Map::new()) } else { json };
    let entries = head.get_mut("runtimes").and_then(Value::as_array_mut).map(std::mem::take);
    (head, entries.unwrap_or_default())
}

fn name_of(entry: &Value) -> Option<String> {
    entry.get("name")?.as_str().map(str::to_owned)
}

fn read_known<T: DeserializeOwned>(json: Value) -> Result<T, String> {
    serde_path_to_error::deserialize(json).map_err(|error| error.to_string())
}

fn read_whole<T: DeserializeOwned>(json: Value) -> Result<T, String> {
    let mut unknown = None;
    let mut on_unknown = |path: serde_ignored::Path<'_>| unknown = Some(path.to_string());
    let read =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(json, &mut on_unknown));
    match unknown {
        Some(field) => Err(format!("unknown field {field}")),
        None => read.map_err(|error| error.to_string()),
    }
}

fn note<T>(
    read: Result<T, String>,
    part: &str,
    runtime: Option<String>,
    unreadable: &mut Vec<Unreadable>,
) -> Option<T> {
    let problem = match read {
        Ok(value) => return Some(value),
        Err(problem) => problem,
    };
    let cause = match &runtime {
        Some(runtime) => format!("{part} for {runtime}: {problem}"),
        None => format!("{part}: {problem}"),
    };
    unreadable.push(Unreadable { runtime, cause });
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Reason;

    const REVISION: &str = "0123456789abcdef";

    #[test]
    fn a_bad_report_spoils_no_other_and_a_newer_reason_spoils_none() {
        let (status, unreadable) = NodeInstallationStatus::read(
            json!({"bootID": "1", "runtimes": [
                {"name": "a", "phase": "Installed", "revision": "x"},
                {"name": "b", "phase": "FailedToInstall", "revision": REVISION, "reason": "Later", "later": 1},
                {"name": "c", "phase": "Later", "revision": REVISION},
            ]}),
        );
        assert_eq!(status.runtimes.len(), 1);
        assert_eq!(status.runtimes[0].reason, Some(Reason::Unknown));
        let names: Vec<_> = unreadable.iter().map(|part| part.runtime.as_deref()).collect();
        assert_eq!(names, [Some("a"), Some("c")]);
        assert!(unreadable[0].cause.starts_with("report for a: revision: "), "{unreadable:?}");
    }

    #[test]
    fn orders_with_an_unknown_field_are_not_read_in_part() {
        let orders = |name: &str, payload: Value| json!({"name": name, "state": "Present", "revision": REVISION, "turn": "2026-01-01T00:00:00Z", "payload": payload});
        let runtimes = [orders("a", json!({"later": true})), orders("b", json!({"debug": true}))];
        let (spec, unreadable) =
            NodeInstallationSpec::read(json!({"formatVersion": 1, "runtimes": runtimes}));
        assert_eq!(spec.runtimes.len(), 1);
        assert!(unreadable[0].cause.contains("later"), "{unreadable:?}");
        assert_eq!(NodeInstallationSpec::read(json!({"formatVersion": 99})).1[0].runtime, None);
    }
}
