//! Programs that run on the node itself, as root.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AbsolutePath, InnerPath, Name, Period, VariableName, Word};

/// A snapshotter that runs as a service, and that containerd uses as a proxy plugin.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Snapshotter {
    /// The name that a class's `containerd.snapshotter` gives.
    pub name: Name,
    /// The program and its arguments. A relative program is in the runtime's directory.
    #[schemars(length(min = 1, max = 64))]
    pub command: Vec<Word>,
    /// Its environment.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "x-kubernetes-validations" = crate::validation::cel::env_rules()))]
    pub env: BTreeMap<VariableName, Word>,
    /// The socket that it listens on.
    pub socket: AbsolutePath,
    /// Where it keeps its data, so that the kubelet can be told how full that disk is. The data
    /// stays when the runtime is removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_directory: Option<AbsolutePath>,
}

/// Commands that run on the node. What they do is not rolled back.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Hooks {
    /// Runs before each revision is switched to, once its files are there. It may run again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pre_install: Option<Hook>,
    /// Runs once the handlers are gone, and before the files are. It may run again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub post_uninstall: Option<Hook>,
}

/// A command that must succeed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Hook {
    /// The program and its arguments. A relative program is in the runtime's directory.
    #[schemars(length(min = 1, max = 64))]
    pub command: Vec<Word>,
    /// Its environment.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "x-kubernetes-validations" = crate::validation::cel::env_rules()))]
    pub env: BTreeMap<VariableName, Word>,
    /// It is killed, and has failed, after this long. Default: 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
}

impl Hook {
    /// `timeout`, with the default applied.
    pub fn timeout(&self) -> Duration {
        self.timeout.as_ref().map_or(Duration::from_mins(5), Period::duration)
    }
}

/// A containerd to run where the node's own fails `requires.containerd`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ReplaceContainerd {
    /// The folder, in the runtime's directory, that holds the program `containerd`.
    pub path: InnerPath,
}

/// How much containerd or CRI-O logs, from the least to the most.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the daemons' own names")]
pub enum LogLevel {
    Panic,
    Fatal,
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

crate::display_as_serialized!(LogLevel);
