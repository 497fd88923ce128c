//! Finds what can be converted in a stream of documents.

use serde_json::{Value, json};
use shimwright_api::{MAX_MANIFEST_BYTES, Name, NodeRuntimeSpec};

use crate::source::{Note, Source};
use crate::{cc_runtime, kata_config, kata_deploy, onload, shim};

/// What a stream came to.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Imported {
    /// The NodeRuntimes. A URL's artifact lacks its digest where the source had none.
    pub runtimes: Vec<Value>,
    /// What was left out or changed, and the documents that were skipped.
    pub notes: Vec<Note>,
}

/// Why a stream cannot be converted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("it is larger than {} MiB", MAX_MANIFEST_BYTES >> 20)]
    TooLarge,
    #[error("it is not valid YAML or JSON: {0}")]
    Syntax(String),
    #[error(
        "it holds no Shim, CcRuntime, KataConfig or Onload, and no values of kata-deploy's; for those, use `helm get values --all`"
    )]
    Empty,
    #[error("{document}: {field}: {cause}")]
    Field { document: String, field: String, cause: String },
    #[error("{document} would make a NodeRuntime that is not valid: {cause}")]
    Invalid { document: String, cause: String },
    #[error("two documents would make the NodeRuntime {0}; rename one")]
    Duplicate(Name),
}

type Converter = fn(&mut Source, &Name) -> Result<Value, Error>;

/// Converts each document that it knows, and skips the rest.
pub fn import(text: &str) -> Result<Imported, Error> {
    if text.len() > MAX_MANIFEST_BYTES {
        return Err(Error::TooLarge);
    }
    let mut documents: Vec<Value> =
        serde_saphyr::from_str_multiple(text).map_err(|it| Error::Syntax(it.to_string()))?;
    let mut imported = Imported::default();
    documents.reverse();
    while let Some(mut document) = documents.pop() {
        if document["kind"].as_str().is_some_and(|it| it.ends_with("List"))
            && let Some(Value::Array(items)) = document.get_mut("items")
        {
            documents.extend(items.drain(..).rev());
        } else if !document.is_null() {
            imported.add(document)?;
        }
    }
    if imported.runtimes.is_empty() { Err(Error::Empty) } else { Ok(imported) }
}

fn converter(document: &Value) -> Option<Converter> {
    let group = document["apiVersion"].as_str()?.split('/').next()?;
    match (group, document["kind"].as_str()?) {
        ("runtime.spinkube.dev" | "runtime.kwasm.sh", "Shim") => Some(shim::convert),
        ("confidentialcontainers.org", "CcRuntime") => Some(cc_runtime::convert),
        ("kataconfiguration.openshift.io", "KataConfig") => Some(kata_config::convert),
        ("onload.amd.com", "Onload") => Some(onload::convert),
        _ => None,
    }
}

impl Imported {
    fn add(&mut self, document: Value) -> Result<(), Error> {
        let title = match (document["kind"].as_str(), document["metadata"]["name"].as_str()) {
            (Some(kind), Some(name)) => format!("{kind} {name}"),
            (Some(kind), None) => kind.to_owned(),
            (None, _) if kata_deploy::are_values(&document) => "kata-deploy's values".to_owned(),
            (None, _) => "A document with no kind".to_owned(),
        };
        let (known, are_values) = (converter(&document), kata_deploy::are_values(&document));
        let mut source = Source::new(title.clone(), document);
        let (name, mut spec) = match known {
            Some(convert) => {
                let name = name_of(&mut source)?;
                convert(&mut source, &name).map(|spec| (name, spec))?
            }
            None if are_values => kata_deploy::convert(&mut source)?,
            None => {
                let message = "skipped: it is no installer's resource".to_owned();
                self.notes.push(Note { document: title, field: String::new(), message });
                return Ok(());
            }
        };
        prune(&mut spec);
        check(&spec).map_err(|cause| Error::Invalid { document: title, cause })?;
        if self.runtimes.iter().any(|it| it["metadata"]["name"] == name.as_str()) {
            return Err(Error::Duplicate(name));
        }
        self.runtimes.push(json!({
            "apiVersion": "shimwright.dev/v1alpha1",
            "kind": "NodeRuntime",
            "metadata": {"name": name},
            "spec": spec,
        }));
        self.notes.extend(source.into_notes());
        Ok(())
    }
}

fn name_of(source: &mut Source) -> Result<Name, Error> {
    source.take::<Value>("/apiVersion")?;
    source.take::<Value>("/kind")?;
    let old: String = source.require("/metadata/name")?;
    let name: Name =
        old.replace('.', "-").parse().map_err(|it| source.error("/metadata/name", it))?;
    if name != old.as_str() {
        source.note(
            "/metadata/name",
            format_args!("is {name} now: a NodeRuntime's name has no dots"),
        );
    }
    source.leave("/metadata", &["namespace"], "a NodeRuntime is in no namespace");
    source.leave(
        "/metadata",
        &["labels", "annotations"],
        "they may tell a tool that it manages the object",
    );
    source.leave(
        "",
        &["metadata", "status"],
        "the rest of it is the cluster's record of the old object",
    );
    Ok(name)
}

/// Takes out the fields that say nothing. Labels and options are data, and stay as they are.
fn prune(value: &mut Value) {
    let says_nothing = |it: &Value| {
        matches!(it, Value::Null | Value::Bool(false))
            || it.as_array().is_some_and(Vec::is_empty)
            || it.as_object().is_some_and(|it| it.is_empty())
    };
    match value {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(fields) => {
            fields.iter_mut().filter(|it| it.0 != "options").for_each(|it| prune(it.1));
            fields.retain(|_, it| !says_nothing(it));
        }
        _ => {}
    }
}

/// As the API server would, but for the digests that are still to be found.
fn check(spec: &Value) -> Result<(), String> {
    let mut spec = spec.clone();
    let artifacts = spec.get_mut("artifacts").and_then(Value::as_array_mut).into_iter().flatten();
    for artifact in artifacts.filter(|it| it["digest"].is_null() && it["url"].is_string()) {
        artifact["digest"] = json!(format!("sha256:{:064}", 0));
    }
    let spec: NodeRuntimeSpec = serde_json::from_value(spec).map_err(|it| it.to_string())?;
    spec.payload().map(drop).map_err(|it| it.to_string())
}
