//! Finds what can be converted in a stream of documents.

use serde_json::{Value, json};
use shimwright_api::{MAX_MANIFEST_BYTES, Name, NodeRuntimeSpec};

use crate::error::{Cause, Error};
use crate::source::{Note, Source};
use crate::{cc_runtime, kata_config, kata_deploy, onload, shim};

/// The result of an import.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Imported {
    /// The NodeRuntimes. A URL's artifact lacks its digest where the source had none.
    pub runtimes: Vec<Value>,
    /// What was left out or changed, and the documents that were skipped.
    pub notes: Vec<Note>,
}

/// Converts one kind of resource to the spec of the NodeRuntime of the given name.
type Converter = fn(&mut Source, &Name) -> Result<Value, Error>;

/// Converts each document of a known kind, and skips the rest.
///
/// # Errors
///
/// Fails if the text is too long or cannot be parsed, or holds nothing to convert. Also fails if a
/// document has a wrong field, would make an invalid NodeRuntime, or would make one of the same
/// name as another.
pub fn import(text: &str) -> Result<Imported, Error> {
    if text.len() > MAX_MANIFEST_BYTES {
        return Err(Error::TooLarge);
    }
    // An excerpt of the text in an error could put a secret in a log.
    let options = serde_saphyr::options! { with_snippet: false };
    let mut documents: Vec<Value> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| Error::Syntax(error.into()))?;
    let mut imported = Imported::default();
    documents.reverse();
    while let Some(mut document) = documents.pop() {
        if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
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
            (None, _) => "A document with no kind".to_owned(),
        };
        if let Some(convert) = converter(&document) {
            let mut source = Source::new(title, document);
            let name = take_name(&mut source)?;
            let spec = convert(&mut source, &name)?;
            return self.add_runtime(source, name, spec);
        }
        let found = kata_deploy::find_values(&title, document)?;
        if found.is_empty() {
            let message =
                "skipped: it is not a resource of an installer that can be imported".to_owned();
            self.notes.push(Note { document: title, field: String::new(), message });
        }
        for mut source in found {
            let kata_deploy::NamedSpec { name, spec } = kata_deploy::convert(&mut source)?;
            self.add_runtime(source, name, spec)?;
        }
        Ok(())
    }

    fn add_runtime(&mut self, source: Source, name: Name, mut spec: Value) -> Result<(), Error> {
        prune(&mut spec);
        validate(&spec)
            .map_err(|cause| Error::Invalid { document: source.name().to_owned(), cause })?;
        if self.runtimes.iter().any(|runtime| runtime["metadata"]["name"] == name.as_str()) {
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

/// Takes the fields that every Kubernetes object has, and returns the NodeRuntime's name.
fn take_name(source: &mut Source) -> Result<Name, Error> {
    source.take::<Value>("/apiVersion")?;
    source.take::<Value>("/kind")?;
    let old: String = source.require("/metadata/name")?;
    let name: Name =
        old.replace('.', "-").parse().map_err(|error| source.error("/metadata/name", error))?;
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
        "they could make a tool such as Helm take the NodeRuntime for its own; copy those that you need",
    );
    source.leave(
        "",
        &["metadata", "status"],
        "the rest of it is the cluster's record of the old object",
    );
    Ok(name)
}

/// Removes the fields that are null, false or empty. An empty string stays, since it is a valid
/// label value, and so does everything inside `options`.
fn prune(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(fields) => {
            for (key, field) in fields.iter_mut() {
                if key != "options" {
                    prune(field);
                }
            }
            fields.retain(|_, field| !says_nothing(field));
        }
        _ => {}
    }
}

fn says_nothing(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

/// Validates a spec. A URL's digest may still be missing, since it can be looked up afterwards.
fn validate(spec: &Value) -> Result<(), Cause> {
    let mut spec = spec.clone();
    let artifacts = spec.get_mut("artifacts").and_then(Value::as_array_mut).into_iter().flatten();
    for artifact in
        artifacts.filter(|artifact| artifact["digest"].is_null() && artifact["url"].is_string())
    {
        artifact["digest"] = json!(format!("sha256:{:064}", 0));
    }
    let spec: NodeRuntimeSpec = serde_json::from_value(spec)?;
    spec.payload()?;
    Ok(())
}
