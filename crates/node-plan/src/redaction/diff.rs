//! Diffs that may leave the node, and end up in the log of a pod or of a CI job.
//!
//! containerd's config may hold a registry's password, and a host file may hold anything. So a diff
//! has no context lines, and hides credentials in the lines that change. Those are not always ours:
//! an edit may copy or move the node's own lines.

use std::collections::BTreeSet;
use std::ops::Range;

use shimwright_api::RedactedDiff;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::secrets::{HIDDEN, TextKind, is_table_header, redacted_lines};
use crate::record::{Record, Swap};

/// The diff of a swap. `None` for one that writes no text, such as that of a link. `records` are
/// the node's, before the change and after it.
pub fn redacted_diff(swap: &Swap, records: [&Record; 2]) -> Option<RedactedDiff> {
    let (old, new) = match swap {
        Swap::File { before, after, .. } => {
            (before.as_deref().map(Side::of), after.as_deref().map(Side::of))
        }
        Swap::HostFile { path, before, after } => {
            let held = records.into_iter().filter_map(|record| record.host_files.get(path));
            let ours = BTreeSet::from_iter(held.flat_map(|file| file.ours.text.lines()));
            (
                before.as_ref().map(|file| Side::of(&file.text).showing_only(&ours)),
                after.as_ref().map(|file| Side::of(&file.text).showing_only(&ours)),
            )
        }
        Swap::Link { .. } | Swap::MoveAside { .. } => return None,
    };
    let path = swap.path().as_str();
    let old_name = if old.is_some() { path } else { "/dev/null" };
    let new_name = if new.is_some() { path } else { "/dev/null" };
    let hunks = hunks(&old.unwrap_or_default(), &new.unwrap_or_default());
    Some(RedactedDiff {
        path: path.to_owned(),
        diff: format!("--- {old_name}\n+++ {new_name}\n{hunks}"),
    })
}

/// A file before the change, or after it.
#[derive(Default)]
struct Side<'a> {
    /// The lines that are compared.
    real: Vec<&'a str>,
    /// What may be printed for each of them.
    shown: Vec<String>,
}

impl<'a> Side<'a> {
    fn of(text: &'a str) -> Self {
        Self { real: text.lines().collect(), shown: redacted_lines(text, TextKind::Config) }
    }

    /// Hides every line that is not in `ours`, which come from a NodeRuntime. Nothing is known of a
    /// host file's format, so no rule could find the credentials in the node's own lines.
    fn showing_only(mut self, ours: &BTreeSet<&str>) -> Self {
        for (real, shown) in self.real.iter().zip(&mut self.shown) {
            if !real.is_empty() && !ours.contains(*real) {
                HIDDEN.clone_into(shown);
            }
        }
        self
    }
}

/// The hunks of a unified diff. In place of context, each names the TOML table that it starts in.
fn hunks(old: &Side<'_>, new: &Side<'_>) -> String {
    let mut text = String::new();
    let (mut removed, mut added) = (0..0, 0..0);
    for operation in capture_diff_slices(Algorithm::Myers, &old.real, &new.real) {
        removed = removed.end..removed.end + operation.old_range().len();
        added = added.end..added.end + operation.new_range().len();
        if operation.tag() == DiffTag::Equal {
            continue;
        }
        let table = old.shown[..removed.start].iter().rfind(|line| is_table_header(line));
        let heading = table.map(|line| format!(" {}", line.trim())).unwrap_or_default();
        text += &format!("@@ -{} +{} @@{heading}\n", numbered(&removed), numbered(&added));
        text.extend(old.shown[removed.clone()].iter().map(|line| format!("-{line}\n")));
        text.extend(new.shown[added.clone()].iter().map(|line| format!("+{line}\n")));
    }
    text
}

/// A range of lines, as a hunk's header gives it. An empty range is named by the line before it.
fn numbered(lines: &Range<usize>) -> String {
    let first = if lines.is_empty() { lines.start } else { lines.start + 1 };
    format!("{first},{}", lines.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file_state::FileState;
    use crate::record::{DraftPlace, HeldFile};

    fn diff(before: Option<&str>, after: &str) -> String {
        let swap = Swap::File {
            path: "/config.toml".into(),
            before: before.map(str::to_owned),
            after: Some(after.to_owned()),
            draft: DraftPlace::Beside,
        };
        redacted_diff(&swap, [&Record::default(); 2]).unwrap().diff
    }

    #[test]
    fn a_diff_names_the_table_and_shows_no_line_that_stays() {
        let before =
            "# The login is bob, hunter2.\n[debug]\n  level = \"info\"\n  odd = \"hunter2\"\n";
        let after = before.replace("info", "debug") + "[ours]\n";
        insta::assert_snapshot!(diff(Some(before), &after), @r#"
        --- /config.toml
        +++ /config.toml
        @@ -3,1 +3,1 @@ [debug]
        -  level = "info"
        +  level = "debug"
        @@ -4,0 +5,1 @@ [debug]
        +[ours]
        "#);
    }

    #[test]
    fn credentials_are_hidden_in_lines_that_change_and_what_follows_them_is_not() {
        for lines in [
            "password = \"hunter2\"",
            "# The token is hunter2.",
            "configs.\"example.com\".auth = {user = \"hunter2\"}",
            "[registry.configs.\"example.com\".auth]\nanything = \"hunter2\"",
            "[host.\"https://example.com\".header]\nx-custom = [\n  \"hunter2\",\n]",
            "[host.\"https://bob:hunter2@example.com\"] # hunter2",
        ] {
            let shown = diff(None, &format!("{lines}\n[ours]\nruntime_type = \"é\"\n"));
            assert!(!shown.contains("hunter2") && !shown.contains("bob"), "{shown}");
            assert!(shown.ends_with("+[ours]\n+runtime_type = \"é\"\n"), "{shown}");
        }
    }

    #[test]
    fn a_host_file_shows_only_the_lines_of_a_node_runtime() {
        let file = |text: &str| FileState { text: text.to_owned(), mode: 0o644, owner: None };
        let (own, ours) = (file("bob:hunter2\n"), file("welcome\n"));
        let held = HeldFile { runtimes: BTreeSet::new(), ours: ours.clone(), own: None };
        let mut next = Record::default();
        next.host_files.insert("/etc/motd".into(), held);
        let swap =
            Swap::HostFile { path: "/etc/motd".into(), before: Some(own), after: Some(ours) };
        let shown = redacted_diff(&swap, [&Record::default(), &next]).unwrap().diff;
        assert!(shown.ends_with("@@ -1,1 +1,1 @@\n-<hidden>\n+welcome\n"), "{shown}");
    }
}
