//! Reads and writes the JSON files that we keep on a node.
//!
//! A file is read whole or not at all. An installer that passed over what a newer one wrote would
//! drop it at the next save, and report success.

use camino::Utf8Path;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Error;
use crate::root::Root;

/// The version of every such file.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// Why a file cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("it is damaged: {0}")]
    Damaged(#[source] serde_json::Error),
    #[error("it has format {0}, from a newer Shimwright; use that one")]
    Format(u32),
    #[error("it has the unknown field {0}, from a newer Shimwright; use that one")]
    Field(String),
    #[error("it is damaged, or from a newer Shimwright: {0}")]
    Value(#[source] serde_json::Error),
}

impl Unreadable {
    pub(crate) fn of(self, path: &Utf8Path) -> Error {
        Error::Record(path.to_owned(), self.to_string())
    }
}

pub(crate) fn text(path: &Utf8Path, content: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string_pretty(&Versioned { format: FORMAT, content })
        .map_err(|error| Error::Record(path.to_owned(), error.to_string()))
}

/// `None` if there is no such file.
pub(crate) fn load<T: Serialize + DeserializeOwned>(
    root: &Root,
    path: &Utf8Path,
) -> Result<Option<T>, Error> {
    let Some(text) = root.text(path)? else { return Ok(None) };
    parse(&text).map(Some).map_err(|cause| cause.of(path))
}

pub(crate) fn parse<T: Serialize + DeserializeOwned>(text: &str) -> Result<T, Unreadable> {
    let file: Versioned<Value> = serde_json::from_str(text).map_err(Unreadable::Damaged)?;
    if file.format != FORMAT {
        return Err(Unreadable::Format(file.format));
    }
    let content = T::deserialize(&file.content).map_err(Unreadable::Value)?;
    // Unlike `deny_unknown_fields`, this holds for every type inside, the API's too.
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
