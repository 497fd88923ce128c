//! What was printed on a node when a runtime failed there.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::text::LogText;

/// The end of what was printed at a failure, which `shimwright logs` shows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FailureLogs {
    /// When the attempt that failed had ended, by the node's clock.
    pub time: Time,
    /// The installer's account of the attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installer: Option<LogText>,
    /// The warnings and errors of containerd or CRI-O, and its lines about the Pods of the proof.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub daemon: Option<LogText>,
    /// The output of the runtime's program, hook, service, check or probe that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<LogText>,
}

impl FailureLogs {
    /// The logs of a failure at `time`, with no text yet.
    pub fn new(time: Time) -> Self {
        Self { time, installer: None, daemon: None, runtime: None }
    }
}
