//! One config file, parsed.

use camino::{Utf8Component, Utf8PathBuf};
use toml::{Table, Value};

use crate::error::{Error, MAX_FILE_BYTES, without_input};
use crate::tables;

/// A config file. `values` and `version` are always those of `text`.
#[derive(Debug, Clone)]
pub(crate) struct File {
    pub(crate) path: Utf8PathBuf,
    pub(crate) text: String,
    pub(crate) values: Table,
    /// The config version, if the file states one.
    pub(crate) version: Option<i64>,
}

impl File {
    pub(crate) fn parse(path: Utf8PathBuf, text: String) -> Result<Self, Error> {
        if text.len() > MAX_FILE_BYTES {
            return Err(Error::TooLarge(path));
        }
        let values: Table = text.parse().map_err(|error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            Error::Parse { file: path.clone(), line, cause: without_input(error) }
        })?;
        let version = match values.get("version") {
            None | Some(Value::Integer(0)) => None,
            Some(Value::Integer(version @ 1..=4)) => Some(*version),
            Some(other) => {
                return Err(Error::UnknownVersion { file: path, version: other.to_string() });
            }
        };
        Ok(Self { path, text, values, version })
    }

    /// The strings in the top-level array `key`.
    pub(crate) fn strings(&self, key: &str) -> impl Iterator<Item = &str> {
        self.values
            .get(key)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
    }

    /// Each entry of `imports`, made absolute and cleaned as Go cleans a path.
    pub(crate) fn imports(&self) -> impl Iterator<Item = Utf8PathBuf> {
        let directory = self.path.parent().unwrap_or(&self.path);
        self.strings("imports").map(|import| {
            let mut clean = Utf8PathBuf::new();
            for component in directory.join(import).components() {
                match component {
                    Utf8Component::ParentDir => drop(clean.pop()),
                    other => clean.push(other),
                }
            }
            clean
        })
    }

    /// How many of the keys of `path`, counted from its start, exist in the file.
    pub(crate) fn depth_of(&self, path: &[&str]) -> usize {
        (1..=path.len())
            .take_while(|depth| tables::get(&self.values, &path[..*depth]).is_some())
            .count()
    }
}
