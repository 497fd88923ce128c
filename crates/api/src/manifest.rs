//! Reading manifests with no API server to check them.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::installation::payload::Payload;
use crate::spec::runtime::{NodeRuntime, NodeRuntimeSpec};
use crate::types::text::Name;
use crate::validation::error::SpecError;
use crate::validation::presence;

/// The longest text that [`parse_manifests`] takes.
pub const MAX_MANIFEST_BYTES: usize = 4 << 20;

/// A NodeRuntime that has been validated, from a file or from [`Manifest::new`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Manifest {
    /// The NodeRuntime's name.
    pub name: Name,
    /// The NodeRuntime's spec.
    pub spec: NodeRuntimeSpec,
    /// The part of the spec that reaches a node.
    pub payload: Payload,
}

impl Manifest {
    /// Validates a spec that a program has built.
    ///
    /// # Errors
    ///
    /// Returns the first rule that the spec breaks.
    pub fn new(name: Name, spec: NodeRuntimeSpec) -> Result<Self, SpecError> {
        spec.rollout.time_zones()?;
        Self::for_node(name, spec)
    }

    /// Validates all but the time zones, which mean nothing on a node.
    fn for_node(name: Name, spec: NodeRuntimeSpec) -> Result<Self, SpecError> {
        let payload = spec.payload()?;
        Ok(Self { name, spec, payload })
    }
}

/// Why a file is not a usable set of NodeRuntimes.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ManifestError {
    /// The file is longer than [`MAX_MANIFEST_BYTES`].
    #[error("it is larger than {} MiB", MAX_MANIFEST_BYTES >> 20)]
    TooLarge,
    /// The file is not text in an encoding that kubectl reads.
    #[error("it is neither UTF-8, nor UTF-16 with a byte-order mark; save it as UTF-8")]
    Encoding,
    /// The file is neither YAML nor JSON.
    #[error("it is not valid YAML or JSON: {0}")]
    Syntax(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The file holds no NodeRuntime.
    #[error("it holds no NodeRuntime (apiVersion: shimwright.dev/v1alpha1, kind: NodeRuntime)")]
    Empty,
    /// A document, counted from 1, has a field that is missing, unknown or wrong.
    #[error("document {0}: {1}")]
    Field(usize, #[source] DocumentError),
    /// A spec breaks a rule.
    #[error("NodeRuntime {0}: {1}")]
    Spec(Name, #[source] SpecError),
    /// Two documents have one name.
    #[error("NodeRuntime {0} is there twice; keep one")]
    Duplicate(Name),
}

/// Why one document is not a NodeRuntime.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DocumentError {
    /// The document is a scalar or a list.
    #[error("expected a Kubernetes object, with apiVersion, kind and spec")]
    NotAnObject,
    /// The API has no field at this path.
    #[error("unknown field {0}; check its spelling and indentation")]
    UnknownField(String),
    /// A field is missing, or its value is not valid.
    #[error(transparent)]
    InvalidField(Box<dyn std::error::Error + Send + Sync>),
    /// The document has another `apiVersion` or `kind`.
    #[error("expected {expected}, and found {found}")]
    WrongKind {
        /// The `apiVersion` and `kind` of a NodeRuntime.
        expected: String,
        /// The document's `apiVersion` and `kind`.
        found: String,
    },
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
///
/// # Errors
///
/// Fails if the text is too long or cannot be parsed, if it holds no NodeRuntime or two of one
/// name, or if any NodeRuntime is not valid.
pub fn parse_manifests(text: &str) -> Result<Vec<Manifest>, ManifestError> {
    parse_with(text, Manifest::new)
}

/// Reads NodeRuntimes as [`parse_manifests`] does, but does not look up the time zones of
/// `rollout.windows`. A program that changes only its own node needs none, and with this it carries
/// no time zone database.
///
/// # Errors
///
/// Fails as [`parse_manifests`] does, except for an unknown time zone.
pub fn parse_manifests_for_node(text: &str) -> Result<Vec<Manifest>, ManifestError> {
    parse_with(text, Manifest::for_node)
}

fn parse_with(
    text: &str,
    validate: fn(Name, NodeRuntimeSpec) -> Result<Manifest, SpecError>,
) -> Result<Vec<Manifest>, ManifestError> {
    if text.len() > MAX_MANIFEST_BYTES {
        return Err(ManifestError::TooLarge);
    }
    let mut manifests = Vec::<Manifest>::new();
    for (number, document) in (1..).zip(documents(text)?) {
        for (_, object) in
            objects_in(&document).into_iter().filter(|(_, object)| !is_foreign(object))
        {
            let mut object = object.clone();
            drop_null_fields(&mut object);
            let Document { metadata: Metadata { name }, spec, .. } =
                parse(&object).map_err(|cause| ManifestError::Field(number, cause))?;
            let in_runtime = |cause| ManifestError::Spec(name.clone(), cause);
            let manifest = validate(name.clone(), spec).map_err(in_runtime)?;
            presence::violations(&manifest.spec, &object["spec"]).first().map_err(in_runtime)?;
            if manifests.iter().any(|earlier| earlier.name == name) {
                return Err(ManifestError::Duplicate(name));
            }
            manifests.push(manifest);
        }
    }
    if manifests.is_empty() { Err(ManifestError::Empty) } else { Ok(manifests) }
}

/// The documents of a YAML or JSON text.
pub(crate) fn documents(text: &str) -> Result<Vec<Value>, ManifestError> {
    // kubectl reads 0755 as an octal number, and a file must mean the same here. An excerpt of the
    // text in an error could put a secret in a log.
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| ManifestError::Syntax(error.into()))
}

/// The objects in a document, each with its JSON pointer: the items of a `List`, or the document
/// itself unless it is empty.
pub fn objects_in(document: &Value) -> Vec<(String, &Value)> {
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    if is_list && let Some(items) = document["items"].as_array() {
        let items = items.iter().enumerate();
        return items.map(|(index, item)| (format!("/items/{index}"), item)).collect();
    }
    if document.is_null() { Vec::new() } else { vec![(String::new(), document)] }
}

/// Whether an object is meant as a NodeRuntime, even if its kind or `apiVersion` is misspelt.
pub(crate) fn is_ours(object: &Value) -> bool {
    object.as_object().into_iter().flatten().any(|(key, value)| {
        let value = value.as_str().unwrap_or_default().trim().to_ascii_lowercase();
        key.eq_ignore_ascii_case("apiVersion") && value.starts_with("shimwright")
            || key.eq_ignore_ascii_case("kind") && value == "noderuntime"
    })
}

/// Whether an object clearly belongs to another API. A misspelt NodeRuntime is not foreign, so that
/// it is refused and not skipped.
pub(crate) fn is_foreign(object: &Value) -> bool {
    object["apiVersion"].is_string() && object["kind"].is_string() && !is_ours(object)
}

fn parse(object: &Value) -> Result<Document, DocumentError> {
    use kube::Resource;

    if !object.is_object() {
        return Err(DocumentError::NotAnObject);
    }
    let mut unknown = Vec::new();
    let mut on_unknown = |path: serde_ignored::Path<'_>| unknown.push(field_path(&path));
    let parsed: Result<Document, _> =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(object, &mut on_unknown));
    // A misspelt field often causes a missing one, so the misspelling is reported first.
    if let Some(field) =
        unknown.into_iter().find(|path| !path.starts_with("metadata.") && path != "status")
    {
        return Err(DocumentError::UnknownField(field));
    }
    let document = parsed.map_err(|error| DocumentError::InvalidField(error.into()))?;
    let version = NodeRuntime::api_version(&());
    let kind = NodeRuntime::kind(&());
    if document.api_version != version || document.kind != kind {
        return Err(DocumentError::WrongKind {
            expected: format!("{version} {kind}"),
            found: format!("{} {}", document.api_version, document.kind),
        });
    }
    Ok(document)
}

/// Removes null fields, because the API server reads `field:` with no value as an absent field. The
/// API server keeps the nulls in free-form `options`, so they are kept here too.
pub(crate) fn drop_null_fields(value: &mut Value) {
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

/// Spells a path as the API server does, such as `spec.classes[0].name`.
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
