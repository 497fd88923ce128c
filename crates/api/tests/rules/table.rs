//! Reads `cases.yaml`. The end-to-end suite `api` includes this file too, so that the API server
//! and the Rust rules are given the same manifests.

use serde_json::{Value, json};

/// One manifest, and what the API server and the Rust rules should each say of it.
pub(crate) struct Case {
    /// The case as the table has it, for a failure's message.
    title: String,
    pub(crate) manifest: Value,
    /// Words of the API server's refusal. `None` if it accepts the manifest.
    pub(crate) server_says: Option<String>,
    /// Words of the Rust rules' refusal. `None` if they accept the manifest.
    #[allow(dead_code, reason = "the end-to-end suite asks only the API server")]
    pub(crate) rust_says: Option<String>,
}

pub(crate) fn cases() -> Vec<Case> {
    let rows: Vec<Value> = serde_saphyr::from_str(include_str!("cases.yaml")).unwrap();
    rows.iter().map(Case::from_row).collect()
}

impl Case {
    fn from_row(row: &Value) -> Self {
        for key in row.as_object().unwrap().keys() {
            let known = ["name", "spec", "class", "mapping", "grow", "both", "server", "rust"];
            assert!(known.contains(&key.as_str()), "unknown key {key} in {row}");
        }
        let mut spec = row.get("spec").cloned().unwrap_or(json!({}));
        if let Some(fields) = row.get("class") {
            let mut class = json!({"name": "a"});
            if ["shim", "ociRuntime", "existing"].iter().all(|kind| fields.get(kind).is_none()) {
                class["shim"] = json!({"path": "/shim"});
            }
            spec["classes"] = json!([merged(class, fields)]);
        }
        if let Some(fields) = row.get("mapping") {
            let mapping = json!({"regexp": ".", "image": "a:1", "load": [{"name": "a"}]});
            spec["kernelModules"] = json!({"mappings": [merged(mapping, fields)]});
        }
        // A part grows before the list that holds it, so that each copy has the grown part.
        let mut sizes = Vec::from_iter(row["grow"].as_object().into_iter().flatten());
        sizes.sort_by_key(|(pointer, _)| std::cmp::Reverse(pointer.len()));
        for (pointer, size) in sizes {
            grow(spec.pointer_mut(pointer).unwrap(), size.as_u64().unwrap() as usize);
        }
        let words = |side: &str| row[side].as_str().or(row["both"].as_str()).map(str::to_owned);
        Self {
            title: row.to_string(),
            manifest: json!({
                "apiVersion": "shimwright.dev/v1alpha1",
                "kind": "NodeRuntime",
                "metadata": {"name": row["name"].as_str().unwrap_or("rule-case")},
                "spec": spec,
            }),
            server_says: words("server"),
            rust_says: words("rust"),
        }
    }

    /// Describes how one side's `refusal` differs from the words that were `expected` of it.
    pub(crate) fn mismatch(&self, expected: Option<&str>, refusal: Option<&str>) -> Option<String> {
        let title = &self.title;
        match (expected, refusal) {
            (None, None) => None,
            (Some(words), Some(refusal)) if refusal.contains(words) => None,
            (_, Some(refusal)) => Some(format!("{title} was refused with: {refusal}")),
            (Some(_), None) => Some(format!("{title} was accepted")),
        }
    }
}

fn merged(mut object: Value, fields: &Value) -> Value {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}

/// Replaces a string, a list or a map with `size` copies of its first part. In a list or a map,
/// each `#` becomes the number of the copy.
fn grow(value: &mut Value, size: usize) {
    let numbered = |text: &str, number: usize| text.replace('#', &number.to_string());
    *value = match &*value {
        Value::String(text) => text[..1].repeat(size).into(),
        Value::Array(items) => {
            let first = items[0].to_string();
            (0..size)
                .map(|number| serde_json::from_str::<Value>(&numbered(&first, number)).unwrap())
                .collect()
        }
        Value::Object(fields) => {
            let (key, first) = fields.iter().next().unwrap();
            (0..size).map(|number| (numbered(key, number), first.clone())).collect()
        }
        other => panic!("cannot grow {other}"),
    };
}
