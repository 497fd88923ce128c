//! What the operator reports about a `NodeRuntime`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Message, Name, Pin, Revision, Text};

/// How far a runtime has got. Its size does not grow with the cluster's.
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
    /// The last revision that was proven on a node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proven_revision: Option<Revision>,
    /// The digest that every node installs for each image of the spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub images: Vec<Pin>,
    /// The digest that each of the latest builds has pushed, which is the one that nodes load.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = crate::MAX_BUILT_IMAGES))]
    pub built_images: Vec<Pin>,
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
    /// The nodes that went silent in their turn for this revision. They count as failed even once their Nodes are deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silenced: Option<Silenced>,
    /// Ready, and Reconciling or Stalled while they are true, as kstatus reads them. NodesStuck is true while a node cannot get rid of a startup taint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 8),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"])
    )]
    pub conditions: Vec<Condition>,
}

/// The nodes that went silent in one try of one revision.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Silenced {
    /// The revision.
    pub revision: Revision,
    /// The value of the retry annotation in that try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Text>,
    /// The first 100 of them.
    #[schemars(length(max = Silenced::MAX_NODES))]
    pub nodes: Vec<SilencedNode>,
}

/// A node that went silent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SilencedNode {
    /// Its name.
    pub name: Text,
    /// When its Node was created, which tells it from a later one of that name.
    pub created: Time,
}

impl Silenced {
    /// The most nodes that are kept.
    pub const MAX_NODES: usize = 100;

    /// `None` if there are no nodes.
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
}

/// The nodes in one phase.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PhaseSummary {
    /// The phase.
    pub phase: Phase,
    /// How many nodes are in it.
    pub count: i32,
    /// The first 20 of them, by name.
    #[schemars(length(max = PhaseSummary::MAX_NODES))]
    pub nodes: Vec<Text>,
    /// Why, from the first of them that gives a reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
}

impl PhaseSummary {
    /// The most nodes that are named.
    pub const MAX_NODES: usize = 20;

    /// A phase with no nodes yet.
    pub fn new(phase: Phase) -> Self {
        Self { phase, count: 0, nodes: Vec::new(), message: None }
    }

    /// Counts a node, and names it if there is room.
    pub fn add(&mut self, node: &str, why: Option<&str>) {
        self.count += 1;
        if self.nodes.len() < Self::MAX_NODES {
            self.nodes.extend(node.parse());
        }
        if let (None, Some(why)) = (&self.message, why) {
            self.message = Some(Message::clipped(format_args!("{node}: {why}")));
        }
    }
}

/// Where one runtime stands on one node.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub enum Phase {
    /// The node is waiting for its turn, its installer, or pods of a dropped class.
    WaitingToInstall,
    /// The installer is at work.
    Installing,
    /// The revision is on the node, and proven.
    Installed,
    /// The revision could not be installed or proven.
    FailedToInstall,
    /// The node is waiting for its turn, or for the runtime's pods to end.
    WaitingToUninstall,
    /// The installer is taking the runtime off.
    Uninstalling,
    /// The runtime could not be taken off. The installer keeps trying.
    FailedToUninstall,
    /// The node cannot have the runtime, and was not touched.
    Ineligible,
}

crate::display_as_serialized!(Phase);
