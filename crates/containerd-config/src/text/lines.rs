//! Adds and selects whole lines, in a file's own style of line ends.

use std::ops::Range;

use super::render::MARKER;

/// Appends lines with the line ends that `text` uses. The result ends in a line end only if `text`
/// did, so that deleting the lines again restores `text` exactly.
pub(crate) fn append_lines(text: &mut String, lines: &str) {
    let line_end = line_end(text);
    let is_terminated = text.is_empty() || text.ends_with('\n');
    for line in lines.lines() {
        text.extend(if is_terminated { [line, line_end] } else { [line_end, line] });
    }
}

pub(crate) fn line_end(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

/// Widens a statement to its whole lines, with our marker and the blank line above them. Deleting
/// that range undoes [`append_lines`].
pub(crate) fn whole_lines(text: &str, statement: Range<usize>) -> Range<usize> {
    let line_start = |at: usize| text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let mut start = line_start(statement.start);
    for above in [MARKER, ""] {
        match start.checked_sub(1).map(line_start) {
            Some(previous) if text[previous..start].trim() == above => start = previous,
            _ => break,
        }
    }
    to_end_of_line(text, start..statement.end)
}

/// Widens a range of lines by the line end that follows it. At the end of a file with no final line
/// end, the line end before the range is taken instead.
pub(crate) fn to_end_of_line(text: &str, Range { start, end }: Range<usize>) -> Range<usize> {
    match text[end..].find('\n') {
        Some(newline) => start..end + newline + 1,
        None => {
            let kept = text[..start].strip_suffix('\n').unwrap_or_default();
            kept.strip_suffix('\r').unwrap_or(kept).len()..text.len()
        }
    }
}
