//! Keeps one marked block in a template, and takes a handler out of the rest. A template need not be
//! TOML, so it is never parsed as a whole.

use std::ops::Range;

use camino::Utf8Path;
use toml::Table;

use super::lines::{append_lines, line_end, to_end_of_line};
use crate::error::Error;
use crate::tables;

/// What both comments around our block start with.
const MARK: &str = "# Shimwright's part";
const BEGIN: &str = "# Shimwright's part begins here. It will also remove it.";
const END: &str = "# Shimwright's part ends here.";

/// The lines of a distribution's template, or of the config that was rendered from it, without
/// Shimwright's own block.
pub fn lines_outside_our_block(text: &str) -> impl Iterator<Item = &str> {
    text.split(MARK).step_by(2).flat_map(str::lines)
}

/// The template with `content` as our block, or with no block if `content` is `None`. A block that
/// exists keeps its place, and a new one goes at the end.
pub(crate) fn with_block(
    path: &Utf8Path,
    text: &str,
    content: Option<&str>,
) -> Result<String, Error> {
    let block = content.map(|content| format!("{BEGIN}\n{content}{END}"));
    let mut text = text.to_owned();
    match (find_block(path, &text)?, block) {
        (Some(old), Some(new)) if text[old.clone()].lines().eq(new.lines()) => {}
        (Some(old), Some(new)) => {
            let line_end = line_end(&text);
            text.replace_range(old, &new.replace('\n', line_end));
        }
        (Some(old), None) => text.replace_range(to_end_of_line(&text, old), ""),
        (None, Some(new)) => append_lines(&mut text, &new),
        (None, None) => {}
    }
    Ok(text)
}

/// The template without someone else's handler at `path`: each header at or under that path, with
/// its keys. Comments and our block stay. `None` unless those lines are a whole handler in plain
/// TOML, since what a template's action does to them cannot be told.
pub(crate) fn without_handler(text: &str, path: &[&str]) -> Option<String> {
    let mut kept = String::new();
    let mut taken = String::new();
    let mut is_in_our_block = false;
    let mut is_in_handler = false;
    for line in text.split_inclusive('\n') {
        let statement = line.trim();
        if statement.contains(BEGIN) || statement.contains(END) {
            is_in_our_block = statement.contains(BEGIN);
            is_in_handler = false;
        } else if statement.starts_with('[') && !is_in_our_block {
            let header = statement.parse::<Table>();
            is_in_handler = header.is_ok_and(|header| tables::get(&header, path).is_some());
        }
        if is_in_handler && !statement.is_empty() && !statement.starts_with('#') {
            taken += line;
        } else {
            kept += line;
        }
    }
    let values: Table = taken.parse().ok()?;
    let is_whole = tables::get_table(&values, path)?.contains_key("runtime_type");
    (is_whole && !taken.contains("{{")).then_some(kept)
}

fn find_block(path: &Utf8Path, text: &str) -> Result<Option<Range<usize>>, Error> {
    match (text.find(BEGIN), text.find(END)) {
        (None, None) => Ok(None),
        (Some(start), Some(end)) if start < end => Ok(Some(start..end + END.len())),
        _ => Err(Error::Unenclosed(path.to_owned())),
    }
}

/// Escapes `{{` and `${`, which Go's and MicroK8s' templates would expand. `None` if the escaped
/// TOML would not have the same values.
pub(crate) fn escape(toml: &str) -> Option<String> {
    let escaped = toml.replace("{{", r"\u007B\u007B").replace("${", r"$\u007B");
    let values = |text: &str| text.parse::<Table>().ok().map(|table| table.to_string());
    (values(&escaped)? == values(toml)?).then_some(escaped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_block_that_we_write_is_not_among_the_lines_outside_it() {
        let ours = with_block("config.toml.tmpl".into(), "before\n", Some("ours\n")).unwrap();
        let text = format!("{ours}after\n");
        let lines = Vec::from_iter(lines_outside_our_block(&text));
        assert!(lines.contains(&"before") && lines.contains(&"after"), "{lines:?}");
        assert!(!lines.contains(&"ours"), "{lines:?}");
    }
}
