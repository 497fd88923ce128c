//! Writes our entries as text, in the plain TOML 1.0 that every containerd reads.

use toml::{Table, Value};
use toml_edit::{DocumentMut, InlineTable, Item, Key};
use toml_writer::{ToTomlValue, TomlStringBuilder};

use crate::tables;

/// The comment above each entry that we write.
pub(crate) const MARKER: &str = "# Added by Shimwright.";

/// The marker, the header `[path]`, and the keys of `entry`. Each table in `entry` gets a header of
/// its own.
pub(crate) fn block(path: &[&str], entry: &Table) -> String {
    let mut table = toml_edit::Table::new();
    table.decor_mut().set_prefix(format!("\n{MARKER}\n"));
    for (key, item) in entry {
        table[key] = match value(item) {
            toml_edit::Value::InlineTable(inner) => {
                let mut inner = inner.into_table();
                inner.decor_mut().set_prefix("");
                Item::Table(inner)
            }
            other => Item::Value(other),
        };
    }
    let outermost = path.iter().rev().fold(table, |inner, key| {
        let mut outer = toml_edit::Table::new();
        outer.set_implicit(true);
        outer[key] = Item::Table(inner);
        outer
    });
    DocumentMut::from(outermost).to_string()
}

/// `dotted.key = { nested = { entry } }`, for use inside braces.
pub(crate) fn pair(dotted: &[&str], nested: &[&str], entry: &Table) -> String {
    let whole = nested
        .iter()
        .rev()
        .fold(inline(entry), |inner, key| InlineTable::from_iter([(*key, inner)]));
    format!("{} = {whole}", tables::display(dotted))
}

/// The version of a file that states none. containerd reads `version = 0` in the same way.
pub(crate) const NO_VERSION: i64 = 0;

/// The start of a file that we create.
pub(crate) fn new_file(version: i64) -> String {
    if version == NO_VERSION {
        return String::new();
    }
    let mut document = DocumentMut::new();
    document["version"] = toml_edit::value(version);
    document.to_string()
}

fn inline(table: &Table) -> InlineTable {
    table.iter().map(|(key, item)| (Key::new(key), value(item))).collect()
}

pub(crate) fn value(value: &Value) -> toml_edit::Value {
    match value {
        // A string is always put on one line, so that the file's line ends cannot become part of
        // it.
        Value::String(text) => {
            let quoted = TomlStringBuilder::new(text).as_basic().to_toml_value();
            quoted.parse().unwrap_or_else(|_| text.into())
        }
        Value::Integer(number) => (*number).into(),
        Value::Float(number) => (*number).into(),
        Value::Boolean(flag) => (*flag).into(),
        Value::Datetime(time) => (*time).into(),
        Value::Array(items) => items.iter().map(self::value).collect::<toml_edit::Array>().into(),
        Value::Table(table) => inline(table).into(),
    }
}
