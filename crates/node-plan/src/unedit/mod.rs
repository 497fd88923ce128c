//! Takes our edit out of a file that someone else has edited since.
//!
//! Lines are merged, and where the file is TOML the result is then checked by its values, since a
//! clean merge can still move a key to another table or take away what their edit rests on.

mod lines;
#[cfg(test)]
mod tests;
mod values;

use self::values::Versions;

/// Returns the text `now` without our edit, which turned `before` into `after`.
///
/// `None` means a conflict: our edit cannot be taken out for sure without harming the other one.
pub fn unedit(before: &str, after: &str, now: &str) -> Option<String> {
    if now == after {
        return Some(before.to_owned());
    }
    let (Ok(old), Ok(new)) = (before.parse(), after.parse()) else {
        return unedit_text(before, after, now);
    };
    let versions = Versions { before: old, after: new, now: now.parse().ok()? };
    let merged = lines::merge(before, after, now);
    if !versions.holds_our_edit() {
        // The values of our edit are gone already, but its comments may still be there.
        let tidied =
            merged.filter(|text| text.parse().is_ok_and(|values| versions.is_now(&values)));
        let text = tidied.filter(|text| text.len() < now.len()).unwrap_or_else(|| now.to_owned());
        return if has_our_paths(before, after, &text) { None } else { Some(text) };
    }
    merged.filter(|text| {
        text.parse().is_ok_and(|values| versions.is_undone_in(&values))
            && !has_our_paths(before, after, text)
    })
}

/// [`unedit`] for a file that is not TOML: a template, a unit or JSON.
fn unedit_text(before: &str, after: &str, now: &str) -> Option<String> {
    let text = if lines::lacks_edit(before, after, now) {
        now.to_owned()
    } else {
        lines::merge(before, after, now)?
    };
    let is_json = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    let is_valid = is_json(&text) || !is_json(after);
    if is_valid && !has_our_paths(before, after, &text) { Some(text) } else { None }
}

/// Whether `text` still names a path that our edit brought in. A tool that writes the file anew may
/// have kept our entries in another place or spelling.
fn has_our_paths(before: &str, after: &str, text: &str) -> bool {
    let strings = after.lines().flat_map(|line| line.split('"').skip(1).step_by(2));
    let mut paths = strings.filter(|string| string.starts_with('/') && !before.contains(string));
    paths.any(|path| text.contains(path))
}
