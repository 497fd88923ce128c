//! What `upgrade` has done.

use std::fmt;
use std::path::Path;

use console::style;
use serde::Serialize;
use serde_json::Value;
use shimwright_api::pointer;

use crate::commands::upgrade::plan::{Plan, Runtime};
use crate::manifests::artifacts::redacted;
use crate::output::sanitize;
use crate::yaml::Edit;

#[derive(Default, Serialize)]
pub(super) struct Report {
    pub(super) runtimes: Vec<Upgraded>,
    /// The NodeRuntimes that are like no entry of the catalog.
    pub(super) skipped: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Upgraded {
    file: String,
    name: String,
    /// The catalog's entry.
    entry: Option<&'static str>,
    from: String,
    to: String,
    changes: Vec<Change>,
    /// The fields that the entry sets otherwise.
    differs_from_catalog: Vec<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Change {
    field: String,
    from: Option<String>,
    to: String,
}

impl Upgraded {
    pub(super) fn new(file: &Path, runtime: &Runtime<'_>, plan: &Plan, edits: &[Edit]) -> Self {
        let mut changes = Vec::new();
        for edit in edits {
            let field = edit.pointer.strip_prefix(&runtime.pointer).unwrap_or_default();
            let old = runtime.json.pointer(field).and_then(Value::as_str);
            if old != Some(edit.value.as_str()) {
                changes.push(Change {
                    field: pointer::spell(field, runtime.json),
                    from: old.map(redacted),
                    to: redacted(&edit.value),
                });
            }
        }
        let differences = runtime.template.map(|template| template.differences(runtime.json));
        Self {
            file: file.display().to_string(),
            name: runtime.name().to_owned(),
            entry: runtime.template.map(|template| template.entry.name),
            from: plan.from.clone(),
            to: plan.to.clone(),
            changes,
            differs_from_catalog: differences.unwrap_or_default(),
            notes: plan.notes.clone(),
        }
    }
}

impl fmt::Display for Upgraded {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, name, from, to, .. } = self;
        if from == to {
            writeln!(out, "{file}: {} stays at {to}", style(name).bold())?;
        } else {
            writeln!(out, "{file}: {} moves from {from} to {to}", style(name).bold())?;
        }
        for change in &self.changes {
            writeln!(out, "  {}: {}", style(&change.field).cyan(), change.to)?;
        }
        for note in &self.notes {
            writeln!(out, "  {} {}", style("note:").yellow(), sanitize(note, 8))?;
        }
        if let Some(entry) = self.entry
            && !self.differs_from_catalog.is_empty()
        {
            writeln!(
                out,
                "  {} these differ from the catalog, by your edit or by its own; compare with `shimwright init {entry}`",
                style("note:").yellow()
            )?;
            for field in &self.differs_from_catalog {
                writeln!(out, "        {field}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for runtime in &self.runtimes {
            write!(out, "{runtime}")?;
        }
        for name in &self.skipped {
            writeln!(
                out,
                "{name} is not from the catalog; to move it, give --runtime and --version"
            )?;
        }
        Ok(())
    }
}
