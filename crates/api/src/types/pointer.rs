//! JSON pointers, such as `/spec/classes/0/name`, by which a field of a manifest is named.

use serde_json::Value;

/// A map's key as one segment of a pointer.
pub fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// The key that a segment of a pointer stands for.
pub(crate) fn unescape(segment: &str) -> String {
    segment.replace("~1", "/").replace("~0", "~")
}

/// Spells a pointer into `object` as the API server does, such as `spec.classes[0].name`.
pub fn spell(pointer: &str, mut object: &Value) -> String {
    let mut field = String::new();
    for key in pointer.split('/').skip(1).map(unescape) {
        match key.parse::<usize>() {
            Ok(index) if object.is_array() => {
                field += &format!("[{index}]");
                object = &object[index];
            }
            _ => {
                field += if field.is_empty() { "" } else { "." };
                field += &key;
                object = &object[&key];
            }
        }
    }
    field
}

/// Whether `pointer` names the value at `outer`, or a part of that value.
pub(crate) fn is_within(pointer: &str, outer: &str) -> bool {
    pointer.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
