//! How a runtime leaves a node.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Period, is_default};

/// What happens when the runtime is deleted, a class is dropped, or a node leaves the selector.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Removal {
    /// Default: Uninstall.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: RemovalPolicy,
    /// What becomes of the pods that use a handler that is to go. Default: Wait.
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

/// What becomes of the runtime on a node that it leaves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum RemovalPolicy {
    /// It is taken off.
    #[default]
    Uninstall,
    /// Its files and its handlers stay, and are no longer looked after.
    Orphan,
}

/// What becomes of the pods that use a handler that is to go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum PodPolicy {
    /// The handler stays until they have ended.
    #[default]
    Wait,
    /// They are evicted, within their disruption budgets.
    Evict,
}
