//! `services` and `checks`: the programs that a runtime keeps running on a node, and its own tests
//! of that node.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::cel;
use crate::types::serialization::is_default;
use crate::types::text::{Name, Period, VariableName, Word};

/// A program that systemd runs on the node, as root, from each boot on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel::service_rules()))]
#[non_exhaustive]
pub struct HostService {
    /// The service's name within its runtime.
    pub name: Name,
    /// The program and its arguments. A relative program is in the runtime's directory.
    #[schemars(length(min = 1, max = 64))]
    pub command: Vec<Word>,
    /// The program's environment variables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "x-kubernetes-validations" = cel::env_rules()))]
    pub env: BTreeMap<VariableName, Word>,
    /// When the service counts as started. Default: Simple.
    #[serde(default, rename = "type", skip_serializing_if = "is_default")]
    pub kind: ServiceType,
    /// Services from earlier in the list. This one waits for them at boot, and restarts with them
    /// in an upgrade.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub after: Vec<Name>,
    /// At boot, containerd or CRI-O waits until the service has started or failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub before_daemon: bool,
    /// How long a Notify or Oneshot service may take to start. Default: 90s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_timeout: Option<Period>,
    /// How long the service may take to stop, before it is killed. Default: 90s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_timeout: Option<Period>,
    /// From -1000 to 1000. The lower it is, the later the kernel kills the service when memory runs
    /// out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -1000, max = 1000))]
    pub oom_score_adjust: Option<i32>,
    /// Lifts the limits on the service's open files and processes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unlimited: bool,
}

/// When a service counts as started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    /// As soon as its program runs.
    #[default]
    Simple,
    /// Once its program has told systemd that it is ready.
    Notify,
    /// Once its program has exited with 0.
    Oneshot,
}

impl HostService {
    /// The default of both timeouts, which is systemd's own.
    const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);

    /// A simple service that runs `command`.
    pub fn new(name: Name, command: Vec<Word>) -> Self {
        Self {
            name,
            command,
            env: BTreeMap::new(),
            kind: ServiceType::default(),
            after: Vec::new(),
            before_daemon: false,
            start_timeout: None,
            stop_timeout: None,
            oom_score_adjust: None,
            unlimited: false,
        }
    }

    /// `startTimeout`, with the default applied.
    pub fn start_timeout(&self) -> Duration {
        self.start_timeout.as_ref().map_or(Self::DEFAULT_TIMEOUT, Period::duration)
    }

    /// `stopTimeout`, with the default applied.
    pub fn stop_timeout(&self) -> Duration {
        self.stop_timeout.as_ref().map_or(Self::DEFAULT_TIMEOUT, Period::duration)
    }
}

/// A command that must exit with 0 on the node, where it runs as root.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = cel::check_rules()))]
#[non_exhaustive]
pub struct HostCheck {
    /// The program and its arguments. A relative program is in the runtime's directory.
    #[schemars(length(min = 1, max = 64))]
    pub command: Vec<Word>,
    /// After this long, the command is killed and the check fails. Default: 1m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
}

impl HostCheck {
    /// A check that runs `command`, with the default timeout.
    pub fn new(command: Vec<Word>) -> Self {
        Self { command, timeout: None }
    }

    /// `timeout`, with the default applied.
    pub fn timeout(&self) -> Duration {
        self.timeout.as_ref().map_or(Duration::from_mins(1), Period::duration)
    }
}
