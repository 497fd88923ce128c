//! A RuntimeClass, and the handler behind it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::cel;
use crate::spec::probe::Probe;
use crate::spec::requires::Requires;
use crate::spec::selector::NodeSelector;
use crate::types::options::Options;
use crate::types::quantity::Quantity;
use crate::types::serialization::{display_as_serialized, is_default};
use crate::types::text::{
    Name, NodePath, SearchFolder, ShimType, Text, VariableName, VariableValue,
};

/// One RuntimeClass and its handler. Exactly one of `shim`, `ociRuntime` and `existing` is set.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel::class_rules()))]
#[non_exhaustive]
pub struct Class {
    /// The name of the RuntimeClass.
    pub name: Name,
    /// The handler's name in the container runtime's config. Default: `name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler: Option<Name>,
    /// More RuntimeClasses for the same handler.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "set"))]
    pub aliases: Vec<Name>,
    /// A containerd shim, such as Kata's, gVisor's or a Wasm shim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shim: Option<Shim>,
    /// A runtime with runc's command line, such as crun, run by the node's own runc shim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oci_runtime: Option<OciRuntime>,
    /// A handler that the node already has. It is proven, and the node is not changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub existing: Option<Existing>,
    /// Makes the handler run the new pods that name no class too. It needs `ociRuntime`, and
    /// containerd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: bool,
    /// The shim's own config file, passed to it as the option `ConfigPath`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_file: Option<NodePath>,
    /// Keeps the node's devices out of privileged containers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub privileged_without_host_devices: bool,
    /// Settings for the handler's entry in containerd's config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub containerd: ContainerdSettings,
    /// Settings for the handler's entry in CRI-O's config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crio: CrioSettings,
    /// What each pod costs beyond its containers: cpu, memory or extended resources.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16))]
    pub overhead: BTreeMap<Text, Quantity>,
    /// Tolerations that are added to the class's pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub tolerations: Vec<Toleration>,
    /// Limits this class to those of the runtime's nodes that match.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_selector: NodeSelector,
    /// What a node must have to get this class. A node that lacks it still gets the other classes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Requires,
    /// How the handler is proven on each node. Default: Sandbox.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: Verify,
    /// Your own test container for the proof, or settings for the Pod that runs Shimwright's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub probe: Probe,
    /// Takes over a RuntimeClass and a handler of this name that someone else made. Removal gives
    /// neither back, unless the handler was the node's default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
    /// Environment variables for the shim or the OCI runtime, and not for its containers.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16))]
    pub env: BTreeMap<VariableName, VariableValue>,
    /// Folders that come first on the `PATH` of the shim or the OCI runtime. A relative one is in
    /// the runtime's directory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub path: Vec<SearchFolder>,
}

impl Class {
    /// A class whose pods a containerd shim runs.
    pub fn with_shim(name: Name, shim: Shim) -> Self {
        Self { shim: Some(shim), ..Self::without_binary(name) }
    }

    /// A class whose pods the OCI runtime at `path` runs. A relative path is in the runtime's
    /// directory.
    pub fn with_oci_runtime(name: Name, path: NodePath) -> Self {
        Self { oci_runtime: Some(OciRuntime { path }), ..Self::without_binary(name) }
    }

    /// A class for a handler that the nodes already have.
    pub fn with_existing_handler(name: Name) -> Self {
        Self { existing: Some(Existing {}), ..Self::without_binary(name) }
    }

    fn without_binary(name: Name) -> Self {
        Self {
            name,
            handler: None,
            aliases: Vec::new(),
            shim: None,
            oci_runtime: None,
            existing: None,
            default: false,
            config_file: None,
            privileged_without_host_devices: false,
            containerd: ContainerdSettings::default(),
            crio: CrioSettings::default(),
            overhead: BTreeMap::new(),
            tolerations: Vec::new(),
            node_selector: NodeSelector::default(),
            requires: Requires::default(),
            verify: Verify::default(),
            probe: Probe::default(),
            adopt: false,
            env: BTreeMap::new(),
            path: Vec::new(),
        }
    }

    /// The handler's name, with the default applied.
    pub fn handler(&self) -> &Name {
        self.handler.as_ref().unwrap_or(&self.name)
    }

    /// Whether the class has a selector or requirements, so that some of the runtime's nodes may
    /// not get it.
    pub fn is_narrowed(&self) -> bool {
        !(is_default(&self.node_selector) && is_default(&self.requires))
    }

    /// The name of every RuntimeClass that this class stands for, its own first.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        std::iter::once(&self.name).chain(&self.aliases)
    }
}

/// A containerd shim.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Shim {
    /// The shim's binary: relative to the runtime's directory, or absolute if the OS supplies it.
    pub path: NodePath,
    /// containerd's `runtime_type`. It decides how `options` reach the shim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub r#type: Option<ShimType>,
}

impl Shim {
    /// The shim at `path`, with no `type`. A relative path is in the runtime's directory.
    pub fn new(path: NodePath) -> Self {
        Self { path, r#type: None }
    }
}

/// A runtime with runc's command line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OciRuntime {
    /// The OCI runtime's binary: relative to the runtime's directory, or absolute if the OS
    /// supplies it.
    pub path: NodePath,
}

/// A handler that the node already has.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Existing {}

/// Settings for a handler's entry in containerd's config.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ContainerdSettings {
    /// The handler's `options` table. Values keep their YAML types in TOML.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Options,
    /// Patterns of the pod annotations that are passed to the runtime.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub pod_annotations: Vec<Text>,
    /// Patterns of the container annotations that are passed to the runtime.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub container_annotations: Vec<Text>,
    /// The snapshotter for the class's pods: one of `snapshotters`, or one that the node has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshotter: Option<Name>,
}

/// Settings for a handler's entry in CRI-O's config.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CrioSettings {
    /// More keys for the handler's table. Values keep their YAML types in TOML.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Options,
    /// The annotations that the class's pods may use. CRI-O drops a handler that lists an unknown
    /// one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub allowed_annotations: Vec<Text>,
    /// Overrides the class's `verify` on nodes with CRI-O.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
}

/// How a handler is proven.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Verify {
    /// A Pod is run under the handler.
    #[default]
    Sandbox,
    /// The container runtime lists the handler. No Pod is started under it.
    Handler,
}

/// A pod's toleration.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel::toleration_rules()))]
#[non_exhaustive]
pub struct Toleration {
    /// The taint's key. Absent, with the operator Exists: every key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Text>,
    /// How the taint's value is matched. Default: Equal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<TolerationOperator>,
    /// The taint's value, for the operator Equal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Text>,
    /// The taint's effect. Absent: every effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<TaintEffect>,
    /// How long a NoExecute taint is tolerated. Absent: for ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    /// Tolerates the taint with this key and this value, whatever its effect.
    pub fn equal(key: Text, value: Text) -> Self {
        Self {
            key: Some(key),
            operator: Some(TolerationOperator::Equal),
            value: Some(value),
            effect: None,
            toleration_seconds: None,
        }
    }

    /// Tolerates every taint with this key or, with `None`, every taint.
    pub fn exists(key: Option<Text>) -> Self {
        Self {
            key,
            operator: Some(TolerationOperator::Exists),
            value: None,
            effect: None,
            toleration_seconds: None,
        }
    }
}

/// How a toleration matches a taint's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[allow(missing_docs, reason = "Kubernetes' own names")]
pub enum TolerationOperator {
    Equal,
    Exists,
}

/// What a taint does to pods.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[allow(missing_docs, reason = "Kubernetes' own names")]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

display_as_serialized!(TolerationOperator, TaintEffect);
