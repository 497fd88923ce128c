//! Puts digests into a manifest's text, and changes no other byte. No I/O.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

use crate::error::Cause;

/// The documents of a text as one list, so that a JSON pointer leads anywhere in it.
pub(crate) fn documents(text: &str) -> Result<Value, Cause> {
    Outline::of(text)?
        .documents
        .into_iter()
        .map(|range| serde_saphyr::from_str::<Value>(&text[range]).map_err(Cause::from))
        .collect()
}

/// The JSON pointer of each artifact of each NodeRuntime in `value`, which is itself at `at`.
pub(crate) fn artifacts(value: &Value, at: &str) -> Vec<String> {
    let item_pointers = |value: &Value, at: &str| {
        Vec::from_iter(
            (0..value.as_array().map_or(0, Vec::len)).map(|index| format!("{at}/{index}")),
        )
    };
    match value {
        Value::Array(items) => items
            .iter()
            .zip(item_pointers(value, at))
            .flat_map(|(item, at)| artifacts(item, &at))
            .collect(),
        _ if value["kind"] == "NodeRuntime" => {
            item_pointers(&value["spec"]["artifacts"], &format!("{at}/spec/artifacts"))
        }
        _ if value["items"].is_array() => artifacts(&value["items"], &format!("{at}/items")),
        _ => Vec::new(),
    }
}

/// The `debug` of the spec that holds the artifact at `pointer`.
pub(crate) fn debug_of(documents: &Value, pointer: &str) -> bool {
    let spec = pointer.rsplit_once("/artifacts/").and_then(|(spec, _)| documents.pointer(spec));
    spec.is_some_and(|spec| spec["debug"] == true)
}

/// Gives the artifact at `pointer` its digest. Returns `None` if the edit would change anything
/// else, as it may where the text has a YAML alias.
pub(crate) fn insert(text: &str, pointer: &str, digest: &str) -> Option<String> {
    let mut expected = documents(text).ok()?;
    expected.pointer_mut(pointer)?["digest"] = digest.into();
    let fields = Outline::of(text).ok()?.fields;
    let field = |key: &str| fields.get(&format!("{pointer}/{key}"));
    let (range, new) = match (field("digest"), field("url").or(field("image"))) {
        (Some(blank), _) => {
            (blank.key.end..blank.value_end.max(blank.key.end + 1), format!(": \"{digest}\""))
        }
        (None, Some(source)) if source.is_in_flow => {
            let key = if source.has_quoted_key { "\"digest\"" } else { "digest" };
            (source.value_end..source.value_end, format!(", {key}: \"{digest}\""))
        }
        (None, Some(source)) => {
            let last = text[..source.value_end].trim_end().len();
            let end = text[last..].find(['\r', '\n']).map_or(text.len(), |offset| last + offset);
            let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
            (end..end, format!("{newline}{:1$}digest: {digest}", "", source.column))
        }
        (None, None) => return None,
    };
    let edited = [text.get(..range.start)?, &new, text.get(range.end..)?].concat();
    (documents(&edited).ok()? == expected).then_some(edited)
}

/// Where the documents and the fields of a YAML text are, in bytes.
#[derive(Default)]
struct Outline {
    documents: Vec<Range<usize>>,
    /// The fields whose value is a scalar or an alias, by JSON pointer.
    fields: BTreeMap<String, Field>,
}

#[derive(Clone)]
struct Field {
    key: Range<usize>,
    column: usize,
    has_quoted_key: bool,
    is_in_flow: bool,
    value_end: usize,
}

/// A list or a map whose end has not been read yet.
struct OpenCollection {
    pointer: String,
    next: Next,
    is_flow: bool,
}

/// The role that the parser's next YAML node has in the open collection.
enum Next {
    Item(usize),
    Key,
    Value(String, Field),
}

impl Outline {
    fn of(text: &str) -> Result<Self, Cause> {
        let mut outline = Self::default();
        let mut open =
            vec![OpenCollection { pointer: String::new(), next: Next::Item(0), is_flow: false }];
        for event in Parser::new_from_str(text) {
            let (event, span) = event?;
            let range = span.byte_range().unwrap_or_default();
            let Some(parent) = open.last_mut() else { break };
            let (next, style) = match event {
                Event::DocumentStart(..) => {
                    let start = outline.documents.last_mut().map_or(0, |last| {
                        last.end = range.start;
                        last.end
                    });
                    outline.documents.push(start..text.len());
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    open.pop();
                    continue;
                }
                Event::Scalar(key, style, ..) if matches!(parent.next, Next::Key) => {
                    let field = Field {
                        key: range,
                        column: span.start.col(),
                        has_quoted_key: style != ScalarStyle::Plain,
                        is_in_flow: parent.is_flow,
                        value_end: 0,
                    };
                    parent.next = Next::Value(key.into_owned(), field);
                    continue;
                }
                Event::Scalar(..) | Event::Alias(_) => (None, StructureStyle::Block),
                Event::SequenceStart(style, ..) => (Some(Next::Item(0)), style),
                Event::MappingStart(style, ..) => (Some(Next::Key), style),
                _ => continue,
            };
            let pointer = match std::mem::replace(&mut parent.next, Next::Key) {
                Next::Item(index) => {
                    parent.next = Next::Item(index + 1);
                    format!("{}/{index}", parent.pointer)
                }
                Next::Value(key, field) => {
                    let pointer = format!("{}/{key}", parent.pointer);
                    if next.is_none() {
                        outline
                            .fields
                            .insert(pointer.clone(), Field { value_end: range.end, ..field });
                    }
                    pointer
                }
                Next::Key => return Err("a key is not plain text".into()),
            };
            if let Some(next) = next {
                open.push(OpenCollection { pointer, next, is_flow: style == StructureStyle::Flow });
            }
        }
        Ok(outline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pinned(text: &str) -> Option<String> {
        let pointers = artifacts(&documents(text).unwrap(), "");
        pointers
            .iter()
            .try_fold(text.to_owned(), |text, pointer| insert(&text, pointer, "sha256:1"))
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
    fn an_artifact_that_is_used_elsewhere_too_is_left_alone() {
        assert_eq!(
            pinned("{kind: NodeRuntime, spec: {artifacts: [&a {url: a}], other: *a}}"),
            None
        );
    }
}
