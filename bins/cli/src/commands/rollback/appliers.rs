//! Keeps a later `kubectl apply` right. No I/O.
//!
//! An apply removes only the fields that it knows to be its own: by an annotation on the client
//! side, and by `managedFields` on the server side. A field that a rollback brings back must count
//! as the applier's, or it would outlast every later manifest that lacks it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, ObjectMeta};
use serde_json::{Value, json};

use crate::commands::rollback::spec::{STEERING, restored};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The API server allows an object 256 KiB of annotations. This leaves room for the others.
const MAX_LAST_APPLIED_BYTES: usize = 240 << 10;
const OWN_MANAGER: &str = "shimwright-rollback";

/// Makes the annotation of a client-side apply say that the `earlier` spec was the last applied.
pub(super) fn update_last_applied(metadata: &mut ObjectMeta, earlier: &Value) {
    let Some(annotations) = &mut metadata.annotations else { return };
    let Some(text) = annotations.get(LAST_APPLIED) else { return };
    let Ok(mut applied @ Value::Object(_)) = serde_json::from_str::<Value>(text) else { return };
    applied["spec"] = restored(&applied["spec"], earlier);
    let text = format!("{applied}\n");
    if text.len() <= MAX_LAST_APPLIED_BYTES {
        annotations.insert(LAST_APPLIED.to_owned(), text);
    } else {
        // Only a server-side apply can have written so large a spec, and that needs no annotation.
        annotations.remove(LAST_APPLIED);
    }
}

/// Who applies the runtime's manifest.
#[derive(Debug, PartialEq)]
pub(super) enum Applier {
    /// A field manager that uses server-side apply. Its entry is kept, in case the rollback takes
    /// all its fields.
    ServerSide(Box<ManagedFieldsEntry>),
    /// The name of the field manager that keeps the annotation.
    ClientSide(String),
    Nobody,
}

impl Applier {
    pub(super) fn of(metadata: &ObjectMeta) -> Self {
        let entries = || metadata.managed_fields.iter().flatten();
        let applies_spec = |entry: &&ManagedFieldsEntry| {
            let mut owned =
                fields(entry)["f:spec"].as_object().into_iter().flat_map(|spec| spec.keys());
            is_apply(entry)
                && owned.any(|key| {
                    key.strip_prefix("f:").is_some_and(|field| !STEERING.contains(&field))
                })
        };
        let latest = entries().filter(applies_spec).max_by_key(|entry| entry.time.clone());
        if let Some(entry) = latest {
            return Self::ServerSide(Box::new(entry.clone()));
        }
        let annotation = format!("f:{LAST_APPLIED}");
        let keeper = entries()
            .find(|entry| fields(entry)["f:metadata"]["f:annotations"].get(&annotation).is_some());
        keeper.and_then(|entry| entry.manager.clone()).map_or(Self::Nobody, Self::ClientSide)
    }

    /// The field manager to write as. A client-side applier's name is used, so that kubectl finds
    /// all the fields under one name if it later moves to server-side apply.
    pub(super) fn field_manager(&self) -> &str {
        match self {
            Self::ClientSide(name) => name,
            Self::ServerSide(_) | Self::Nobody => OWN_MANAGER,
        }
    }
}

/// The `entries`, with the spec's fields that a rollback has written moved to the `applier`. `None`
/// if there are no such fields.
pub(super) fn handed_over(
    entries: &[ManagedFieldsEntry],
    applier: &ManagedFieldsEntry,
) -> Option<Vec<ManagedFieldsEntry>> {
    let mut entries = entries.to_vec();
    let own = entries.iter().position(|entry| entry.manager.as_deref() == Some(OWN_MANAGER))?;
    let own_fields = entries[own].fields_v1.as_mut()?.0.as_object_mut()?;
    let written = json!({"f:spec": own_fields.remove("f:spec")?});
    if own_fields.is_empty() {
        entries.remove(own);
    }
    let found =
        entries.iter_mut().find(|entry| is_apply(entry) && entry.manager == applier.manager);
    match found.and_then(|entry| entry.fields_v1.as_mut()) {
        Some(FieldsV1(owned)) => add_fields(owned, &written),
        None => entries
            .push(ManagedFieldsEntry { fields_v1: Some(FieldsV1(written)), ..applier.clone() }),
    }
    Some(entries)
}

fn is_apply(entry: &ManagedFieldsEntry) -> bool {
    entry.operation.as_deref() == Some("Apply") && entry.subresource.is_none()
}

fn fields(entry: &ManagedFieldsEntry) -> &Value {
    entry.fields_v1.as_ref().map_or(&Value::Null, |set| &set.0)
}

/// Adds one set of fields to another. In a set, an empty object stands for the field itself, and so
/// does the key `.` once the field has parts in the set too.
fn add_fields(set: &mut Value, more: &Value) {
    let (Some(set), Some(more)) = (set.as_object_mut(), more.as_object()) else { return };
    if set.is_empty() != more.is_empty() {
        set.insert(".".to_owned(), json!({}));
    }
    for (key, parts) in more {
        match set.get_mut(key) {
            Some(own_parts) => add_fields(own_parts, parts),
            None => drop(set.insert(key.clone(), parts.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> ManagedFieldsEntry {
        let entry = json!({"manager": manager, "operation": operation, "fieldsV1": fields});
        serde_json::from_value(entry).unwrap()
    }

    #[test]
    fn the_annotation_gets_the_earlier_fields_and_keeps_the_files_own_steering() {
        let applied =
            json!({"kind": "NodeRuntime", "spec": {"version": "2", "rollout": {"maxFailures": 2}}});
        let annotations = Some([(LAST_APPLIED.to_owned(), applied.to_string())].into());
        let mut metadata = ObjectMeta { annotations, ..ObjectMeta::default() };
        update_last_applied(&mut metadata, &json!({"debug": true, "rollout": {"paused": true}}));
        let now: Value =
            serde_json::from_str(&metadata.annotations.unwrap()[LAST_APPLIED]).unwrap();
        assert_eq!(
            now,
            json!({"kind": "NodeRuntime", "spec": {"debug": true, "rollout": {"maxFailures": 2}}})
        );
    }

    #[test]
    fn the_applier_is_whoever_applies_more_than_the_steering() {
        let of = |entries: &[&ManagedFieldsEntry]| {
            let managed_fields = Some(entries.iter().copied().cloned().collect());
            Applier::of(&ObjectMeta { managed_fields, ..ObjectMeta::default() })
        };
        let pauser = entry("pauser", "Apply", json!({"f:spec": {"f:rollout": {}}}));
        let flux = entry("flux", "Apply", json!({"f:spec": {"f:version": {}}}));
        let annotations = json!({format!("f:{LAST_APPLIED}"): {}});
        let client =
            entry("client", "Update", json!({"f:metadata": {"f:annotations": annotations}}));
        assert_eq!(of(&[&pauser]), Applier::Nobody);
        assert_eq!(of(&[&pauser, &client]).field_manager(), "client");
        assert_eq!(of(&[&client, &flux, &pauser]), Applier::ServerSide(Box::new(flux.clone())));
    }

    #[test]
    fn a_server_side_applier_gets_the_fields_that_the_rollback_wrote() {
        let applier = entry("flux", "Apply", json!({"f:spec": {"f:debug": {}, "f:sysctls": {}}}));
        let written = json!({"f:spec": {"f:version": {}, "f:sysctls": {"f:a.b": {}}}});
        let own = entry(OWN_MANAGER, "Update", written.clone());
        let all = json!({"f:spec": {"f:debug": {}, "f:version": {}, "f:sysctls": {".": {}, "f:a.b": {}}}});
        assert_eq!(
            handed_over(&[applier.clone(), own.clone()], &applier),
            Some(vec![entry("flux", "Apply", all)])
        );
        assert_eq!(handed_over(&[own], &applier), Some(vec![entry("flux", "Apply", written)]));
        assert_eq!(handed_over(std::slice::from_ref(&applier), &applier), None);
    }
}
