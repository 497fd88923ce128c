//! Paths into parsed TOML.

use toml::{Table, Value};

/// The value at `path`, if there is one.
pub fn get<'a>(table: &'a Table, path: &[&str]) -> Option<&'a Value> {
    let (last, parents) = path.split_last()?;
    parents.iter().try_fold(table, |table, key| table.get(*key)?.as_table())?.get(*last)
}

/// The string at `path`, if it is set and not empty.
pub fn text<'a>(table: &'a Table, path: &[&str]) -> Option<&'a str> {
    get(table, path)?.as_str().filter(|text| !text.is_empty())
}

pub(crate) fn get_table<'a>(table: &'a Table, path: &[&str]) -> Option<&'a Table> {
    get(table, path)?.as_table()
}

/// Adds the keys that only `weaker` has to `table`, at any depth.
pub fn fill_in(table: &mut Table, weaker: &Table) {
    for (key, value) in weaker {
        match (table.get_mut(key), value) {
            (Some(Value::Table(inner)), Value::Table(weaker)) => fill_in(inner, weaker),
            (Some(_), _) => {}
            (None, _) => drop(table.insert(key.clone(), value.clone())),
        }
    }
}

/// Whether `value` is Go's zero value, which means the same as a missing key.
pub(crate) fn is_zero(value: &Value) -> bool {
    match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        other => matches!(other, Value::Boolean(false) | Value::Integer(0)),
    }
}

/// The path as a TOML header or a dotted key spells it, with quotes where a key needs them.
pub(crate) fn display(path: &[impl AsRef<str>]) -> String {
    let keys: Vec<_> =
        path.iter().map(|key| toml_edit::Key::new(key.as_ref()).to_string()).collect();
    keys.join(".")
}

/// Every value that is not a table, with its path, sorted by path.
pub fn leaves(table: &Table) -> Vec<(Vec<&str>, &Value)> {
    let mut found = Vec::new();
    let mut pending = vec![(Vec::new(), table)];
    while let Some((parent, table)) = pending.pop() {
        for (key, value) in table {
            let path = [&parent[..], &[key.as_str()]].concat();
            match value {
                Value::Table(inner) => pending.push((path, inner)),
                _ => found.push((path, value)),
            }
        }
    }
    found.sort_by(|(one, _), (other, _)| one.cmp(other));
    found
}
