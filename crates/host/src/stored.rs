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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::inventory::Inventory;
    use crate::journal::Journal;
    use crate::record::Record;

    const RECORD: &str = include_str!("../tests/fixtures/format-1/record.json");
    const JOURNAL: &str = include_str!("../tests/fixtures/format-1/journal.json");
    const INVENTORIES: [&str; 2] = [
        include_str!("../tests/fixtures/format-1/inventory-modules.json"),
        include_str!("../tests/fixtures/format-1/inventory-rich.json"),
    ];

    /// The JSON pointer of every object in `value`.
    fn objects(value: &Value, pointer: String) -> Vec<String> {
        let children: Vec<_> = match value {
            Value::Object(fields) => {
                fields.iter().map(|(key, child)| (key.replace('/', "~1"), child)).collect()
            }
            Value::Array(items) => {
                items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect()
            }
            _ => Vec::new(),
        };
        let mut found = Vec::from_iter(value.is_object().then(|| pointer.clone()));
        for (key, child) in children {
            found.extend(objects(child, format!("{pointer}/{key}")));
        }
        found
    }

    /// The file opens, and a new field anywhere in it is either refused or written back.
    fn check<T: Serialize + DeserializeOwned>(stored: &str) {
        parse::<T>(stored).unwrap();
        let original: Value = serde_json::from_str(stored).unwrap();
        for pointer in objects(&original, String::new()) {
            let mut newer = original.clone();
            newer.pointer_mut(&pointer).unwrap()["fromTheFuture"] = json!(false);
            if let Ok(content) = parse::<T>(&newer.to_string()) {
                let written = text("file".into(), &content).unwrap();
                assert!(written.contains("fromTheFuture"), "dropped from {pointer}");
            }
        }
        let mut newer = original;
        newer["format"] = json!(2);
        assert!(matches!(parse::<T>(&newer.to_string()), Err(Unreadable::Format(2))));
    }

    #[test]
    fn files_of_format_1_open_whole_and_nothing_newer_is_dropped() {
        check::<Record>(RECORD);
        check::<Journal>(JOURNAL);
        INVENTORIES.into_iter().for_each(check::<Inventory>);
    }

    #[test]
    fn a_refusal_names_the_field() {
        let mut record: Value = serde_json::from_str(RECORD).unwrap();
        record["runtimes"]["t0-rich"]["handlers"][0]["probe"] = json!({});
        assert_eq!(
            parse::<Record>(&record.to_string()).unwrap_err().to_string(),
            "it has the unknown field runtimes.t0-rich.handlers[0].probe, from a newer Shimwright; use that one"
        );
    }
}
