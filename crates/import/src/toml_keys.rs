//! Builds TOML tables key by key.

/// Sets the key at `path`, and creates the tables on the way to it.
pub(crate) fn set(table: &mut toml::Table, path: &[&str], value: toml::Value) {
    match path {
        [] => {}
        [key] => drop(table.insert((*key).to_owned(), value)),
        [key, rest @ ..] => {
            if let toml::Value::Table(inner) =
                table.entry(*key).or_insert(toml::Table::new().into())
            {
                set(inner, rest, value);
            }
        }
    }
}
