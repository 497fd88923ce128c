//! The extended resource through which pods get devices and libraries.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AbsolutePath, InnerPath, ResourceName, VariableName, Word};

/// A resource that the installer offers to the kubelet, and what a container that requests it gets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DevicePlugin {
    /// The resource, such as `amd.com/onload`.
    pub resource: ResourceName,
    /// How many of it each node has.
    #[schemars(with = "i32", range(min = 1, max = DevicePlugin::MAX_COUNT))]
    pub count: u32,
    /// Device nodes, at the same paths in the container. While one is missing, none is allocated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub devices: Vec<AbsolutePath>,
    /// Files of the runtime's, mounted read-only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub mounts: Vec<Mount>,
    /// The container's environment.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "x-kubernetes-validations" = crate::validation::cel::env_rules()))]
    pub env: BTreeMap<VariableName, Word>,
}

impl DevicePlugin {
    pub(crate) const MAX_COUNT: u32 = 10_000;
}

/// Files to mount into a container.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Mount {
    /// A pattern of files or folders in the runtime's directory. It must match something.
    pub path: InnerPath,
    /// The folder in the container where each of them appears, under its own name.
    pub container_path: AbsolutePath,
}
