//! The API reference, from the CRDs.

use std::fmt::Write;

use serde_json::Value;

const HEADER: &str = "<!-- Written by `cargo xtask crds` from crates/api. Do not edit. -->
# API reference

Both kinds are in `shimwright.dev/v1alpha1`, and in no namespace. [NodeRuntime](../guides/noderuntime.md) explains the one that you write.
";

pub(crate) fn page(crds: &[Value]) -> String {
    let mut page = HEADER.to_owned();
    for crd in crds {
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let kind = crd["spec"]["names"]["kind"].as_str().unwrap_or_default();
        let _ = writeln!(page, "\n## {kind}\n\n{}", words(schema));
        for part in ["spec", "status"] {
            let _ = writeln!(page, "\n### {part}\n\n| Field | Type | Meaning |\n|---|---|---|");
            rows(&schema["properties"][part], "", &mut page);
        }
    }
    page
}

fn words(schema: &Value) -> String {
    Vec::from_iter(schema["description"].as_str().unwrap_or_default().split_whitespace())
        .join(" ")
        .replace('|', "\\|")
}

fn rows(object: &Value, prefix: &str, page: &mut String) {
    for (name, field) in object["properties"].as_object().into_iter().flatten() {
        let is_required = object["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|required| required == name));
        let required = if is_required { ", required" } else { "" };
        let _ =
            writeln!(page, "| `{prefix}{name}` | {}{required} | {} |", kind(field), words(field));
        match field.get("items") {
            // The fields of a condition are Kubernetes' own, so the reference leaves them out.
            _ if name == "conditions" => {}
            Some(items) => rows(items, &format!("{prefix}{name}[]."), page),
            None => rows(field, &format!("{prefix}{name}."), page),
        }
    }
}

fn kind(field: &Value) -> String {
    if let Some(values) = field["enum"].as_array() {
        return Vec::from_iter(
            values.iter().filter_map(Value::as_str).map(|value| format!("`{value}`")),
        )
        .join(", ");
    }
    match field["type"].as_str() {
        Some("array") if field["maxItems"].is_number() => {
            format!("list of {}, up to {}", kind(&field["items"]), field["maxItems"])
        }
        Some("array") => format!("list of {}", kind(&field["items"])),
        Some("object") if field["additionalProperties"].is_object() => {
            format!("map of {}", kind(&field["additionalProperties"]))
        }
        Some(plain) => plain.to_owned(),
        None => "integer or string".to_owned(),
    }
}
