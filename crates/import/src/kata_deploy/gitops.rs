//! The Helm charts that k3s's, Flux's and Argo CD's objects install.

use serde_json::{Map, Value};

use crate::error::Error;
use crate::source::{Source, is_blank};

/// A chart, as an object installs it.
pub(super) struct Chart {
    /// The chart's name, or a path or URL that ends with it.
    pub(super) reference: String,
    pub(super) version: Option<String>,
    pub(super) values: Value,
    /// The path of a field that gives more values, which cannot be read from the object.
    pub(super) unread: Option<String>,
}

/// The charts of an object. An object of any other kind has none.
pub(super) fn charts(object: &Source) -> Result<Vec<Chart>, Error> {
    let api_version = first_text(object, "", &["apiVersion"]).unwrap_or_default();
    let kind = first_text(object, "", &["kind"]).unwrap_or_default();
    match (api_version.split('/').next().unwrap_or_default(), kind.as_str()) {
        ("helm.cattle.io", "HelmChart") => Ok(vec![of_k3s(object)]),
        ("helm.cattle.io", "HelmChartConfig") => Ok(vec![Chart {
            reference: first_text(object, "/metadata", &["name"]).unwrap_or_default(),
            // A HelmChartConfig only overrides the values of a HelmChart, so it never shows all of
            // them.
            unread: Some("/spec".to_owned()),
            ..of_k3s(object)
        }]),
        ("helm.toolkit.fluxcd.io", "HelmRelease") => Ok(vec![of_flux(object)]),
        ("argoproj.io", "Application") => {
            let mut paths = object.items("/spec/sources")?;
            if paths.is_empty() {
                paths.push("/spec/source".to_owned());
            }
            Ok(paths.iter().map(|path| of_argo(object, path)).collect())
        }
        _ => Ok(Vec::new()),
    }
}

fn of_k3s(object: &Source) -> Chart {
    let mut chart = Chart {
        reference: first_text(object, "/spec", &["chart"]).unwrap_or_default(),
        version: first_text(object, "/spec", &["version"]),
        values: Value::Object(Map::new()),
        unread: first_set(object, "/spec", &["valuesSecrets"]),
    };
    chart.add_values(object, "/spec/valuesContent");
    chart.add_values(object, "/spec/values");
    for (key, value) in object.peek("/spec/set").as_object().into_iter().flatten() {
        chart.add_parameter("/spec/set", key, value);
    }
    chart
}

fn of_flux(object: &Source) -> Chart {
    let mut chart = Chart {
        reference: first_text(object, "/spec", &["chart/spec/chart", "chartRef/name"])
            .unwrap_or_default(),
        version: first_text(object, "/spec", &["chart/spec/version"]),
        values: Value::Object(Map::new()),
        unread: first_set(
            object,
            "/spec",
            &["valuesFrom", "chart/spec/valuesFiles", "postRenderers"],
        ),
    };
    chart.add_values(object, "/spec/values");
    chart
}

fn of_argo(object: &Source, path: &str) -> Chart {
    // A folder of a Git repository is a chart only if the source has settings for Helm.
    let is_helm = object.peek(path).get("helm").is_some();
    let mut reference = first_text(object, path, &["chart"]);
    if reference.is_none() && is_helm {
        let folder = first_text(object, path, &["path"]).filter(|folder| folder != ".");
        reference = folder.or_else(|| first_text(object, path, &["repoURL"]));
    }
    let mut chart = Chart {
        reference: reference.unwrap_or_default(),
        version: first_text(object, path, &["targetRevision"]),
        values: Value::Object(Map::new()),
        unread: first_set(object, path, &["helm/valueFiles", "helm/fileParameters"]),
    };
    // Argo CD reads only one of the two fields, and prefers `valuesObject`.
    if let Some(values) = first_set(object, path, &["helm/valuesObject", "helm/values"]) {
        chart.add_values(object, &values);
    }
    let parameters = format!("{path}/helm/parameters");
    for parameter in object.peek(&parameters).as_array().into_iter().flatten() {
        let key = parameter["name"].as_str().unwrap_or_default();
        chart.add_parameter(&parameters, key, &parameter["value"]);
    }
    chart
}

impl Chart {
    /// Lays the values at `path` over those so far. They are a map, or the YAML of one.
    fn add_values(&mut self, object: &Source, path: &str) {
        let values = match object.peek(path) {
            Value::String(text) if text.trim().is_empty() => Some(Value::Null),
            Value::String(text) => serde_saphyr::from_str(text).ok(),
            other => Some(other.clone()),
        };
        match values {
            Some(Value::Null) => {}
            Some(values @ Value::Object(_)) => merge(&mut self.values, values),
            Some(_) | None => self.unread = Some(path.to_owned()),
        }
    }

    /// Sets one value as Helm's `--set` does. A list, an index or an escaped dot is not parsed, and
    /// marks the chart's values as `unread`.
    fn add_parameter(&mut self, path: &str, key: &str, value: &Value) {
        let is_list = value.as_str().is_some_and(|text| text.starts_with('{'));
        if is_list || key.contains(['[', '\\']) {
            self.unread = Some(path.to_owned());
            return;
        }
        let value = match value.as_str() {
            Some("true") => Value::Bool(true),
            Some("false") => Value::Bool(false),
            Some("null") => Value::Null,
            Some(text) => text.parse::<u32>().map_or_else(|_| value.clone(), Value::from),
            None => value.clone(),
        };
        set(&mut self.values, &Vec::from_iter(key.split('.')), value);
    }
}

/// Sets the value at `path`, and creates the maps on the way to it.
pub(super) fn set(values: &mut Value, path: &[&str], value: Value) {
    let nest =
        |inner: Value, key: &&str| Value::Object(Map::from_iter([((*key).to_owned(), inner)]));
    merge(values, path.iter().rev().fold(value, nest));
}

/// Merges maps key by key, as Helm does. Any other value replaces what was there.
fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, over) => *base = over,
    }
}

/// The path of the first of `fields` under `path` that holds anything.
fn first_set(object: &Source, path: &str, fields: &[&str]) -> Option<String> {
    let mut paths = fields.iter().map(|field| format!("{path}/{field}"));
    paths.find(|path| !is_blank(object.peek(path)))
}

fn first_text(object: &Source, path: &str, fields: &[&str]) -> Option<String> {
    object.peek(&first_set(object, path, fields)?).as_str().map(str::to_owned)
}
