//! A document whose fields are taken out one by one, so that what is left can be named.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Error;

/// A field that was not carried over as it is, or a step that is left to the user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Note {
    /// The document, such as `Shim spin-v2`.
    pub document: String,
    /// The field's path. Empty if the note is about the whole document.
    pub field: String,
    /// What became of it, and why.
    pub message: String,
}

impl fmt::Display for Note {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.field.is_empty() { "" } else { ": " };
        write!(formatter, "{}: {}{colon}{}", self.document, self.field, self.message)
    }
}

/// Paths here are JSON pointers.
pub(crate) struct Source {
    name: String,
    left: Value,
    notes: Vec<Note>,
}

/// A key as a part of a pointer.
pub(crate) fn segment(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

fn dotted(pointer: &str) -> String {
    let show = |part: &str| match part.parse::<usize>() {
        Ok(index) => format!("[{index}]"),
        Err(_) => format!(".{}", part.replace("~1", "/").replace("~0", "~")),
    };
    String::from_iter(pointer.split('/').skip(1).map(show)).trim_start_matches('.').to_owned()
}

/// Whether it says nothing, so that nothing is lost with it.
pub(crate) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_blank),
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Text that is to reach a node as it is, with no variable expanded.
pub(crate) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

impl Source {
    pub(crate) fn new(name: String, document: Value) -> Self {
        Self { name, left: document, notes: Vec::new() }
    }

    pub(crate) fn peek(&self, path: &str) -> &Value {
        self.left.pointer(path).unwrap_or(&Value::Null)
    }

    pub(crate) fn take<T: DeserializeOwned>(&mut self, path: &str) -> Result<Option<T>, Error> {
        match self.left.pointer_mut(path).map(Value::take) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) if text.is_empty() => Ok(None),
            Some(value) => serde_json::from_value(value).map_err(|cause| self.error(path, cause)),
        }
    }

    /// Fills a field that was taken.
    pub(crate) fn put(&mut self, path: &str, value: Value) {
        if let Some(field) = self.left.pointer_mut(path) {
            *field = value;
        }
    }

    pub(crate) fn take_or_default<T: DeserializeOwned + Default>(
        &mut self,
        path: &str,
    ) -> Result<T, Error> {
        self.take(path).map(Option::unwrap_or_default)
    }

    pub(crate) fn require<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, Error> {
        self.take(path)?.ok_or_else(|| self.error(path, "it is missing, and has no default"))
    }

    /// Helm values and environments give booleans as strings too.
    pub(crate) fn flag(&mut self, path: &str) -> Result<Option<bool>, Error> {
        match self.text(path)?.map(|it| it.to_lowercase()).as_deref() {
            None => Ok(None),
            Some("true") => Ok(Some(true)),
            Some("false") => Ok(Some(false)),
            Some(other) => {
                Err(self.error(path, format_args!("{other:?} is neither true nor false")))
            }
        }
    }

    /// Any scalar, as text.
    pub(crate) fn text(&mut self, path: &str) -> Result<Option<String>, Error> {
        match self.take(path)? {
            Some(Value::String(text)) => Ok(Some(text)),
            Some(Value::Array(_) | Value::Object(_)) => {
                Err(self.error(path, "it must be one value"))
            }
            other => Ok(other.map(|it| it.to_string())),
        }
    }

    /// The path of each item of a list.
    pub(crate) fn items(&self, path: &str) -> Result<Vec<String>, Error> {
        match self.peek(path) {
            Value::Array(items) => Ok((0..items.len()).map(|it| format!("{path}/{it}")).collect()),
            Value::Null => Ok(Vec::new()),
            _ => Err(self.error(path, "it must be a list")),
        }
    }

    pub(crate) fn keys(&self, path: &str) -> Result<Vec<String>, Error> {
        match self.peek(path) {
            Value::Object(fields) => Ok(fields.keys().cloned().collect()),
            Value::Null => Ok(Vec::new()),
            _ => Err(self.error(path, "it must be a map")),
        }
    }

    /// Whether a field asks for the guest to pull images.
    pub(crate) fn is_guest_pull(&mut self, path: &str) -> Result<bool, Error> {
        let text = self.text(path)?;
        self.pull_type(path, text.as_deref())
    }

    pub(crate) fn pull_type(&self, path: &str, text: Option<&str>) -> Result<bool, Error> {
        match text {
            None | Some("" | "default") => Ok(false),
            Some("guest-pull") => Ok(true),
            Some(other) => Err(self.error(path, format_args!("{other:?} is not guest-pull"))),
        }
    }

    /// Of a setting that is given in both shapes, the older.
    pub(crate) fn older_or<T: PartialEq>(
        &mut self,
        older: Option<T>,
        path: &str,
        newer: Option<T>,
    ) -> Option<T> {
        if older.is_some() && newer.is_some() && older != newer {
            self.note(path, "left out: the same setting under `env` goes before it");
        }
        older.or(newer)
    }

    pub(crate) fn note(&mut self, path: &str, message: impl fmt::Display) {
        self.notes.push(Note {
            document: self.name.clone(),
            field: dotted(path),
            message: message.to_string(),
        });
    }

    /// Names each of `fields` under `path` that is set, as not carried over.
    pub(crate) fn leave(&mut self, path: &str, fields: &[&str], why: &str) {
        for path in fields.iter().map(|it| format!("{path}/{it}")) {
            if self.left.pointer_mut(&path).is_some_and(|it| !is_blank(&it.take())) {
                self.note(&path, format_args!("left out: {why}"));
            }
        }
    }

    pub(crate) fn error(&self, path: &str, cause: impl fmt::Display) -> Error {
        Error::Field { document: self.name.clone(), field: dotted(path), cause: cause.to_string() }
    }

    pub(crate) fn into_notes(mut self) -> Vec<Note> {
        self.name_the_unknown("");
        self.notes
    }

    /// Names every field under `path` that was never taken.
    pub(crate) fn name_the_unknown(&mut self, path: &str) {
        let mut open =
            Vec::from_iter(self.left.pointer_mut(path).map(|it| (path.to_owned(), it.take())));
        while let Some((path, value)) = open.pop() {
            match value {
                // Not an empty string, which is the usual value of a role's label.
                Value::Null => {}
                Value::Object(fields) => {
                    open.extend(
                        fields
                            .into_iter()
                            .rev()
                            .map(|(key, it)| (format!("{path}/{}", segment(&key)), it)),
                    );
                }
                Value::Array(items) if items.iter().all(|it| it.is_object() || it.is_null()) => {
                    open.extend(
                        items
                            .into_iter()
                            .enumerate()
                            .rev()
                            .map(|(index, it)| (format!("{path}/{index}"), it)),
                    );
                }
                _ => self.note(
                    &path,
                    "left out: the importer does not know this field; check its spelling",
                ),
            }
        }
    }
}
