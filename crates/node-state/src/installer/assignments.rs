//! Reads a NodeInstallation that another release of Shimwright may have written.
//!
//! Assignments are read strictly, because carrying out half of one would be reported as success.
//! The status is the installer's own, so the installer keeps what it can read of that, and replaces
//! the rest.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shimwright_api::{
    Assignment, FORMAT_VERSION, Message, Name, NodeInstallationSpec, NodeInstallationStatus,
    Revision, RuntimeReport, State,
};

const ADVICE: &str = "upgrade the installer to the operator's release";

/// A part of a NodeInstallation that this release does not understand. The text continues the
/// sentence of a refusal, in which "it" is the installer.
#[derive(Debug, thiserror::Error)]
enum NotUnderstood {
    #[error("they have format {0}, and it knows only {FORMAT_VERSION}")]
    Format(Value),
    #[error("it does not know the field spec.{0}")]
    SpecField(String),
    #[error("it does not know the field or the value at {path}")]
    Part { path: String },
    #[error("what it understands of the payload is not revision {0}")]
    Payload(Revision),
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
}

/// A NodeInstallation's spec, as far as this release understands it.
#[derive(Debug, Clone, Default)]
pub struct Assignments {
    pub(super) generation: Option<i64>,
    /// The assignments. A refused one is sure to have only its name, its revision and its turn.
    pub(super) spec: NodeInstallationSpec,
    /// The runtimes whose turns must not begin, and why.
    pub(super) refused: BTreeMap<Name, Message>,
    /// The runtimes whose assignments lack even a readable name, revision and turn.
    pub(super) unreadable: BTreeSet<String>,
}

impl Assignments {
    /// Wraps a spec that is already typed, and so is understood in full.
    pub fn new(generation: Option<i64>, spec: NodeInstallationSpec) -> Self {
        Self { generation, spec, ..Self::default() }
    }

    /// Reads a spec. An assignment is refused if it, or the spec around it, has a field or a value
    /// that this release does not know.
    pub fn decode(generation: Option<i64>, spec: &Value) -> Self {
        let mut assignments = Self::new(generation, NodeInstallationSpec::new(Vec::new()));
        let unknown_above = unknown_in_spec(spec);
        for entry in spec["runtimes"].as_array().into_iter().flatten() {
            let decoded = decode_assignment(entry);
            let unknown =
                unknown_above.as_ref().or(decoded.as_ref().err()).map(ToString::to_string);
            let Some(assignment) = decoded.ok().or_else(|| salvage_assignment(entry)) else {
                assignments
                    .unreadable
                    .insert(entry["name"].as_str().unwrap_or_default().to_owned());
                continue;
            };
            if let Some(unknown) = unknown {
                let message = format!("the installer refuses its assignment: {unknown}; {ADVICE}");
                assignments.refused.insert(assignment.name.clone(), Message::clipped(message));
            }
            assignments.spec.runtimes.push(assignment);
        }
        assignments
    }

    /// Says why some assignments are not carried out, in a line for each.
    pub fn refusals(&self) -> impl Iterator<Item = String> {
        let refused = self.refused.iter().map(|(name, why)| format!("{name}: {why}"));
        refused.chain(self.unreadable_entries())
    }

    pub(super) fn unreadable_entries(&self) -> impl Iterator<Item = String> {
        let describe = |name| format!("{name}: the installer cannot read its assignment; {ADVICE}");
        self.unreadable.iter().map(describe)
    }
}

fn unknown_in_spec(spec: &Value) -> Option<NotUnderstood> {
    let format = &spec["formatVersion"];
    if !format.is_null() && format.as_i64().is_none_or(|format| format > FORMAT_VERSION.into()) {
        return Some(NotUnderstood::Format(format.clone()));
    }
    let mut keys = spec.as_object()?.keys();
    let unknown =
        keys.find(|key| !matches!(key.as_str(), "formatVersion" | "runtimes" | "probes"))?;
    Some(NotUnderstood::SpecField(unknown.clone()))
}

fn decode_assignment(entry: &Value) -> Result<Assignment, NotUnderstood> {
    let assignment: Assignment = decode_whole(entry)?;
    // A payload that no longer hashes to its revision has lost something in decoding. A removal is
    // exempt, since it goes by the node's record and not by the payload.
    if assignment.state == State::Present && assignment.payload.revision() != assignment.revision {
        return Err(NotUnderstood::Payload(assignment.revision));
    }
    Ok(assignment)
}

/// Reads enough of an assignment to report on it, and to repair what the node has.
fn salvage_assignment(entry: &Value) -> Option<Assignment> {
    let least = json!({
        "name": entry["name"],
        "state": State::Present,
        "revision": entry["revision"],
        "turn": entry["turn"],
        "payload": {},
    });
    let mut assignment: Assignment = salvage(least, entry)?;
    if let Ok(payload) = Deserialize::deserialize(&entry["payload"]) {
        assignment.payload = payload;
    }
    Some(assignment)
}

/// What can be read of a status.
#[derive(Debug, Clone, PartialEq)]
pub enum StoredStatus {
    /// The whole status, or `None` if there is none yet.
    Whole(Option<NodeInstallationStatus>),
    /// The readable rest of a status that has parts which cannot be read.
    Damaged(NodeInstallationStatus),
}

impl StoredStatus {
    /// Reads a status, leaving out each field and each report that this release does not know.
    pub fn decode(status: &Value) -> Self {
        if status.is_null() {
            return Self::Whole(None);
        }
        if let Ok(whole) = decode_whole(status) {
            return Self::Whole(Some(whole));
        }
        let salvage_report = |report: &Value| -> Option<RuntimeReport> {
            let least = ["name", "phase", "revision"].map(|key| (key, report[key].clone()));
            salvage(Value::from_iter(least), report)
        };
        let mut rest: NodeInstallationStatus = salvage(json!({}), status).unwrap_or_default();
        let reports = status["runtimes"].as_array().into_iter().flatten();
        rest.runtimes = reports.filter_map(salvage_report).collect();
        Self::Damaged(rest)
    }
}

/// Decodes as much of `stored` as possible: starts from the required fields in `least`, and adds
/// each field of `stored` that still decodes.
fn salvage<T: Serialize + DeserializeOwned>(mut least: Value, stored: &Value) -> Option<T> {
    for (key, value) in stored.as_object().into_iter().flatten() {
        let mut more = least.clone();
        more[key] = value.clone();
        if decode_whole::<T>(&more).is_ok() {
            least = more;
        }
    }
    decode_whole(&least).ok()
}

/// Decodes a value, unless that would lose or change any part of it.
fn decode_whole<T: Serialize + DeserializeOwned>(stored: &Value) -> Result<T, NotUnderstood> {
    let decoded = T::deserialize(stored)?;
    let again = serde_json::to_value(&decoded)?;
    match first_loss(stored, &again) {
        Some(path) => Err(NotUnderstood::Part { path }),
        None => Ok(decoded),
    }
}

/// The path of the first part of `stored` that `kept` does not have.
fn first_loss(stored: &Value, kept: &Value) -> Option<String> {
    match stored {
        Value::Object(fields) => fields.iter().find_map(|(key, value)| {
            first_loss(value, &kept[key]).map(|path| format!(".{key}{path}"))
        }),
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            first_loss(item, &kept[index]).map(|path| format!("[{index}]{path}"))
        }),
        // A field that has its default value is left out when it is written, so its absence is no
        // loss.
        Value::Null | Value::Bool(false) if kept.is_null() => None,
        Value::Number(number) if kept.is_null() && number.as_u64() == Some(0) => None,
        _ => (stored != kept).then(String::new),
    }
}
