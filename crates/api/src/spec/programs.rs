//! Snapshotters, hooks and a replacement containerd, which all run on the node as root, and the
//! daemon's log level.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::cel;
use crate::types::serialization::display_as_serialized;
use crate::types::text::{AbsolutePath, InnerPath, Name, Period, VariableName, Word};

/// A snapshotter that runs as a service, and that containerd uses as a proxy plugin.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Snapshotter {
    /// The name by which a class's `containerd.snapshotter` refers to it.
    pub name: Name,
    /// The program and its arguments. A relative program is in the runtime's directory.
    #[schemars(length(min = 1, max = 64))]
    pub command: Vec<Word>,
    /// The program's environment variables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "x-kubernetes-validations" = cel::env_rules()))]
    pub env: BTreeMap<VariableName, Word>,
    /// The socket that the snapshotter listens on.
    pub socket: AbsolutePath,
    /// The snapshotter's data directory, so that the kubelet can be told how full that disk is. The
    /// data stays when the runtime is removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_directory: Option<AbsolutePath>,
}

impl Snapshotter {
    /// A snapshotter that `command` starts, and that listens on `socket`.
    pub fn new(name: Name, command: Vec<Word>, socket: AbsolutePath) -> Self {
        Self { name, command, env: BTreeMap::new(), socket, data_directory: None }
    }
}

/// Commands that run on the node. What they do is not rolled back.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Hooks {
    /// Runs once a revision's files are on the node, before the switch to it. It may run more than
    /// once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pre_install: Option<Hook>,
    /// Runs after the handlers are removed, and before the files are. It may run more than once.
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
    /// The program's environment variables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "x-kubernetes-validations" = cel::env_rules()))]
    pub env: BTreeMap<VariableName, Word>,
    /// After this long, the command is killed and the hook fails. Default: 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
}

impl Hook {
    /// A hook that runs `command`, with the default timeout.
    pub fn new(command: Vec<Word>) -> Self {
        Self { command, env: BTreeMap::new(), timeout: None }
    }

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

impl ReplaceContainerd {
    /// Uses the `containerd` in this folder of the runtime's directory.
    pub fn new(path: InnerPath) -> Self {
        Self { path }
    }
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

display_as_serialized!(LogLevel);
