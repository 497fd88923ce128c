//! The reference of the chart's values, from its schema and its defaults.

use std::fmt::Write;

use serde_json::Value;

use crate::error::{Error, Result, at};
use crate::workspace;

const HEADER: &str = "<!-- Written by `cargo xtask crds` from the chart's schema and values. Do not edit. -->
# The chart's values

A value that is not listed here is refused. The chart can be a dependency of another, and installs once in a cluster.

| Value | Default | Meaning |
|---|---|---|
";

pub(crate) fn page() -> Result<String> {
    let read = |name: &str| {
        let path = workspace::chart().join(name);
        std::fs::read_to_string(&path).map_err(at(&path))
    };
    let schema: Value = serde_json::from_str(&read("values.schema.json")?)?;
    let defaults: Value = serde_saphyr::from_str(&read("values.yaml")?).map_err(Error::Values)?;
    let mut page = HEADER.to_owned();
    rows(&schema, &defaults, "", &mut page)?;
    Ok(page)
}

/// Adds the rows for a group of values. A value with a description gets a row, and a value without
/// one must itself be a group.
fn rows(group: &Value, defaults: &Value, prefix: &str, page: &mut String) -> Result {
    let Some(values) = group["properties"].as_object() else {
        return Err(Error::Undescribed(prefix.trim_end_matches('.').to_owned()));
    };
    for (name, schema) in values {
        let Some(meaning) = schema["description"].as_str() else {
            rows(schema, &defaults[name], &format!("{prefix}{name}."), page)?;
            continue;
        };
        let default = defaults.get(name).map(|default| format!("`{default}`")).unwrap_or_default();
        let choices = schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let choices = Vec::from_iter(choices.map(|choice| format!("`{choice}`"))).join(", ");
        let choices = if choices.is_empty() { choices } else { format!(" One of {choices}.") };
        let _ = writeln!(page, "| `{prefix}{name}` | {default} | {meaning}{choices} |");
    }
    Ok(())
}
