//! Reads a NodeInstallation one runtime at a time, so that a bad entry spoils no other.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::installation::resource::{FORMAT_VERSION, NodeInstallationSpec, NodeInstallationStatus};

/// A part of a NodeInstallation that this release cannot read, and has left out.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unreadable {
    /// The runtime that the part is about. `None` if it is about all of them.
    pub runtime: Option<String>,
    /// Which part it is, and what is wrong with it.
    pub cause: String,
}

/// A spec or a status, as far as this release can read it.
#[derive(Debug, Clone, PartialEq)]
pub struct Reading<T> {
    /// All that could be read.
    pub readable: T,
    /// The parts that were left out.
    pub unreadable: Vec<Unreadable>,
}

/// Why one part cannot be read.
#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error("unknown field {0}")]
    UnknownField(String),
    #[error(transparent)]
    Invalid(serde_path_to_error::Error<serde_json::Error>),
}

impl NodeInstallationSpec {
    /// Reads the assignments that this release understands in full, and lists the other parts.
    ///
    /// An unknown field makes its assignment unreadable, because carrying the assignment out, or
    /// writing it back, without that field would change its meaning.
    pub fn read(json: Value) -> Reading<Self> {
        let mut unreadable = Vec::new();
        let Split { head, entries } = split_runtimes(json);
        let mut spec: Self =
            keep_or_record(read_strictly(head), "spec", None, &mut unreadable).unwrap_or_default();
        if spec.format_version > FORMAT_VERSION {
            let cause = format!("spec: its formatVersion is {}", spec.format_version);
            unreadable.push(Unreadable { runtime: None, cause });
        }
        spec.runtimes = read_each(entries, read_strictly, "assignment", &mut unreadable);
        Reading { readable: spec, unreadable }
    }
}

impl NodeInstallationStatus {
    /// Reads the reports that this release understands, and lists the other parts. Fields that a
    /// newer installer has added are ignored.
    pub fn read(json: Value) -> Reading<Self> {
        let mut unreadable = Vec::new();
        let Split { head, entries } = split_runtimes(json);
        let Some(mut status): Option<Self> =
            keep_or_record(read_leniently(head), "status", None, &mut unreadable)
        else {
            return Reading { readable: Self::default(), unreadable };
        };
        status.runtimes = read_each(entries, read_leniently, "report", &mut unreadable);
        Reading { readable: status, unreadable }
    }
}

/// A spec or a status in two parts: the entries of its list `runtimes`, and the rest as `head`.
struct Split {
    head: Value,
    entries: Vec<Value>,
}

fn split_runtimes(json: Value) -> Split {
    let mut head = if json.is_null() { Value::Object(serde_json::Map::new()) } else { json };
    let entries = head.get_mut("runtimes").and_then(Value::as_array_mut).map(std::mem::take);
    Split { head, entries: entries.unwrap_or_default() }
}

/// Returns the entries that `read` can read, and adds the others to `unreadable`.
fn read_each<T>(
    entries: Vec<Value>,
    read: fn(Value) -> Result<T, ReadError>,
    part: &str,
    unreadable: &mut Vec<Unreadable>,
) -> Vec<T> {
    // The operator keeps such a list for each node, and one that had to shrink would leave a hole.
    let mut readable = Vec::with_capacity(entries.len());
    for entry in entries {
        let runtime = entry["name"].as_str().map(str::to_owned);
        readable.extend(keep_or_record(read(entry), part, runtime, unreadable));
    }
    readable
}

/// Reads `json`, and ignores unknown fields.
fn read_leniently<T: DeserializeOwned>(json: Value) -> Result<T, ReadError> {
    serde_path_to_error::deserialize(json).map_err(ReadError::Invalid)
}

/// Reads `json`, and fails on an unknown field.
fn read_strictly<T: DeserializeOwned>(json: Value) -> Result<T, ReadError> {
    let mut unknown = None;
    let mut on_unknown = |path: serde_ignored::Path<'_>| unknown = Some(path.to_string());
    let read =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(json, &mut on_unknown));
    match unknown {
        Some(field) => Err(ReadError::UnknownField(field)),
        None => read.map_err(ReadError::Invalid),
    }
}

/// Returns the value that was read, or adds the problem to `unreadable`.
fn keep_or_record<T>(
    read: Result<T, ReadError>,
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
    use crate::installation::report::Reason;

    const REVISION: &str = "0123456789abcdef";

    #[test]
    fn a_bad_report_spoils_no_other_and_a_newer_reason_spoils_none() {
        let Reading { readable: status, unreadable } = NodeInstallationStatus::read(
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
    fn an_assignment_with_an_unknown_field_is_not_read_in_part() {
        let assignment = |name: &str, payload: Value| json!({"name": name, "state": "Present", "revision": REVISION, "turn": "2026-01-01T00:00:00Z", "payload": payload});
        let runtimes =
            [assignment("a", json!({"later": true})), assignment("b", json!({"debug": true}))];
        let Reading { readable: spec, unreadable } =
            NodeInstallationSpec::read(json!({"formatVersion": 1, "runtimes": runtimes}));
        assert_eq!(spec.runtimes.len(), 1);
        assert!(unreadable[0].cause.contains("later"), "{unreadable:?}");
        let unreadable = NodeInstallationSpec::read(json!({"formatVersion": 99})).unreadable;
        assert_eq!(unreadable[0].runtime, None);
    }
}
