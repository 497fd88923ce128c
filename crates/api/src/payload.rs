//! The part of a spec that reaches a node, in canonical form, and its hash.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{
    Arch, Artifact, Class, ContainerdSettings, CrioSettings, Existing, Name, NodePath,
    NodeRuntimeSpec, OciRuntime, Revision, Shim, SpecError, Verify, is_default,
};

/// What reaches a node, with its variables unexpanded.
// Revisions are stored, so a field that is added later must be left out while it has its default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Payload {
    /// The runtime's files, for every architecture.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub artifacts: Vec<Artifact>,
    /// The handlers, sorted by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 64),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"])
    )]
    pub handlers: Vec<Handler>,
}

/// The part of a class that reaches a node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Handler {
    /// The handler's name in the container runtime's config.
    pub name: Name,
    /// What runs its pods.
    pub binary: Binary,
    /// The shim's own config file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_file: Option<NodePath>,
    /// Keeps the node's devices out of privileged containers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub privileged_without_host_devices: bool,
    /// Settings for containerd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub containerd: ContainerdSettings,
    /// Settings for CRI-O.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crio: CrioSettings,
    /// How it is proven.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: Verify,
    /// Replaces a handler of this name that someone else put in the config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
}

/// What runs a handler's pods.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Binary {
    /// A containerd shim.
    Shim(Shim),
    /// A runtime with runc's command line.
    OciRuntime(OciRuntime),
    /// Whatever the node's own config says.
    Existing(Existing),
}

impl NodeRuntimeSpec {
    /// Checks the spec, and gives the part of it that reaches a node.
    pub fn payload(&self) -> Result<Payload, SpecError> {
        self.validate()?;
        let mut handlers = self.classes.iter().map(Handler::of).collect::<Result<Vec<_>, _>>()?;
        handlers.sort_by(|one, other| one.name.cmp(&other.name));
        let artifacts = (self.artifacts.iter())
            .map(|artifact| Artifact { digest: artifact.digest.canonical(), ..artifact.clone() })
            .collect();
        Ok(Payload { artifacts, handlers })
    }
}

impl Handler {
    fn of(class: &Class) -> Result<Self, SpecError> {
        Ok(Self {
            name: class.handler().clone(),
            binary: class.binary()?,
            config_file: class.config_file.clone(),
            privileged_without_host_devices: class.privileged_without_host_devices,
            containerd: class.containerd.clone(),
            crio: class.crio.clone(),
            verify: class.verify,
            adopt: class.adopt && class.existing.is_none(),
        })
    }

    /// Whether the handler gets an entry in the container runtime's config.
    pub fn is_installed(&self) -> bool {
        !matches!(self.binary, Binary::Existing(_))
    }
}

impl Payload {
    /// The payload's name: a hash of its JSON with sorted keys. It is the same in every release.
    pub fn revision(&self) -> Revision {
        #[allow(clippy::expect_used, reason = "every map in a payload has string keys")]
        let mut json = serde_json::to_value(self).expect("a payload is JSON");
        json.sort_all_objects();
        Revision::from_hash(&Sha256::digest(json.to_string()).into())
    }

    /// The artifacts that a node of `arch` takes, or `None` if some architecture has artifacts of
    /// its own and this one has none.
    pub fn artifacts_for(&self, arch: Arch) -> Option<Vec<&Artifact>> {
        let mut named = self.artifacts.iter().filter_map(|artifact| artifact.arch).peekable();
        let served = named.peek().is_none() || named.any(|each| each == arch);
        let matches = |artifact: &&Artifact| artifact.arch.is_none_or(|each| each == arch);
        served.then(|| self.artifacts.iter().filter(matches).collect())
    }

    /// The handler of that name.
    pub fn handler(&self, name: &str) -> Option<&Handler> {
        self.handlers.iter().find(|handler| handler.name == name)
    }
}
