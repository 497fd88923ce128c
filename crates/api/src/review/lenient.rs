//! Parses JSON past its bad values.
//!
//! serde stops at the first bad value. So each one is noted and taken out, and the rest is parsed
//! again.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::{Path, Segment};

use crate::review::fault::Fault;
use crate::types::pointer;

/// The most values that are taken out, since each costs another parse.
const MAX_REMOVALS: usize = 200;

/// What is left of some JSON once its bad values are out.
pub(super) struct Remainder {
    pub(super) json: Value,
    /// The pointers of what was taken out, as they were before anything was.
    removed: Vec<String>,
    /// The list and the index of each item that was taken out, as they were at that moment.
    removed_items: Vec<(String, usize)>,
}

impl Remainder {
    pub(super) fn new(json: Value) -> Self {
        Self { json, removed: Vec::new(), removed_items: Vec::new() }
    }

    /// Parses the top-level field `key`, and adds its bad values to `faults`. A field that is in
    /// `faults` already is not added again.
    pub(super) fn parse<T: DeserializeOwned>(
        &mut self,
        key: &str,
        faults: &mut Vec<Fault>,
    ) -> Option<T> {
        if self.json.get(key).is_none() {
            faults.push(Fault::new(format!("/{key}"), "is missing"));
        }
        for _ in 0..MAX_REMOVALS {
            let error = match serde_path_to_error::deserialize(self.json.get(key)?) {
                Ok(parsed) => return Some(parsed),
                Err(error) => error,
            };
            let at = format!("/{key}{}", pointer_of(error.path()));
            let original = self.original(&at);
            let message = error.inner().to_string();
            let lacks_removed_field = message
                .strip_prefix("missing field `")
                .and_then(|rest| rest.strip_suffix('`'))
                .is_some_and(|field| self.removed.contains(&format!("{original}/{field}")));
            if !lacks_removed_field && faults.iter().all(|fault| fault.pointer != original) {
                faults.push(Fault::new(original.as_str(), message));
            }
            self.remove(&at)?;
            self.removed.push(original);
        }
        None
    }

    /// Where the value that is now at `pointer` was, before items ahead of it were taken out.
    pub(super) fn original(&self, pointer: &str) -> String {
        let mut pointer = pointer.to_owned();
        for (list, removed) in self.removed_items.iter().rev() {
            if let Some(rest) = pointer.strip_prefix(&format!("{list}/"))
                && let (index, tail) = rest.split_at(rest.find('/').unwrap_or(rest.len()))
                && let Ok(index) = index.parse::<usize>()
                && index >= *removed
            {
                pointer = format!("{list}/{}{tail}", index + 1);
            }
        }
        pointer
    }

    /// Whether anything was taken out of the value that was at `original`.
    pub(super) fn is_damaged(&self, original: &str) -> bool {
        self.removed.iter().any(|removed| pointer::is_within(removed, original))
    }

    fn remove(&mut self, at: &str) -> Option<()> {
        let (parent, last) = at.rsplit_once('/')?;
        match self.json.pointer_mut(parent)? {
            Value::Object(fields) => fields.remove(&pointer::unescape(last)).map(drop),
            Value::Array(items) => {
                let index = last.parse::<usize>().ok().filter(|index| *index < items.len())?;
                items.remove(index);
                self.removed_items.push((parent.to_owned(), index));
                Some(())
            }
            _ => None,
        }
    }
}

fn pointer_of(path: &Path) -> String {
    let segments = path.iter().map_while(|segment| match segment {
        Segment::Seq { index } => Some(format!("/{index}")),
        Segment::Map { key } => Some(format!("/{}", pointer::escape(key))),
        Segment::Enum { .. } | Segment::Unknown => None,
    });
    segments.collect()
}
