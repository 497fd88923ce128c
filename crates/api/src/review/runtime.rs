//! Reviews the NodeRuntimes of a document.

use std::collections::BTreeMap;

use kube::Resource;
use serde::Deserialize;
use serde_json::Value;

use crate::manifest::{DocumentError, Manifest, drop_null_fields, is_foreign, objects_in};
use crate::review::fault::Fault;
use crate::review::lenient::Remainder;
use crate::review::schema;
use crate::spec::messages;
use crate::spec::runtime::{NodeRuntime, NodeRuntimeSpec};
use crate::types::text::{LabelKey, LabelValue, Name};
use crate::validation::error::SpecError;
use crate::validation::presence;
use crate::validation::violations::Violation;

/// The rules that one part of a spec may break only because a bad value was taken out of another.
const NEED_OTHER_PARTS: [&str; 5] = [
    messages::MODE_NEEDS_LABELS,
    messages::OWN_FILES,
    messages::PATH_NEEDS_FILES,
    messages::PROGRAM_NEEDS_FILES,
    messages::REPLACEMENT_NEEDS_RANGE,
];

/// What [`review_document`] has found of one NodeRuntime.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Review {
    /// The JSON pointer of the NodeRuntime in its document. It is empty, except in a `List`.
    pub pointer: String,
    /// The NodeRuntime's name, if it has a valid one.
    pub name: Option<Name>,
    /// The faults. With none, a cluster takes the NodeRuntime as a new object.
    pub faults: Vec<Fault>,
    /// The NodeRuntime, if it has no fault.
    pub manifest: Option<Manifest>,
}

#[derive(Deserialize)]
struct Metadata {
    name: Name,
    #[serde(default, rename = "labels")]
    _labels: BTreeMap<LabelKey, LabelValue>,
}

/// Finds the faults of each NodeRuntime in a parsed document, which is one object or a `List`.
/// Objects of other API groups are skipped.
///
/// The rules that relate several fields are applied to a part, such as a class, only once all of
/// that part's values are valid.
pub fn review_document(document: &Value) -> Vec<Review> {
    let ours = objects_in(document).into_iter().filter(|(_, object)| !is_foreign(object));
    ours.map(|(pointer, object)| review(pointer, object.clone())).collect()
}

fn review(pointer: String, mut object: Value) -> Review {
    if !object.is_object() {
        let faults = vec![Fault::new("", DocumentError::NotAnObject.to_string())];
        return Review { pointer, name: None, faults, manifest: None };
    }
    drop_null_fields(&mut object);
    let mut faults = Vec::new();
    for (key, expected) in
        [("apiVersion", NodeRuntime::api_version(&())), ("kind", NodeRuntime::kind(&()))]
    {
        if object[key].as_str() != Some(&*expected) {
            faults.push(Fault::new(format!("/{key}"), format!("must be {expected}")));
        }
    }
    faults.extend(schema::faults(&object));

    let mut remainder = Remainder::new(object);
    let name = remainder.parse::<Metadata>("metadata", &mut faults).map(|metadata| metadata.name);
    let spec = remainder.parse::<NodeRuntimeSpec>("spec", &mut faults);
    if let Some(spec) = &spec {
        add_broken_rules(spec, &remainder, &mut faults);
    }

    let mut manifest = None;
    if faults.is_empty()
        && let (Some(name), Some(spec)) = (name.clone(), spec)
    {
        match Manifest::new(name, spec) {
            Ok(valid) => manifest = Some(valid),
            Err(error) => faults.push(Fault::new("/spec", error.to_string())),
        }
    }
    Review { pointer, name, faults, manifest }
}

fn add_broken_rules(spec: &NodeRuntimeSpec, remainder: &Remainder, faults: &mut Vec<Fault>) {
    let of_presence = presence::violations(spec, &remainder.json["spec"]);
    for Violation { pointer, error } in spec.violations().0.into_iter().chain(of_presence.0) {
        // The schema has the same limits, and names the very list.
        if matches!(error, SpecError::Length { .. }) {
            continue;
        }
        let fault = Fault::new(remainder.original(&format!("/spec{pointer}")), rule_of(&error));
        let needs_other_parts = NEED_OTHER_PARTS.contains(&fault.message.as_str());
        let judged = if needs_other_parts { "/spec" } else { fault.pointer.as_str() };
        if !remainder.is_damaged(judged) && !faults.contains(&fault) {
            faults.push(fault);
        }
    }
    if let Err(SpecError::TimeZone(index, _)) = spec.rollout.time_zones() {
        let pointer = remainder.original(&format!("/spec/rollout/windows/{index}/timeZone"));
        let rule =
            "there is no time zone of that name; give its IANA name, such as Europe/Berlin or UTC";
        faults.push(Fault::new(pointer, rule));
    }
    // Only the API server has the lower limit, since the operator must take what is stored.
    let content = spec.content_chars();
    if content > messages::MAX_NEW_CONTENT_CHARS && content <= messages::MAX_CONTENT_CHARS {
        faults.push(Fault::new("/spec/files", messages::TOO_MUCH_NEW_CONTENT));
    }
}

/// An error's message without the name of the part, which a fault's pointer gives.
fn rule_of(error: &SpecError) -> String {
    match error {
        SpecError::Class(_, rule)
        | SpecError::Artifact(_, rule)
        | SpecError::Mapping(_, rule)
        | SpecError::Sysctl(_, rule)
        | SpecError::HostFile(_, rule)
        | SpecError::File(_, rule)
        | SpecError::Selector(rule)
        | SpecError::Scheduling(rule) => (*rule).to_owned(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn runtime(spec: Value) -> Value {
        json!({
            "apiVersion": "shimwright.dev/v1alpha1", "kind": "NodeRuntime",
            "metadata": {"name": "a"}, "spec": spec,
        })
    }

    /// The pointers of the faults, sorted.
    fn faulty(object: &Value) -> Vec<String> {
        let faults = review_document(object).remove(0).faults;
        let mut pointers = Vec::from_iter(faults.into_iter().map(|fault| fault.pointer));
        pointers.sort();
        pointers
    }

    #[test]
    fn each_fault_is_found_once_and_at_its_own_place() {
        let object = runtime(json!({
            "artifacts": [{"url": "ftp://a"}, {"url": "https://a"}],
            "classes": [
                {"name": "A", "existing": {}, "verify": "Never"},
                {"name": "b", "existing": {}, "handler": "-"},
                {"name": "c", "existing": {}, "default": true, "configFile": "/a"},
            ],
            "debug": "yes",
            "colour": "red",
        }));
        let expected = [
            "/spec/artifacts/0/url",
            "/spec/artifacts/1",
            "/spec/classes/0/name",
            "/spec/classes/0/verify",
            "/spec/classes/1/handler",
            "/spec/classes/2",
            "/spec/classes/2",
            "/spec/colour",
            "/spec/debug",
        ];
        assert_eq!(faulty(&object), expected);
    }

    #[test]
    fn an_unknown_time_zone_is_found_at_its_field_and_beside_other_faults() {
        let window = json!({"start": "02:00", "end": "06:00", "timeZone": "Europe/Berln"});
        let object = runtime(json!({"debug": "yes", "rollout": {"windows": [window]}}));
        assert_eq!(faulty(&object), ["/spec/debug", "/spec/rollout/windows/0/timeZone"]);
    }

    #[test]
    fn a_bad_value_causes_no_fault_in_another_part() {
        let object = runtime(json!({
            "files": [{"path": "../a", "content": "b"}],
            "classes": [{"name": "a", "shim": {"path": "a"}}],
        }));
        assert_eq!(faulty(&object), ["/spec/files/0/path"]);
    }

    #[test]
    fn what_only_the_api_server_refuses_is_a_fault() {
        let mut object =
            runtime(json!({"nodeSelector": [], "rollout": {"minReadySeconds": u32::MAX}}));
        object["metadata"] = json!({"name": "a", "lables": {}, "labels": {"a.b/c": "d e"}});
        let expected = [
            "/metadata/labels/a.b~1c",
            "/metadata/lables",
            "/spec/nodeSelector",
            "/spec/rollout/minReadySeconds",
        ];
        assert_eq!(faulty(&object), expected);
    }

    #[test]
    fn a_misspelt_kind_is_a_fault_and_another_api_is_not() {
        let mut misspelt = runtime(json!({}));
        misspelt["kind"] = json!("NodeRuntme");
        assert_eq!(faulty(&misspelt), ["/kind"]);
        let pod = json!({"apiVersion": "v1", "kind": "Pod"});
        let reviews = review_document(&json!({"kind": "List", "items": [pod, runtime(json!({}))]}));
        assert_eq!((reviews.len(), reviews[0].pointer.as_str()), (1, "/items/1"));
        assert!(reviews[0].manifest.is_some());
    }
}
