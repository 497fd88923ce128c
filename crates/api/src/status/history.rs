//! The revisions that a runtime has had, and those that its nodes serve.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::serialization::display_as_serialized;
use crate::types::text::{ObjectName, Revision, Text};

/// The most specs that a runtime's history keeps.
pub const MAX_HISTORY: usize = 10;
/// The most revisions whose nodes are counted.
pub const MAX_VERSIONS: usize = 16;

/// How many nodes serve one revision.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct VersionCount {
    /// The revision.
    pub revision: Revision,
    /// The `version` of the last spec that had this revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Text>,
    /// How many nodes serve the revision.
    pub nodes: i32,
}

/// One revision that the spec has asked for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The entry's number, from 1. A revision that comes back gets a new one.
    pub number: i32,
    /// The revision.
    pub revision: Revision,
    /// The `version` of the last spec that had this revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Text>,
    /// When the spec last moved to this revision.
    pub time: Time,
    /// What has come of the revision's rollout.
    pub outcome: RolloutOutcome,
    /// The ControllerRevision, in the operator's namespace, that holds the spec.
    pub stored_in: ObjectName,
}

impl HistoryEntry {
    /// The entry of a rollout that has just begun, with no version.
    pub fn new(number: i32, revision: Revision, time: Time, stored_in: ObjectName) -> Self {
        let outcome = RolloutOutcome::Unfinished;
        Self { number, revision, version: None, time, outcome, stored_in }
    }
}

/// What has come of a revision's rollout.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum RolloutOutcome {
    /// A rollout has proven the revision.
    Proven,
    /// The rollout stalled on a failure, and has not proven the revision since.
    Failed,
    /// The rollout is under way, or another spec came before it ended.
    Unfinished,
}

display_as_serialized!(RolloutOutcome);
