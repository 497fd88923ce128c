//! A three-way merge of lines.

use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};

/// Lines of the common text, and what one side has in their place.
#[derive(PartialEq)]
struct Hunk<'a> {
    replaced: Range<usize>,
    lines: &'a [&'a str],
}

/// Reverses the edit from `before` to `after` in `now`. `None` if both touch the same lines.
pub(super) fn merge(before: &str, after: &str, now: &str) -> Option<String> {
    let line_end = if now.contains("\r\n") { "\r\n" } else { "\n" };
    // Our text is the common ancestor: the undo is one edit of it, and the other writer's is
    // another.
    let common = Vec::from_iter(after.lines());
    let undone = Vec::from_iter(before.lines());
    let theirs = Vec::from_iter(now.lines());
    let mut hunks = hunks_between(&common, &undone);
    hunks.extend(hunks_between(&common, &theirs));
    hunks.sort_by_key(|hunk| (hunk.replaced.start, hunk.replaced.end));
    // Both sides have the same hunk where the other writer has taken a part of our edit back.
    hunks.dedup();

    let mut merged = Vec::new();
    let mut previous: Option<&Range<usize>> = None;
    for hunk in &hunks {
        let position = previous.map_or(0, |range| range.end);
        // Of two insertions at one place, neither is known to come first.
        if hunk.replaced.start < position || previous == Some(&hunk.replaced) {
            return None;
        }
        merged.extend(&common[position..hunk.replaced.start]);
        merged.extend(hunk.lines);
        previous = Some(&hunk.replaced);
    }
    merged.extend(&common[previous.map_or(0, |range| range.end)..]);

    let mut text: String = merged.into_iter().flat_map(|line: &str| [line, line_end]).collect();
    if !now.is_empty() && !now.ends_with('\n') {
        text.truncate(text.len().saturating_sub(line_end.len()));
    }
    Some(text)
}

fn hunks_between<'a>(common: &[&str], side: &'a [&'a str]) -> Vec<Hunk<'a>> {
    let operations = capture_diff_slices(Algorithm::Myers, common, side).into_iter();
    let changes = operations.filter(|operation| operation.tag() != DiffTag::Equal);
    changes
        .map(|change| Hunk { replaced: change.old_range(), lines: &side[change.new_range()] })
        .collect()
}

/// Whether each line that the edit added or removed stands in `now` as often as it did `before`.
pub(super) fn lacks_edit(before: &str, after: &str, now: &str) -> bool {
    let count = |text: &str, line: &str| text.lines().filter(|other| other.trim() == line).count();
    let lines = before.lines().chain(after.lines()).map(str::trim).filter(|line| !line.is_empty());
    let edited: Vec<_> = lines.filter(|line| count(before, line) != count(after, line)).collect();
    !edited.is_empty() && edited.iter().all(|line| count(now, line) == count(before, line))
}
