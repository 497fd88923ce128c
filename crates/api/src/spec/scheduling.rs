//! How pods find the nodes that have a runtime.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::cel;
use crate::types::serialization::is_default;
use crate::types::text::{LabelKey, LabelValue};

/// How pods find the nodes that have the runtime. Editing it touches no node's files.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Scheduling {
    /// What the RuntimeClasses select. Default: ReadyLabel.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: SchedulingMode,
    /// The keys of taints that new nodes start with. They are removed once the runtime is proven.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "set"))]
    pub startup_taints: Vec<LabelKey>,
    /// What happens to those taints on a node that is Ineligible or has failed. Default: Keep.
    #[serde(default, skip_serializing_if = "is_default")]
    pub startup_taint_policy: StartupTaintPolicy,
    /// Extra labels that a node has while it is ready, or while a pod on it selects them. A label
    /// that the node already has is left alone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16, "x-kubernetes-validations" = cel::node_label_rules()))]
    pub node_labels: BTreeMap<LabelKey, LabelValue>,
}

/// What the RuntimeClasses select.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum SchedulingMode {
    /// The nodes on which the class is proven.
    #[default]
    ReadyLabel,
    /// The labels of `nodeSelector`. An autoscaler knows these before a node exists, so it can grow
    /// a pool from zero.
    NodeSelector,
}

/// What becomes of the startup taints of a node that cannot have the runtime.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum StartupTaintPolicy {
    /// The taints stay, so no pod lands there. The condition NodesStuck names the node.
    #[default]
    Keep,
    /// The taints are removed anyway, so that other pods can use the node and an autoscaler can
    /// remove it.
    Lift,
}
