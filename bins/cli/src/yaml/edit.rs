//! Sets fields in a text, in the text's own style.

use std::ops::Range;

use serde_json::Value;

use crate::yaml::outline::{Content, Key, Node, Outline, documents};

/// A string to put in a field of a map.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Edit {
    /// The JSON pointer of the field.
    pub(crate) pointer: String,
    pub(crate) value: String,
    /// The field after which a missing one is added. With `None`, it goes first in its map.
    pub(crate) after: Option<&'static str>,
}

/// Some bytes of a text, and what takes their place.
pub(super) type Splice = (Range<usize>, String);

/// Makes the edits, which must be in the order of the text wherever one field is an alias of another.
///
/// Returns `None` unless the new text has all of the new values and no other change. That fails
/// where a YAML alias shares a value between an edited field and another.
pub(crate) fn apply(text: &str, edits: &[Edit]) -> Option<String> {
    let mut expected = documents(text).ok()?;
    let mut text = text.to_owned();
    for edit in edits {
        let (map, name) = edit.pointer.rsplit_once('/')?;
        let fields = expected.pointer_mut(map)?.as_object_mut()?;
        fields.insert(name.to_owned(), Value::from(edit.value.as_str()));

        // An earlier edit has set this field too, if this is an alias of that one.
        let present = documents(&text).ok()?.pointer(&edit.pointer).cloned().unwrap_or_default();
        if present.as_str() == Some(edit.value.as_str()) {
            continue;
        }
        let outline = Outline::of(&text).ok()?;
        let splice = match (outline.nodes.get(&edit.pointer), edit.after) {
            (Some(node), _) if present.is_null() || present == "" => fill_blank(node, &edit.value)?,
            (Some(node), _) => replace(&text, node, &edit.value)?,
            (None, Some(sibling)) => {
                let sibling = outline.nodes.get(&format!("{map}/{sibling}"))?;
                add_after(&text, sibling, name, &edit.value)?
            }
            (None, None) => add_first(&text, outline.nodes.get(map)?, name, &edit.value)?,
        };
        text = spliced(&text, splice)?;
    }
    if documents(&text).ok()? == expected { Some(text) } else { None }
}

pub(super) fn spliced(text: &str, (range, new): Splice) -> Option<String> {
    Some([text.get(..range.start)?, new.as_str(), text.get(range.end..)?].concat())
}

/// Where the line that `position` is in ends, before its line break.
pub(super) fn line_end(text: &str, position: usize) -> usize {
    let rest = text.get(position..).unwrap_or_default();
    rest.find(['\r', '\n']).map_or(text.len(), |offset| position + offset)
}

fn fill_blank(node: &Node, value: &str) -> Option<Splice> {
    let key_end = node.key.as_ref()?.range.end;
    Some((key_end..node.range.end.max(key_end + 1), format!(": {}", quoted(value))))
}

/// Replaces a scalar. Its quotes, its anchor and a block's header stay.
fn replace(text: &str, node: &Node, value: &str) -> Option<Splice> {
    let Content::Scalar { value: old, is_plain } = &node.content else { return None };
    let spelt = text.get(node.range.clone())?.trim_end();
    let start = node.range.start;
    match spelt.find(old.as_str()) {
        Some(offset) if !*is_plain || is_string_unquoted(value) => {
            Some((start + offset..start + offset + old.len(), value.to_owned()))
        }
        // The old value is spelt with escapes, or the new one needs quotes.
        _ => Some((start..start + spelt.len(), quoted(value))),
    }
}

fn add_after(text: &str, sibling: &Node, name: &str, value: &str) -> Option<Splice> {
    let key = sibling.key.as_ref()?;
    let value_end = text.get(..sibling.range.end)?.trim_end().len();
    if key.is_in_flow {
        let new = format!(",{}{}", space_before(text, key), field(key, name, value));
        return Some((value_end..value_end, new));
    }
    Some(add_line(text, value_end, key, name, value))
}

fn add_first(text: &str, map: &Node, name: &str, value: &str) -> Option<Splice> {
    let Content::Collection { first_key: Some(key) } = &map.content else { return None };
    if key.is_in_flow {
        let new = format!("{},{}", field(key, name, value), space_before(text, key));
        return Some((key.range.start..key.range.start, new));
    }
    // The line goes right below the map's own key, so that a comment stays with the field below it.
    Some(add_line(text, map.key.as_ref()?.range.end, key, name, value))
}

/// Adds a field of a block map below the line that `position` is in. `like` is a key of that map.
fn add_line(text: &str, position: usize, like: &Key, name: &str, value: &str) -> Splice {
    let end = line_end(text, position);
    let indent = " ".repeat(like.column);
    (end..end, format!("{}{indent}{}", line_break_near(text, end), field(like, name, value)))
}

/// A field, spelt as those of the map that has the key `like`.
fn field(like: &Key, name: &str, value: &str) -> String {
    let name = if like.is_quoted { quoted(name) } else { name.to_owned() };
    // What starts with a digit is quoted even if it need not be, since its next edit may.
    let is_word = value.starts_with(char::is_alphabetic) && is_string_unquoted(value);
    let value = if is_word && !like.is_in_flow { value.to_owned() } else { quoted(value) };
    format!("{name}: {value}")
}

/// What parts the fields of a flow map: a line break and an indent if `key` starts its line, as in
/// indented JSON, or else a space.
fn space_before(text: &str, key: &Key) -> String {
    let before = text.get(..key.range.start).unwrap_or_default();
    let unindented = before.trim_end_matches([' ', '\t']);
    if !unindented.ends_with(['\r', '\n']) {
        return " ".to_owned();
    }
    format!("{}{}", line_break_near(text, key.range.start), &before[unindented.len()..])
}

/// The line break that ends the line at `position` or, if the last line has none, the first line.
fn line_break_near(text: &str, position: usize) -> &'static str {
    let first_in = |part: &str| {
        let from_break = &part[part.find(['\r', '\n'])?..];
        ["\r\n", "\r", "\n"].into_iter().find(|line_break| from_break.starts_with(*line_break))
    };
    text.get(position..).and_then(first_in).or_else(|| first_in(text)).unwrap_or("\n")
}

fn quoted(value: &str) -> String {
    Value::from(value).to_string()
}

/// Whether YAML reads `value` as that string with no quotes, as it does not read `1.28`.
fn is_string_unquoted(value: &str) -> bool {
    serde_saphyr::from_str::<Value>(value).is_ok_and(|read| read.as_str() == Some(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_version(text: &str) -> Option<String> {
        let pointer = "/0/spec/version".to_owned();
        apply(text, &[Edit { pointer, value: "1.3".to_owned(), after: None }])
    }

    #[test]
    fn a_field_is_set_in_the_style_of_its_text() {
        for (before, after) in [
            ("spec: {version: '1.2'} # 1.2", "spec: {version: '1.3'} # 1.2"),
            ("spec:\n  version: 1.2.0 # a\n", "spec:\n  version: \"1.3\" # a\n"),
            ("spec:\n  version: &v \"1.2\"\n", "spec:\n  version: &v \"1.3\"\n"),
            ("spec:\n  version: >-\n    1.2\n", "spec:\n  version: >-\n    1.3\n"),
            ("spec:\n  version: \"1\\x2e2\"\n", "spec:\n  version: \"1.3\"\n"),
            ("spec: # a\n    # b\n    b: 1", "spec: # a\n    version: \"1.3\"\n    # b\n    b: 1"),
            ("spec:\r\n  b: 1\n", "spec:\r\n  version: \"1.3\"\r\n  b: 1\n"),
            ("spec:\r  b: 1\r", "spec:\r  version: \"1.3\"\r  b: 1\r"),
            ("spec: {b: é}", "spec: {version: \"1.3\", b: é}"),
            (
                "{\"spec\": {\n\t\t\"b\": 1\n}}",
                "{\"spec\": {\n\t\t\"version\": \"1.3\",\n\t\t\"b\": 1\n}}",
            ),
        ] {
            assert_eq!(with_version(before).as_deref(), Some(after));
        }
    }

    #[test]
    fn a_value_that_another_field_shares_is_left_alone() {
        assert_eq!(with_version("spec: {version: &v '1.2', other: *v}"), None);
        assert_eq!(with_version("spec: {other: &v '1.2', version: *v}"), None);
    }
}
