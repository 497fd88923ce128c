//! What is stored of a change to a sysctl.

use serde::{Deserialize, Serialize};

/// One sysctl's live value, before and after a change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SysctlChange {
    /// Its name, with dots.
    pub name: String,
    /// `None` if it comes only with a module that the change loads.
    pub before: Option<String>,
    /// The value to set.
    pub after: String,
    /// Whether `after` is the node's own value. Then the sysctl may be gone, with its module.
    pub is_put_back: bool,
    /// Whether an undo leaves any value but `after`, as someone's edit. It does not where a runtime
    /// wants `before`, or where the change's own modules may have reset the sysctl.
    pub yields_to_edits: bool,
}
