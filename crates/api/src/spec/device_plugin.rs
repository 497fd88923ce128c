//! The extended resource through which pods get devices and libraries.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::cel;
use crate::types::text::{AbsolutePath, InnerPath, ResourceName, VariableName, Word};

/// A resource that the installer offers to the kubelet, and what a container that requests it gets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DevicePlugin {
    /// The resource, such as `amd.com/onload`.
    pub resource: ResourceName,
    /// How many units of the resource each node offers.
    #[schemars(with = "i32", range(min = 1, max = DevicePlugin::MAX_COUNT))]
    pub count: u32,
    /// Device files, at the same paths in the container. While one is missing, the resource is not
    /// allocated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub devices: Vec<AbsolutePath>,
    /// Files from the runtime's directory, mounted read-only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub mounts: Vec<Mount>,
    /// The container's environment.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "x-kubernetes-validations" = cel::env_rules()))]
    pub env: BTreeMap<VariableName, Word>,
}

impl DevicePlugin {
    pub(crate) const MAX_COUNT: u32 = 10_000;

    /// Offers `count` units of `resource` on each node, with no devices, mounts or environment yet.
    pub fn new(resource: ResourceName, count: u32) -> Self {
        Self { resource, count, devices: Vec::new(), mounts: Vec::new(), env: BTreeMap::new() }
    }
}

/// Files to mount into a container.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Mount {
    /// A pattern of files or folders in the runtime's directory. It must match something.
    pub path: InnerPath,
    /// The folder in the container where each match appears, under its own name.
    pub container_path: AbsolutePath,
}

impl Mount {
    /// Mounts what `path` matches into the container's folder `container_path`.
    pub fn new(path: InnerPath, container_path: AbsolutePath) -> Self {
        Self { path, container_path }
    }
}
