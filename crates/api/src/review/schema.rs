//! Holds JSON against the CRD's schema: the names of fields, their types and their sizes.
//!
//! serde alone is more lenient than the API server. It reads a list as a struct, for one. The
//! schema's patterns and enums are left to the types, whose messages are sentences.

use std::sync::LazyLock;

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::review::fault::Fault;
use crate::spec::runtime::NodeRuntime;
use crate::types::pointer;

const UNKNOWN_FIELD: &str = "unknown field; check its spelling and indentation";

/// The fields of every object's `metadata`, which a CRD's schema leaves to the API server.
const METADATA_FIELDS: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// The schema of a NodeRuntime as a user writes it. The API server ignores a `status` in that.
static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let crd = json!(NodeRuntime::crd());
    let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let anything = json!({"x-kubernetes-preserve-unknown-fields": true});
    let strings = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let mut metadata = Value::from_iter(METADATA_FIELDS.map(|field| (field, anything.clone())));
    metadata["name"] = json!({"type": "string"});
    metadata["labels"] = strings.clone();
    metadata["annotations"] = strings;
    json!({"type": "object", "properties": {
        "apiVersion": anything,
        "kind": anything,
        "metadata": {"type": "object", "properties": metadata},
        "spec": root["properties"]["spec"],
        "status": anything,
    }})
});

/// The faults of a NodeRuntime that has no null fields.
pub(super) fn faults(object: &Value) -> Vec<Fault> {
    let mut faults = Vec::new();
    check(&SCHEMA, object, "", &mut faults);
    faults
}

fn check(schema: &Value, value: &Value, at: &str, faults: &mut Vec<Fault>) {
    if let Some(rule) = type_rule(schema, value) {
        faults.push(Fault::new(at, rule));
        return;
    }
    match value {
        Value::Array(items) if schema["items"].is_object() => {
            faults.extend(size_fault(items.len(), &schema["minItems"], &schema["maxItems"], at));
            for (index, item) in items.iter().enumerate() {
                check(&schema["items"], item, &format!("{at}/{index}"), faults);
            }
        }
        Value::Object(fields) => {
            let (least, most) = (&schema["minProperties"], &schema["maxProperties"]);
            faults.extend(size_fault(fields.len(), least, most, at));
            for (key, field) in fields {
                let at = format!("{at}/{}", pointer::escape(key));
                match schema["properties"].get(key).or(schema.get("additionalProperties")) {
                    Some(inner) => check(inner, field, &at, faults),
                    None if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
                    None => faults.push(Fault::new(at, UNKNOWN_FIELD)),
                }
            }
        }
        _ => {}
    }
}

/// What `value` must be, if it has the wrong type.
fn type_rule(schema: &Value, value: &Value) -> Option<&'static str> {
    let is_int32 = value.as_i64().is_some_and(|number| i32::try_from(number).is_ok());
    let (holds, rule) = match schema["type"].as_str() {
        Some("object") => (value.is_object(), "must be a map of fields; check its indentation"),
        Some("array") => (value.is_array(), "must be a list"),
        Some("string") if value.is_number() || value.is_boolean() => {
            (false, "must be a string; put it in quotes")
        }
        Some("string") => (value.is_string(), "must be a string"),
        Some("boolean") => (value.is_boolean(), "must be true or false, with no quotes"),
        Some("integer") if value.is_i64() && schema["format"] == "int32" => {
            (is_int32, "must be a number that fits in 32 bits")
        }
        Some("integer") => (value.is_i64(), "must be a whole number, with no quotes"),
        _ if schema["x-kubernetes-int-or-string"] == true => (
            value.is_string() || value.is_i64(),
            "must be a whole number or a string; put a fraction in quotes",
        ),
        _ => return None,
    };
    if holds { None } else { Some(rule) }
}

fn size_fault(size: usize, least: &Value, most: &Value, at: &str) -> Option<Fault> {
    let size = size as u64;
    let limit = match (least.as_u64(), most.as_u64()) {
        (Some(least), _) if size < least => format!("needs at least {least}"),
        (_, Some(most)) if size > most => format!("may have at most {most}"),
        _ => return None,
    };
    Some(Fault::new(at, format!("has {size} entries, and {limit}")))
}
