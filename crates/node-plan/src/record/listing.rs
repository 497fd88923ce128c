//! Stored files that list every path of a revision, under `entries`.
//!
//! Such a list may be too long to hold, so it is written and read an entry at a time. The file has
//! the usual [`format`](mod@super::format), and is read as strictly as any other.

use std::fmt;
use std::io::{self, BufReader, Read, Write};

use camino::{Utf8Path, Utf8PathBuf};
use serde::de::{self, DeserializeOwned, DeserializeSeed, MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::{Map, Value};

use super::format::{self, FORMAT};
use crate::refusal::Unreadable;

const ENTRIES: &str = "entries";

/// A listing that is being written, with one entry on each line.
#[derive(Debug)]
pub struct Writer<W> {
    output: W,
    is_empty: bool,
}

impl<W: Write> Writer<W> {
    /// Writes what comes before the first entry.
    ///
    /// # Errors
    ///
    /// If `output` cannot be written.
    pub fn begin(mut output: W) -> io::Result<Self> {
        write!(output, "{{\"format\":{FORMAT},\"{ENTRIES}\":{{")?;
        Ok(Self { output, is_empty: true })
    }

    /// Writes the entry of one path.
    ///
    /// # Errors
    ///
    /// If the output cannot be written.
    pub fn push(&mut self, path: &Utf8Path, entry: &impl Serialize) -> io::Result<()> {
        if !self.is_empty {
            self.output.write_all(b",")?;
        }
        self.is_empty = false;
        self.write_field(path.as_str(), entry)
    }

    /// Ends the entries, and writes the fields of `rest`, which must be a struct, after them.
    ///
    /// # Errors
    ///
    /// If the output cannot be written.
    pub fn finish(mut self, rest: &impl Serialize) -> io::Result<()> {
        self.output.write_all(b"}")?;
        let fields: Map<String, Value> = serde_json::from_value(serde_json::to_value(rest)?)?;
        for (key, value) in &fields {
            self.output.write_all(b",")?;
            self.write_field(key, value)?;
        }
        self.output.write_all(b"}\n")
    }

    fn write_field(&mut self, key: &str, value: &impl Serialize) -> io::Result<()> {
        self.output.write_all(b"\n")?;
        serde_json::to_writer(&mut self.output, key)?;
        self.output.write_all(b":")?;
        Ok(serde_json::to_writer(&mut self.output, value)?)
    }
}

/// Gives each entry of a listing to `visit`, and returns the file's other fields.
///
/// An entry is not written again and compared, so its type must refuse unknown fields itself.
///
/// # Errors
///
/// Fails as [`format::parse`] does. What `visit` was given until then must not be relied on.
pub fn read<Entry: DeserializeOwned, Rest: Serialize + DeserializeOwned>(
    input: impl Read,
    mut visit: impl FnMut(Utf8PathBuf, Entry),
) -> Result<Rest, Unreadable> {
    // Each entry is first read as any JSON. serde_json would report some unknown variants as broken
    // syntax, and a newer installer's file would pass for a damaged one.
    let mut first_unknown = None;
    let mut decode = |path: Utf8PathBuf, value: Value| match serde_json::from_value(value) {
        Ok(entry) => visit(path, entry),
        Err(cause) => {
            first_unknown.get_or_insert(cause);
        }
    };
    let mut has_entries = false;
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(input));
    let fields = json.deserialize_map(Fields { visit: &mut decode, has_entries: &mut has_entries });
    let fields = match fields.and_then(|fields| json.end().map(|()| fields)) {
        Ok(fields) => fields,
        // The entries are there, and are no map.
        Err(cause) if cause.is_data() && has_entries => return Err(Unreadable::Value(cause)),
        Err(cause) => return Err(Unreadable::Damaged(cause)),
    };
    let rest = format::parse(&Value::Object(fields).to_string())?;
    if !has_entries {
        return Err(Unreadable::Value(de::Error::missing_field(ENTRIES)));
    }
    match first_unknown {
        Some(cause) => Err(Unreadable::Value(cause)),
        None => Ok(rest),
    }
}

/// Reads a listing, and keeps all of its fields but the entries.
struct Fields<'a> {
    visit: &'a mut dyn FnMut(Utf8PathBuf, Value),
    has_entries: &'a mut bool,
}

impl<'de> Visitor<'de> for Fields<'_> {
    type Value = Map<String, Value>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            if key == ENTRIES {
                *self.has_entries = true;
                map.next_value_seed(Entries(&mut *self.visit))?;
            } else {
                fields.insert(key, map.next_value()?);
            }
        }
        Ok(fields)
    }
}

/// Reads the entries, and keeps none.
struct Entries<'a>(&'a mut dyn FnMut(Utf8PathBuf, Value));

impl<'de> DeserializeSeed<'de> for Entries<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Entries<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object with an entry for each path")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((path, value)) = map.next_entry::<Utf8PathBuf, Value>()? {
            (self.0)(path, value);
        }
        Ok(())
    }
}
