//! How a runtime leaves a node.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::serialization::is_default;
use crate::types::text::Period;

/// What happens when the runtime is deleted, a class is dropped, or a node leaves the selector.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Removal {
    /// Whether the runtime is uninstalled or left on the node. Default: Uninstall.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: RemovalPolicy,
    /// What happens to the pods of a handler that is being removed. Default: Wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pods: PodPolicy,
    /// How long a deletion waits for nodes that are dead or keep failing. Default: 30m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
}

impl Removal {
    /// `timeout`, with the default applied.
    pub fn timeout(&self) -> Duration {
        self.timeout.as_ref().map_or(Duration::from_mins(30), Period::duration)
    }
}

/// What happens to the runtime's files and handlers on a node that it leaves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum RemovalPolicy {
    /// The runtime is uninstalled.
    #[default]
    Uninstall,
    /// The files and the handlers stay, and Shimwright no longer manages them.
    Orphan,
}

/// What happens to the pods of a handler that is being removed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum PodPolicy {
    /// The handler stays until the pods have ended.
    #[default]
    Wait,
    /// The pods are evicted, within their disruption budgets.
    Evict,
}
