//! Results go to standard output, and remarks to standard error. Only a terminal gets colour.

use std::fmt::Display;
use std::io::{self, Write};

use console::style;
use serde::Serialize;

use crate::args::Format;

/// How much of a line a list of names may take.
const LIST_WIDTH: usize = 60;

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

pub(crate) fn nodes(count: usize) -> String {
    if count == 1 { "1 node".to_owned() } else { format!("{count} nodes") }
}
