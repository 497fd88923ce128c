//! The objects, the NodeRuntimes and the artifacts in a file's documents. No I/O.
//!
//! They are read from plain JSON, since a manifest that lacks its digests is not valid yet.

use serde_json::Value;
use shimwright_api::{ArtifactUrl, objects_in};

use crate::yaml::Edit;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum SourceKind {
    Url,
    Image,
}

impl SourceKind {
    fn field(self) -> &'static str {
        match self {
            Self::Url => "url",
            Self::Image => "image",
        }
    }
}

/// One artifact, and all that its digest depends on.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Artifact {
    /// The artifact's JSON pointer in the documents.
    pub(crate) pointer: String,
    pub(crate) kind: SourceKind,
    /// The URL, or the image without any `@` and digest.
    pub(crate) source: String,
    pub(crate) digest: Option<String>,
    has_digest_in_name: bool,
    /// Whether another artifact of the runtime gives a digest for this image, which then holds for
    /// both.
    pub(crate) is_pinned_by_sibling: bool,
    /// The artifact as the file has it.
    pub(crate) json: Value,
    /// The value of `$(debug)` in the artifact's runtime.
    pub(crate) debug: bool,
}

/// Each object in the documents, with its JSON pointer.
pub(crate) fn objects(documents: &Value) -> Vec<(String, &Value)> {
    let mut objects = Vec::new();
    for (index, document) in documents.as_array().into_iter().flatten().enumerate() {
        for (pointer, object) in objects_in(document) {
            objects.push((format!("/{index}{pointer}"), object));
        }
    }
    objects
}

/// Each NodeRuntime in the documents, with its JSON pointer.
pub(crate) fn runtimes(documents: &Value) -> Vec<(String, &Value)> {
    let mut found = objects(documents);
    found.retain(|(_, object)| object["kind"] == "NodeRuntime");
    found
}

/// The artifacts of each NodeRuntime in the documents.
pub(crate) fn all(documents: &Value) -> Vec<Artifact> {
    let runtimes = runtimes(documents).into_iter();
    runtimes.flat_map(|(pointer, runtime)| of_runtime(&pointer, runtime)).collect()
}

/// The artifacts of the NodeRuntime at `pointer`, except those that name no source.
pub(crate) fn of_runtime(pointer: &str, runtime: &Value) -> Vec<Artifact> {
    let spec = &runtime["spec"];
    let listed = spec["artifacts"].as_array().into_iter().flatten().enumerate();
    listed
        .filter_map(|(index, json)| {
            Artifact::read(format!("{pointer}/spec/artifacts/{index}"), json, spec)
        })
        .collect()
}

/// The repository and the tag of an image that has no digest in its name.
pub(crate) fn split_tag(image: &str) -> (&str, Option<&str>) {
    match image.rsplit_once(':') {
        // A colon that is followed by a slash starts a port.
        Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag)),
        _ => (image, None),
    }
}

/// A source that is safe to print: with no password, and no query, which may hold a signature.
pub(crate) fn redacted(source: &str) -> String {
    let source = source.split('?').next().unwrap_or_default();
    // A valid URL holds no password, so an `@` in one is part of its path.
    if let Some((scheme, rest)) = source.split_once("://")
        && let Some((_credentials, location)) = rest.rsplit_once('@')
        && source.parse::<ArtifactUrl>().is_err()
    {
        return format!("{scheme}://{location}");
    }
    source.to_owned()
}

fn digest_field(artifact: &Value) -> Option<&str> {
    artifact["digest"].as_str().filter(|digest| !digest.is_empty())
}

impl Artifact {
    fn read(pointer: String, json: &Value, spec: &Value) -> Option<Self> {
        let kind = if json["url"].is_string() { SourceKind::Url } else { SourceKind::Image };
        let written = json[kind.field()].as_str()?;
        let (source, in_name) = match written.split_once('@') {
            Some((name, digest)) if kind == SourceKind::Image => (name, Some(digest)),
            _ => (written, None),
        };
        let digest = in_name.or(digest_field(json));
        let mut siblings = spec["artifacts"].as_array().into_iter().flatten();
        let is_pinned_by_sibling = kind == SourceKind::Image
            && digest.is_none()
            && siblings.any(|other| other["image"] == written && digest_field(other).is_some());
        Some(Self {
            pointer,
            kind,
            source: source.to_owned(),
            digest: digest.map(str::to_owned),
            has_digest_in_name: in_name.is_some(),
            is_pinned_by_sibling,
            json: json.clone(),
            debug: spec["debug"] == true,
        })
    }

    pub(crate) fn arch(&self) -> Option<&str> {
        self.json["arch"].as_str()
    }

    /// Whether the cluster refuses the artifact for want of a digest.
    pub(crate) fn needs_digest(&self) -> bool {
        self.kind == SourceKind::Url && self.digest.is_none()
    }

    pub(crate) fn has_digest(&self, digest: &str) -> bool {
        self.digest.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(digest))
    }

    /// The same artifact at another source. Its digest is still the old source's.
    pub(crate) fn at(&self, source: String) -> Self {
        Self { source, ..self.clone() }
    }

    /// Writes a digest where the artifact has one, or else below its source.
    pub(crate) fn digest_edit(&self, digest: &str) -> Edit {
        if self.has_digest_in_name {
            return self.source_edit(format!("{}@{digest}", self.source));
        }
        let pointer = format!("{}/digest", self.pointer);
        Edit { pointer, value: digest.to_owned(), after: Some(self.kind.field()) }
    }

    /// Writes the artifact's source, and a digest if one is given.
    pub(crate) fn edits(&self, digest: Option<&str>) -> Vec<Edit> {
        let mut edits = Vec::new();
        if !self.has_digest_in_name || digest.is_none() {
            edits.push(self.source_edit(self.source.clone()));
        }
        edits.extend(digest.map(|digest| self.digest_edit(digest)));
        edits
    }

    fn source_edit(&self, value: String) -> Edit {
        Edit { pointer: format!("{}/{}", self.pointer, self.kind.field()), value, after: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml;

    fn pinned(text: &str) -> Option<String> {
        let artifacts = all(&yaml::documents(text).unwrap());
        let edits = artifacts.iter().map(|artifact| artifact.digest_edit("sha256:1"));
        yaml::apply(text, &Vec::from_iter(edits))
    }

    const MANIFEST: &str = r#"# Café.
kind: Other
---
---
kind: NodeRuntime
spec:
  artifacts:
    - url: https://a # why
      to: a
    -   image: &image "b:1"
    - {image: *image, to: c} # flow
    - url: >-
        https://d

    - digest: # later
      url: https://e
    - {"url": "https://f", "digest": ""}
    - {"url": "https://g"}"#;

    #[test]
    fn only_the_digests_are_new() {
        insta::assert_snapshot!(pinned(MANIFEST).unwrap());
        let on_windows = |text: &str| text.replace('\n', "\r\n");
        assert_eq!(
            pinned(&on_windows(MANIFEST)),
            pinned(MANIFEST).map(|pinned| on_windows(&pinned))
        );
        assert_eq!(
            pinned(&format!("\u{feff}{MANIFEST}")),
            pinned(MANIFEST).map(|pinned| format!("\u{feff}{pinned}"))
        );
    }

    #[test]
    fn the_items_of_a_list_count_and_those_of_another_object_do_not() {
        let items = "items: [{kind: Pod}, {kind: NodeRuntime}]";
        let text = format!("kind: Template\n{items}\n---\nkind: List\n{items}\n");
        let documents = yaml::documents(&text).unwrap();
        let pointers = runtimes(&documents).into_iter().map(|(pointer, _)| pointer);
        assert_eq!(Vec::from_iter(pointers), ["/1/items/1"]);
    }

    #[test]
    fn no_part_of_a_password_or_a_query_is_printed() {
        assert_eq!(redacted("https://me:p@ss@a.example/b?key=c"), "https://a.example/b");
        assert_eq!(redacted("https://a.example/b@1?key=c"), "https://a.example/b@1");
    }

    #[test]
    fn an_artifact_that_is_used_elsewhere_too_is_left_alone() {
        assert_eq!(
            pinned("{kind: NodeRuntime, spec: {artifacts: [&a {url: a}], other: *a}}"),
            None
        );
    }

    #[test]
    fn a_digest_in_an_images_name_is_renewed_there() {
        let text = "{kind: NodeRuntime, spec: {artifacts: [{image: 'a:1@sha256:0'}]}}";
        assert_eq!(pinned(text), Some(text.replace("sha256:0", "sha256:1")));
    }

    #[test]
    fn an_artifact_that_merges_another_shares_its_digest() {
        let text =
            "kind: NodeRuntime\nspec:\n  artifacts:\n    - &a {url: a}\n    - {<<: *a, to: b}";
        assert_eq!(pinned(text), Some(text.replace("url: a", "url: a, digest: \"sha256:1\"")));
    }
}
