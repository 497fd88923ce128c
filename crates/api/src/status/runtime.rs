//! The status of a `NodeRuntime`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::status::approval::RevisionApproval;
use crate::status::history::{HistoryEntry, MAX_HISTORY, MAX_VERSIONS, VersionCount};
use crate::status::phase::PhaseSummary;
use crate::types::pin::Pin;
use crate::types::serialization::is_default;
use crate::types::text::{Message, Name, Revision, Text};

/// The most built images whose digests are kept.
pub const MAX_BUILT_IMAGES: usize = 64;

/// The progress of a runtime. Its size does not grow with the cluster's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeRuntimeStatus {
    /// The generation of the spec that this status describes. It is -1 until the operator has seen the runtime.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The revision that the spec asks for, once its images are pinned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// The spec's `version`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Text>,
    /// The revisions that nodes serve, those with the most nodes first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_VERSIONS))]
    pub versions: Vec<VersionCount>,
    /// The last revisions of the spec, oldest first. `shimwright rollback` goes back to one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_HISTORY))]
    pub history: Vec<HistoryEntry>,
    /// The last revision that a rollout has proven. New nodes get this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proven_revision: Option<Revision>,
    /// The digest that every node installs for each image of the spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub images: Vec<Pin>,
    /// The digests that the latest builds pushed, which are the ones that nodes load.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_BUILT_IMAGES))]
    pub built_images: Vec<Pin>,
    /// The last Job of `jobs.beforeFirstNode` that succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepared_by: Option<Text>,
    /// Whether a deletion is to run `jobs.afterLastNode`. It is false for a runtime that never
    /// began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_cleanup: bool,
    /// The RuntimeClasses that exist for this runtime.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1152))]
    pub runtime_classes: Vec<Name>,
    /// Counts of the runtime's nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<NodeCounts>,
    /// The nodes in each phase that has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 8),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["phase"])
    )]
    pub phases: Vec<PhaseSummary>,
    /// The nodes that stopped responding during their turn for this revision. They count as failed
    /// even after their Nodes are deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silenced: Option<Silenced>,
    /// The latest revisions under `rollout.canary`, oldest first, and whether each is approved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = RevisionApproval::MAX_KEPT))]
    pub approvals: Vec<RevisionApproval>,
    /// The start of the Ready condition's message, if that message goes on to quote a phase's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub headline: Option<Message>,
    /// Ready, plus Reconciling or Stalled while true, as kstatus expects. NodesStuck is true while
    /// a node cannot get rid of a startup taint. UpcomingKernelsReady is there while the spec has
    /// `upcomingKernels`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 8),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"])
    )]
    pub conditions: Vec<Condition>,
}

impl NodeRuntimeStatus {
    /// The version that the spec had when it last asked for `revision`, if that is known.
    pub fn version_of(&self, revision: &Revision) -> Option<&Text> {
        if self.revision.as_ref() == Some(revision) {
            return self.version.as_ref();
        }
        if let Some(served) = self.versions.iter().find(|served| served.revision == *revision) {
            return served.version.as_ref();
        }
        self.history.iter().find(|entry| entry.revision == *revision)?.version.as_ref()
    }
}

/// The nodes that stopped responding in one attempt at one revision.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Silenced {
    /// The revision.
    pub revision: Revision,
    /// The value of the retry annotation in that attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Text>,
    /// The first 100 of the nodes.
    #[schemars(length(max = Silenced::MAX_NODES))]
    pub nodes: Vec<SilencedNode>,
}

/// A node that stopped responding.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SilencedNode {
    /// The node's name.
    pub name: Text,
    /// When the Node was created. This tells it apart from a later Node of the same name.
    pub created: Time,
}

impl Silenced {
    /// The most nodes that are kept.
    pub const MAX_NODES: usize = 100;

    /// Keeps the first [`Self::MAX_NODES`] of `nodes`. Returns `None` if there are none.
    pub fn new(
        revision: Revision,
        retry: Option<Text>,
        mut nodes: Vec<SilencedNode>,
    ) -> Option<Self> {
        nodes.truncate(Self::MAX_NODES);
        (!nodes.is_empty()).then_some(Self { revision, retry, nodes })
    }
}

impl SilencedNode {
    /// The Node of this name that was created at this time.
    pub fn new(name: Text, created: Time) -> Self {
        Self { name, created }
    }
}

/// Counts of a runtime's nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NodeCounts {
    /// Nodes that are selected, or still have the runtime.
    pub total: i32,
    /// Nodes on which the spec's revision is proven.
    pub updated: i32,
    /// Nodes that take the runtime's pods, at any revision. A label that is only kept for running pods does not count.
    pub ready: i32,
    /// With a default class: the updated nodes on which every pod that names no class runs under
    /// it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub covered: Option<i32>,
}
