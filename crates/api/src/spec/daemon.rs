//! Settings of containerd and CRI-O themselves, which hold for all of a node's pods.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::cel;
use crate::types::text::{ConfigText, MirrorUrl, Name, RegistryHost};

/// Settings of containerd itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ContainerdDaemon {
    /// containerd's TOML, in any config version. Each key is moved to where the node's containerd
    /// reads it. Variables are not expanded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<ConfigText>,
    /// The snapshotter of pods whose class names none: one of `snapshotters`, or one that the node has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_snapshotter: Option<Name>,
    /// Mirrors and certificate authorities. Each entry becomes that registry's `hosts.toml`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["host"]))]
    pub registries: Vec<Registry>,
}

/// How containerd reaches one registry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel::registry_rules()))]
#[non_exhaustive]
pub struct Registry {
    /// The registry as images name it, such as `docker.io`, or `_default`.
    pub host: RegistryHost,
    /// Mirrors that are tried in order, before the registry itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "set"))]
    pub mirrors: Vec<MirrorUrl>,
    /// More certificate authorities to trust for the registry and its mirrors, in PEM form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_bundle: Option<ConfigText>,
}

impl Registry {
    /// An entry for `host` with these mirrors.
    pub fn new(host: RegistryHost, mirrors: Vec<MirrorUrl>) -> Self {
        Self { host, mirrors, ca_bundle: None }
    }
}

/// Settings of CRI-O itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CrioDaemon {
    /// TOML, as in a drop-in. Variables are not expanded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<ConfigText>,
}

impl ContainerdDaemon {
    /// Whether nothing is asked of containerd.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The same settings, with blank text left out.
    pub(crate) fn canonical(&self) -> Self {
        let mut canonical = self.clone();
        canonical.config = unless_blank(self.config.as_ref());
        for registry in &mut canonical.registries {
            registry.ca_bundle = unless_blank(registry.ca_bundle.as_ref());
        }
        canonical
    }
}

impl CrioDaemon {
    /// Whether nothing is asked of CRI-O.
    pub fn is_empty(&self) -> bool {
        self.config.is_none()
    }

    /// The same settings, with blank text left out.
    pub(crate) fn canonical(&self) -> Self {
        Self { config: unless_blank(self.config.as_ref()) }
    }
}

fn unless_blank(text: Option<&ConfigText>) -> Option<ConfigText> {
    text.filter(|text| !text.as_str().trim().is_empty()).cloned()
}
