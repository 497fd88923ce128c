//! `classes[].probe`: the container with which a class is proven.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::cel;
use crate::types::quantity::Quantity;
use crate::types::serialization::is_default;
use crate::types::text::{ImageName, LabelKey, Period, PodText, Text};

/// The Pod that proves a class on each node. Without `image`, it runs Shimwright's own image.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel::probe_rules()))]
#[non_exhaustive]
pub struct Probe {
    /// An image whose container must exit with 0. It runs as user 65532, with no capabilities.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageName>,
    /// The program and its arguments. Default: the image's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub command: Vec<PodText>,
    /// The container's resources, such as a GPU.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    /// The Pod's annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub annotations: BTreeMap<LabelKey, PodText>,
    /// With `false`, the Pod gets a user namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_users: Option<bool>,
    /// How long the Pod may take, including the image pull. Default: 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
}

/// A container's requests and limits.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Resources {
    /// What the node must have free.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16))]
    pub requests: BTreeMap<Text, Quantity>,
    /// What the container may use.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16))]
    pub limits: BTreeMap<Text, Quantity>,
}

impl Probe {
    /// The default `timeout`. It is long because Kata allows a confidential guest 90 s to answer,
    /// and the guest then still has to pull the image.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
    /// The default memory limit, in bytes. gVisor's kernel and a Wasm engine count against it too.
    pub const DEFAULT_MEMORY_LIMIT: u64 = 128 << 20;
    /// The name of a probe Pod's one container.
    pub const CONTAINER: &str = "probe";
    /// The path of the installer in Shimwright's image. A probe with no `image` runs its command
    /// `probe`.
    pub const PROGRAM: &str = "/usr/bin/shimwright-installer";
    /// The path of the WebAssembly module in Shimwright's image. The module prints
    /// [`Self::GREETING`], and sleeps.
    pub const MODULE: &str = "/probe.wasm";
    /// The line that the module and `probe greet` print.
    pub const GREETING: &str = "Shimwright's probe is running";

    /// `timeout`, with the default applied.
    pub fn time_limit(&self) -> Duration {
        self.timeout.as_ref().map_or(Self::DEFAULT_TIMEOUT, Period::duration)
    }

    /// The memory limit of Shimwright's own container, in bytes.
    pub fn memory_limit(&self) -> u64 {
        let memory = |amounts: &BTreeMap<Text, Quantity>| {
            let (_, amount) = amounts.iter().find(|(name, _)| name.as_str() == "memory")?;
            Some(amount.whole_units())
        };
        let requested = memory(&self.resources.requests).unwrap_or_default();
        memory(&self.resources.limits).unwrap_or(Self::DEFAULT_MEMORY_LIMIT.max(requested))
    }
}
