//! The step that sets a sysctl, and the rules by which the host takes it and undoes it.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

/// One sysctl's live value, before and after a change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SysctlChange {
    /// The sysctl's name, with dots.
    pub name: String,
    /// The value before the change. `None` if the sysctl comes with a module that the change loads.
    pub before: Option<String>,
    /// The value to set.
    pub after: String,
    /// Whether `after` is the node's own value. It is then no error if the sysctl has gone with its
    /// module.
    pub is_put_back: bool,
    /// Whether an undo takes any value other than `after` for someone's edit, and leaves it. This is
    /// false where a runtime wants `before`, or where the change's own modules may have reset the
    /// sysctl.
    pub yields_to_edits: bool,
}

impl SysctlChange {
    /// What a dry run says of this step.
    pub(super) fn effect(&self) -> String {
        let now = self.before.as_deref().unwrap_or("nothing");
        format!("the sysctl {} would go from {now} to {}", self.name, self.after)
    }

    /// How the node has drifted, if a repair takes this step.
    pub(super) fn drift(&self) -> String {
        format!("the sysctl {} is no longer {}", self.name, self.after)
    }
}

/// The file in which the kernel shows a sysctl.
pub fn path(name: &str) -> Utf8PathBuf {
    format!("/proc/sys/{}", swap_separators(name)).into()
}

/// Whether two values are the same. The kernel prints several numbers with tabs between them.
pub fn is_same(one: &str, other: &str) -> bool {
    one.split_whitespace().eq(other.split_whitespace())
}

/// The value that the undo of `change` writes to a sysctl that reads `now`. `None` if the undo
/// leaves the sysctl alone.
pub fn value_for_undo<'a>(change: &'a SysctlChange, now: &str) -> Option<&'a str> {
    let is_edit = change.yields_to_edits && !is_same(now, &change.after);
    change.before.as_deref().filter(|before| !is_edit && !is_same(now, before))
}

/// Turns a name with dots into a path with slashes, or back. A dot inside one part, as in the
/// interface `eth0.100`, is a slash in the name with dots.
pub(crate) fn swap_separators(name: &str) -> String {
    let swap = |letter| match letter {
        '.' => '/',
        '/' => '.',
        other => other,
    };
    name.chars().map(swap).collect()
}
