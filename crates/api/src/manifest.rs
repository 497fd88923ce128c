//! Reading manifests with no API server to check them.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{Name, NodeRuntime, NodeRuntimeSpec, Payload, SpecError};

/// The longest text that [`parse_manifests`] takes.
pub const MAX_MANIFEST_BYTES: usize = 4 << 20;

/// A valid NodeRuntime from a file.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Manifest {
    /// Its name.
    pub name: Name,
    /// Its spec.
    pub spec: NodeRuntimeSpec,
    /// The part of its spec that reaches a node.
    pub payload: Payload,
}

/// Why a file is not a usable set of NodeRuntimes.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ManifestError {
    /// It is longer than [`MAX_MANIFEST_BYTES`].
    #[error("it is larger than {} MiB", MAX_MANIFEST_BYTES >> 20)]
    TooLarge,
    /// It is neither YAML nor JSON.
    #[error("it is not valid YAML or JSON: {0}")]
    Syntax(String),
    /// It has no NodeRuntime.
    #[error("it holds no NodeRuntime (apiVersion: shimwright.dev/v1alpha1, kind: NodeRuntime)")]
    Empty,
    /// A document has a field that is missing, unknown or wrong.
    #[error("document {0}: {1}")]
    Field(usize, String),
    /// A spec breaks a rule.
    #[error("NodeRuntime {0}: {1}")]
    Spec(Name, SpecError),
    /// Two documents have one name.
    #[error("NodeRuntime {0} is there twice; keep one")]
    Duplicate(Name),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    api_version: String,
    kind: String,
    metadata: Metadata,
    spec: NodeRuntimeSpec,
    #[serde(default, rename = "status")]
    _status: IgnoredAny,
}

#[derive(Deserialize)]
struct Metadata {
    name: Name,
}

/// Reads the NodeRuntimes of a YAML or JSON file: one, several documents, or a `List`.
///
/// Objects of other API groups are skipped, so a file may hold a runtime beside its workloads.
pub fn parse_manifests(text: &str) -> Result<Vec<Manifest>, ManifestError> {
    if text.len() > MAX_MANIFEST_BYTES {
        return Err(ManifestError::TooLarge);
    }
    // kubectl reads 0755 as octal.
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    let documents: Vec<Value> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| ManifestError::Syntax(error.to_string()))?;
    let mut manifests = Vec::<Manifest>::new();
    for (number, document) in (1..).zip(documents) {
        for object in objects(document).into_iter().filter(|object| !is_foreign(object)) {
            let (name, spec) =
                parse(object).map_err(|cause| ManifestError::Field(number, cause))?;
            let payload =
                spec.payload().map_err(|cause| ManifestError::Spec(name.clone(), cause))?;
            if manifests.iter().any(|earlier| earlier.name == name) {
                return Err(ManifestError::Duplicate(name));
            }
            manifests.push(Manifest { name, spec, payload });
        }
    }
    if manifests.is_empty() { Err(ManifestError::Empty) } else { Ok(manifests) }
}

fn objects(mut document: Value) -> Vec<Value> {
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    match document.get_mut("items") {
        Some(Value::Array(items)) if is_list => std::mem::take(items),
        _ => Vec::from_iter(Some(document).filter(|it| !it.is_null())),
    }
}

fn is_foreign(object: &Value) -> bool {
    let (Some(version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str())
    else {
        return false;
    };
    !version.starts_with("shimwright.") && kind != "NodeRuntime"
}

fn parse(mut object: Value) -> Result<(Name, NodeRuntimeSpec), String> {
    use kube::Resource;

    if !object.is_object() {
        return Err("expected a Kubernetes object, with apiVersion, kind and spec".to_owned());
    }
    drop_null_fields(&mut object);
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path<'_>| unknown.push(field_path(&path));
    let parsed: Result<Document, _> =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(object, &mut note));
    // A misspelt field often causes a missing one, so it is the better thing to report.
    if let Some(field) = unknown.iter().find(|it| !it.starts_with("metadata.") && *it != "status") {
        return Err(format!("unknown field {field}; check its spelling and indentation"));
    }
    let document = parsed.map_err(|error| error.to_string())?;
    let (version, kind) = (NodeRuntime::api_version(&()), NodeRuntime::kind(&()));
    if document.api_version != version || document.kind != kind {
        let found = format_args!("{} {}", document.api_version, document.kind);
        return Err(format!("expected {version} {kind}, and found {found}"));
    }
    Ok((document.metadata.name, document.spec))
}

/// The API server reads `field:` with nothing after it as no field at all, outside of options.
fn drop_null_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            let typed = fields.iter_mut().filter(|(key, _)| *key != "options");
            typed.for_each(|(_, value)| drop_null_fields(value));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_null_fields),
        _ => {}
    }
}

fn field_path(path: &serde_ignored::Path<'_>) -> String {
    use serde_ignored::Path;

    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_path(parent)),
        Path::Map { parent: Path::Root, key } => key.clone(),
        Path::Map { parent, key } => format!("{}.{key}", field_path(parent)),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => field_path(parent),
    }
}
