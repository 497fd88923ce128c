//! Carries changes that were made to a text's documents back into the text.

use serde_json::Value;

use crate::yaml::edit::{Edit, Splice, apply, line_end, spliced};
use crate::yaml::outline::{Node, Outline, documents};

/// A change of one field that an [`Edit`] cannot make.
enum Change {
    /// The key `url` becomes `image`, and so keeps its place and its comment.
    UrlToImage,
    Remove,
    /// Some lines of a block of text change, and their number does not.
    Lines {
        old: String,
        new: String,
    },
}

/// How the documents of a text differ from those that it should have.
#[derive(Default)]
struct Differences {
    /// Each change, with the JSON pointer of its field.
    changes: Vec<(String, Change)>,
    edits: Vec<Edit>,
}

/// Edits `text` so that its documents are `wanted`, which may differ from them in string fields.
/// Returns `None` if that cannot be done field by field, as where a YAML alias stands for a map of
/// which only one use changes.
pub(crate) fn reshape(text: &str, wanted: &Value) -> Option<String> {
    let mut differences = Differences::default();
    differences.collect(&documents(text).ok()?, wanted, "");
    let mut text = text.to_owned();
    for (pointer, change) in &differences.changes {
        // A field of an aliased map has no node. It changes with the anchor's, or not at all.
        if let Some(node) = Outline::of(&text).ok()?.nodes.get(pointer) {
            text = spliced(&text, splice_for(change, &text, node)?)?;
        }
    }
    // An anchor must be edited before its aliases. New fields have no node, and come last.
    let outline = Outline::of(&text).ok()?;
    differences.edits.sort_by_key(|edit| {
        outline.nodes.get(&edit.pointer).map_or(usize::MAX, |node| node.range.start)
    });
    let text = apply(&text, &differences.edits)?;
    if documents(&text).ok()? == *wanted { Some(text) } else { None }
}

impl Differences {
    fn collect(&mut self, present: &Value, wanted: &Value, at: &str) {
        if let (Value::Array(present), Value::Array(wanted)) = (present, wanted) {
            for (index, (old, new)) in present.iter().zip(wanted).enumerate() {
                self.collect(old, new, &format!("{at}/{index}"));
            }
        }
        let (Value::Object(old_fields), Value::Object(new_fields)) = (present, wanted) else {
            return;
        };
        for key in old_fields.keys().filter(|key| !new_fields.contains_key(key.as_str())) {
            let change = if key == "url" { Change::UrlToImage } else { Change::Remove };
            self.changes.push((format!("{at}/{key}"), change));
        }
        for (key, new) in new_fields {
            let pointer = format!("{at}/{key}");
            match (&present[key], new) {
                (old, _) if old == new => {}
                (Value::String(old), Value::String(new)) if old.contains('\n') => {
                    let change = Change::Lines { old: old.clone(), new: new.clone() };
                    self.changes.push((pointer, change));
                }
                (_, Value::String(new)) => {
                    let follows_digest = key != "digest" && new_fields.contains_key("digest");
                    let after = Some(if follows_digest { "digest" } else { "image" });
                    self.edits.push(Edit { pointer, value: new.clone(), after });
                }
                (old, _) => self.collect(old, new, &pointer),
            }
        }
    }
}

/// The bytes of `text` that a change replaces, and what it puts there.
fn splice_for(change: &Change, text: &str, node: &Node) -> Option<Splice> {
    let key = node.key.as_ref()?;
    match change {
        Change::UrlToImage => {
            Some((key.range.clone(), text.get(key.range.clone())?.replace("url", "image")))
        }
        Change::Lines { old, new } => {
            let mut block = text.get(node.range.clone())?.to_owned();
            for (old, new) in old.lines().zip(new.lines()).filter(|(old, new)| old != new) {
                block = block.replacen(old, new, 1);
            }
            Some((node.range.clone(), block))
        }
        Change::Remove => {
            let before = text.get(..key.range.start)?;
            let value_end = text.get(..node.range.end)?.trim_end().len();
            if key.is_in_flow {
                let start = before.trim_end().strip_suffix(',')?.len();
                return Some((start..value_end, String::new()));
            }
            let start =
                before.trim_end_matches(' ').strip_suffix('\n')?.trim_end_matches('\r').len();
            Some((start..line_end(text, value_end), String::new()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEFORE: &str = r#"# Café.
artifacts:
  - url: https://a.example/a # why
    digest: sha256:1
    secretRef: old # gone
  - image: &payload q.example/b:1 # kept
    to: b
  - {image: *payload, secretRef: old}
  - {"url": "https://a.example/c", "digest": "sha256:2"}
dockerfile: |
  # Mine.
  FROM debian
  RUN make
"#;
    const AFTER: &str = r#"# Café.
artifacts:
  - image: m.example/a:1 # why
    digest: sha256:3
  - image: &payload m.example/b:1 # kept
    digest: sha256:4
    secretRef: new
    to: b
  - {image: *payload, digest: "sha256:4"}
  - {"image": "m.example/c:1", "digest": "sha256:5"}
dockerfile: |
  # Mine.
  FROM m.example/debian@sha256:6
  RUN make
"#;

    #[test]
    fn only_the_changed_fields_are_new() {
        for newline in ["\n", "\r\n"] {
            let [before, after] = [BEFORE, AFTER].map(|text| text.replace('\n', newline));
            let wanted = documents(&after).unwrap();
            assert_eq!(reshape(&before, &wanted), Some(after));
        }
    }

    #[test]
    fn an_edit_that_would_change_another_field_is_given_up() {
        let wanted = documents("a: {image: x}\nb: {image: z}").unwrap();
        assert_eq!(reshape("a: &shared {image: x}\nb: *shared", &wanted), None);
    }
}
