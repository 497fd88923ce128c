//! The versioned JSON of every file that an installer stores on a node.
//!
//! A file is read whole or not at all. An installer that passed over what a newer one wrote would
//! drop it at the next save, and report success.

use camino::Utf8Path;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files::{self, NodeFiles};
use crate::refusal::{Refusal, Unreadable};

/// The version of every such file.
pub(super) const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// The text of the file at `path` that holds `content`.
///
/// # Errors
///
/// If `content` cannot be written as JSON.
pub fn text(path: &Utf8Path, content: &impl Serialize) -> Result<String, Refusal> {
    serde_json::to_string_pretty(&Versioned { format: FORMAT, content })
        .map_err(|cause| Refusal::Stored { path: path.to_owned(), cause: Unreadable::Value(cause) })
}

/// The content of the file at `path`, or `None` if there is no such file.
///
/// # Errors
///
/// If the file cannot be read, or [parsed](parse).
pub fn load<T: Serialize + DeserializeOwned>(
    files: &dyn NodeFiles,
    path: &Utf8Path,
) -> Result<Option<T>, Refusal> {
    let Some(text) = files::text(files, path)? else { return Ok(None) };
    parse(&text).map(Some).map_err(|cause| Refusal::Stored { path: path.to_owned(), cause })
}

/// The content of a file's text.
///
/// # Errors
///
/// If the text is damaged, or has a format, a field or a value that this release does not know.
pub fn parse<T: Serialize + DeserializeOwned>(text: &str) -> Result<T, Unreadable> {
    let file: Versioned<Value> = serde_json::from_str(text).map_err(Unreadable::Damaged)?;
    if file.format != FORMAT {
        return Err(Unreadable::Format(file.format));
    }
    let content = T::deserialize(&file.content).map_err(Unreadable::Value)?;
    // An unknown field is found by writing the content again and comparing. Unlike
    // `deny_unknown_fields`, this covers every type inside, the API's too.
    let written = serde_json::to_value(&content).map_err(Unreadable::Value)?;
    match first_lost(&file.content, &written) {
        Some(field) => Err(Unreadable::Field(field.trim_start_matches('.').to_owned())),
        None => Ok(content),
    }
}

/// The path of the first field that was `read`, and would not be `written` again.
fn first_lost(read: &Value, written: &Value) -> Option<String> {
    match read {
        Value::Object(fields) => fields.iter().find_map(|(key, value)| {
            let rest = match written.get(key) {
                Some(kept) => first_lost(value, kept)?,
                None => String::new(),
            };
            Some(format!(".{key}{rest}"))
        }),
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            Some(format!("[{index}]{}", first_lost(item, written.get(index)?)?))
        }),
        _ => None,
    }
}
