//! Results go to standard output, and remarks to standard error. Only a terminal gets colour.

use std::fmt::{self, Display};
use std::io::{self, Write};

use console::style;
use serde::Serialize;
use shimwright_api::{Revision, Text};

use crate::args::Format;

/// How much of a line a list of names may take.
const LIST_WIDTH: usize = 60;
/// How much of a row its label takes.
const LABEL_WIDTH: usize = 12;

pub(crate) fn render(result: &(impl Serialize + Display), format: Format) -> io::Result<String> {
    match format {
        Format::Text => Ok(result.to_string()),
        Format::Json => json(result),
        Format::Yaml => yaml(result),
    }
}

pub(crate) fn json(value: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

pub(crate) fn yaml(value: &impl Serialize) -> io::Result<String> {
    serde_saphyr::to_string(value).map_err(io::Error::other)
}

/// Several objects as one YAML stream.
pub(crate) fn yaml_stream(objects: impl IntoIterator<Item: Serialize>) -> io::Result<String> {
    let texts = objects.into_iter().map(|object| yaml(&object));
    Ok(texts.collect::<io::Result<Vec<_>>>()?.join("---\n"))
}

pub(crate) fn print(result: &(impl Serialize + Display), format: Format) -> io::Result<()> {
    write(&render(result, format)?)
}

pub(crate) fn write(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())
}

pub(crate) fn note(text: impl Display) {
    eprintln!("{} {}", style("note:").for_stderr().yellow().bold(), sanitize(&text.to_string(), 6));
}

/// Makes text from a node or a file safe to print: control characters, which could drive the
/// terminal, become spaces. Lines after the first are indented.
pub(crate) fn sanitize(text: &str, indent: usize) -> String {
    let lines = text.trim_end().lines().map(|line| line.replace(char::is_control, " "));
    Vec::from_iter(lines).join(&format!("\n{:indent$}", ""))
}

/// Lists as many of `names` as fit on a line, and says how many of `total` are left out.
pub(crate) fn some_of(names: impl IntoIterator<Item: Display>, total: usize) -> String {
    let mut named = Vec::new();
    let mut width = 0;
    for name in names.into_iter().map(|name| name.to_string()) {
        width += name.len() + 2;
        if width > LIST_WIDTH && !named.is_empty() {
            break;
        }
        named.push(name);
    }
    match total.saturating_sub(named.len()) {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// A number of things, for a noun whose plural ends in `s`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    if count == 1 { format!("1 {noun}") } else { format!("{count} {noun}s") }
}

pub(crate) fn nodes(count: usize) -> String {
    counted(count, "node")
}

/// Writes a row of a plan: a label, and text in the column after it.
pub(crate) fn write_row(
    out: &mut fmt::Formatter<'_>,
    label: impl Display,
    text: &str,
) -> fmt::Result {
    writeln!(out, "  {label:LABEL_WIDTH$}{}", sanitize(text, LABEL_WIDTH + 2))
}

/// A revision with its version, if it has one.
pub(crate) fn versioned(revision: &Revision, version: Option<&Text>) -> String {
    match version {
        Some(version) => format!("{} ({revision})", sanitize(version.as_str(), 0)),
        None => revision.to_string(),
    }
}
