//! Keeps one marked block in a template. The rest of the template is never parsed.

use std::ops::Range;

use camino::Utf8Path;

use super::lines::{append_lines, line_end, to_end_of_line};
use crate::error::Error;

const BEGIN: &str = "# Shimwright's part begins here. It will also remove it.";
const END: &str = "# Shimwright's part ends here.";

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
    let values = |text: &str| text.parse::<toml::Table>().ok().map(|table| table.to_string());
    (values(&escaped)? == values(toml)?).then_some(escaped)
}
