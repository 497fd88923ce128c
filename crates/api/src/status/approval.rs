//! Which revisions may go past a rollout's canaries.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::text::{Revision, Text};

/// A revision that a spec with `rollout.canary` has asked for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RevisionApproval {
    /// The revision.
    pub revision: Revision,
    /// The `version` of that spec. A version that two revisions have had approves neither from
    /// then on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Text>,
    /// Whether the revision has been promoted, or was proven on the whole fleet.
    pub approved: bool,
}

impl RevisionApproval {
    /// The most entries that a status keeps.
    pub const MAX_KEPT: usize = 32;

    /// A revision that has not been approved.
    pub fn pending(revision: Revision, version: Option<Text>) -> Self {
        Self { revision, version, approved: false }
    }

    /// Whether this entry approves `revision`.
    pub fn approves(&self, revision: &Revision) -> bool {
        self.approved && self.revision == *revision
    }
}
