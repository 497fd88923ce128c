//! A document whose fields are taken out one by one, so that the fields that no converter took can
//! be reported.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use shimwright_api::pointer;

use crate::error::{Cause, Error};

/// A field that was not carried over as it is, or a step that is left to the user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Note {
    /// The document, such as `Shim spin-v2`.
    pub document: String,
    /// The field's path. Empty if the note is about the whole document.
    pub field: String,
    /// What became of the field, and why.
    pub message: String,
}

impl fmt::Display for Note {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.field.is_empty() { "" } else { ": " };
        write!(formatter, "{}: {}{colon}{}", self.document, self.field, self.message)
    }
}

/// A document that is being converted, and the notes about it so far. Every `path` is a JSON
/// pointer.
pub(crate) struct Source {
    name: String,
    /// The document, with null in place of each field that was taken.
    remaining: Value,
    notes: Vec<Note>,
}

/// Spells a JSON pointer as users know paths, such as `spec.items[0]`.
fn dotted(pointer: &str) -> String {
    let show = |part: &str| match part.parse::<usize>() {
        Ok(index) => format!("[{index}]"),
        Err(_) => format!(".{}", part.replace("~1", "/").replace("~0", "~")),
    };
    String::from_iter(pointer.split('/').skip(1).map(show)).trim_start_matches('.').to_owned()
}

/// Whether a value is empty throughout, so that nothing is lost if it is dropped.
pub(crate) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_blank),
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Escapes `$`, so that a node expands no variable in the text.
pub(crate) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

impl Source {
    pub(crate) fn new(name: String, document: Value) -> Self {
        Self { name, remaining: document, notes: Vec::new() }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The field's value, or null, without taking it.
    pub(crate) fn peek(&self, path: &str) -> &Value {
        self.remaining.pointer(path).unwrap_or(&Value::Null)
    }

    /// Takes a field out of the document. Null and an empty string count as absent.
    pub(crate) fn take<T: DeserializeOwned>(&mut self, path: &str) -> Result<Option<T>, Error> {
        match self.remaining.pointer_mut(path).map(Value::take) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) if text.is_empty() => Ok(None),
            Some(value) => serde_json::from_value(value).map_err(|cause| self.error(path, cause)),
        }
    }

    /// Puts a value back in a field that was taken.
    pub(crate) fn put(&mut self, path: &str, value: Value) {
        if let Some(field) = self.remaining.pointer_mut(path) {
            *field = value;
        }
    }

    pub(crate) fn take_or_default<T: DeserializeOwned + Default>(
        &mut self,
        path: &str,
    ) -> Result<T, Error> {
        self.take(path).map(Option::unwrap_or_default)
    }

    /// Takes a field that must be there.
    pub(crate) fn require<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, Error> {
        self.take(path)?.ok_or_else(|| self.error(path, "it is missing, and has no default"))
    }

    /// Takes a boolean. Helm values and environment variables may spell one as a string.
    pub(crate) fn flag(&mut self, path: &str) -> Result<Option<bool>, Error> {
        match self.text(path)?.map(|text| text.to_lowercase()).as_deref() {
            None => Ok(None),
            Some("true") => Ok(Some(true)),
            Some("false") => Ok(Some(false)),
            Some(other) => Err(self.error(path, format!("{other:?} is neither true nor false"))),
        }
    }

    /// Takes any scalar, as text.
    pub(crate) fn text(&mut self, path: &str) -> Result<Option<String>, Error> {
        match self.take(path)? {
            Some(Value::String(text)) => Ok(Some(text)),
            Some(Value::Array(_) | Value::Object(_)) => {
                Err(self.error(path, "it must be one value"))
            }
            other => Ok(other.map(|scalar| scalar.to_string())),
        }
    }

    /// The path of each item of a list.
    pub(crate) fn items(&self, path: &str) -> Result<Vec<String>, Error> {
        match self.peek(path) {
            Value::Array(items) => {
                Ok((0..items.len()).map(|index| format!("{path}/{index}")).collect())
            }
            Value::Null => Ok(Vec::new()),
            _ => Err(self.error(path, "it must be a list")),
        }
    }

    /// The keys of a map.
    pub(crate) fn keys(&self, path: &str) -> Result<Vec<String>, Error> {
        match self.peek(path) {
            Value::Object(fields) => Ok(fields.keys().cloned().collect()),
            Value::Null => Ok(Vec::new()),
            _ => Err(self.error(path, "it must be a map")),
        }
    }

    /// Chooses between the older shape of a setting, under `env`, and the newer one at `path`. The
    /// older one wins, with a note if they differ.
    pub(crate) fn prefer_older<T: PartialEq>(
        &mut self,
        older: Option<T>,
        path: &str,
        newer: Option<T>,
    ) -> Option<T> {
        if older.is_some() && newer.is_some() && older != newer {
            self.note(path, "left out: the same setting under `env` overrides it");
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

    /// Takes each of `fields` under `path`, and notes those that are set as left out.
    pub(crate) fn leave(&mut self, path: &str, fields: &[&str], why: &str) {
        for path in fields.iter().map(|field| format!("{path}/{field}")) {
            if self.remaining.pointer_mut(&path).is_some_and(|value| !is_blank(&value.take())) {
                self.note(&path, format_args!("left out: {why}"));
            }
        }
    }

    pub(crate) fn error(&self, path: &str, cause: impl Into<Cause>) -> Error {
        Error::Field { document: self.name.clone(), field: dotted(path), cause: cause.into() }
    }

    pub(crate) fn into_notes(mut self) -> Vec<Note> {
        self.note_unknown_fields("");
        self.notes
    }

    /// Notes every field under `path` that was never taken.
    pub(crate) fn note_unknown_fields(&mut self, path: &str) {
        if let Some(value) = self.remaining.pointer_mut(path).map(Value::take) {
            self.note_unknown(path, value);
        }
    }

    fn note_unknown(&mut self, path: &str, value: Value) {
        match value {
            // Only null is passed over. An empty string gets a note, since it is the usual value of
            // a node role's label.
            Value::Null => {}
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.note_unknown(&format!("{path}/{}", pointer::escape(&key)), field);
                }
            }
            Value::Array(items) if items.iter().all(|item| item.is_object() || item.is_null()) => {
                for (index, item) in items.into_iter().enumerate() {
                    self.note_unknown(&format!("{path}/{index}"), item);
                }
            }
            _ => self
                .note(path, "left out: the importer does not know this field; check its spelling"),
        }
    }
}
