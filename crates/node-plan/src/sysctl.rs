//! How sysctls are named, compared and written in `sysctl.d`.

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8PathBuf;

use crate::change::Change;
use crate::record::{Record, SysctlChange};

/// The file in which the kernel shows a sysctl.
pub fn path(name: &str) -> Utf8PathBuf {
    format!("/proc/sys/{}", swap_separators(name)).into()
}

/// Whether two values are the same. The kernel prints several numbers with tabs between them.
pub fn is_same(one: &str, other: &str) -> bool {
    one.split_whitespace().eq(other.split_whitespace())
}

/// The sysctls that the runtimes of `changes` set, before the changes or after them.
pub fn concerned<'a>(record: &'a Record, changes: &[&'a Change]) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    for &change in changes {
        for payload in record.runtimes.get(change.name()).into_iter().chain(change.payload()) {
            names.extend(payload.sysctls.keys().map(|name| name.as_str()));
        }
    }
    names
}

/// The value that the undo of `change` gives a sysctl that reads `now`, if it gives any.
pub fn value_for_undo<'a>(change: &'a SysctlChange, now: &str) -> Option<&'a str> {
    let is_edit = change.yields_to_edits && !is_same(now, &change.after);
    change.before.as_deref().filter(|before| !is_edit && !is_same(now, before))
}

/// The one spelling of a value.
pub(crate) fn with_single_spaces(value: &str) -> String {
    Vec::from_iter(value.split_whitespace()).join(" ")
}

/// What a file in `sysctl.d` sets, by the names with dots.
pub(crate) fn assignments(text: &str) -> BTreeMap<String, &str> {
    let mut found = BTreeMap::new();
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if !line.starts_with(['#', ';'])
            && let Some((name, value)) = line.split_once('=')
        {
            let name = name.trim().trim_start_matches(['-', '/']);
            let has_slashes = name.chars().find(|letter| matches!(letter, '.' | '/')) == Some('/');
            let name = if has_slashes { swap_separators(name) } else { name.to_owned() };
            found.insert(name, value.trim());
        }
    }
    found
}

fn swap_separators(name: &str) -> String {
    let swap = |letter| match letter {
        '.' => '/',
        '/' => '.',
        other => other,
    };
    name.chars().map(swap).collect()
}
