//! Kernel modules, with an image for each kernel.

use std::borrow::Cow;
use std::collections::BTreeMap;

use regex_lite::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{
    Arch, Artifact, ImageName, ImageTemplate, InvalidText, ModuleName, ObjectName, SecretName,
    Text, VariableName, Word, is_default,
};

/// Kernel modules to load.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KernelModules {
    /// A node takes the first that matches its kernel. With none, it is Ineligible.
    #[schemars(length(min = 1, max = 32))]
    pub mappings: Vec<KernelMapping>,
}

/// The modules for some kernels.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = crate::validation::cel::mapping_rules()))]
#[non_exhaustive]
pub struct KernelMapping {
    /// A regular expression that must match somewhere in the kernel's release.
    pub regexp: Text,
    /// The image with `/opt/lib/modules/<release>/`. It may hold `$(kernel)` and `$(arch)`.
    pub image: ImageTemplate,
    /// An image pull secret in the operator's namespace, which nodes read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretName>,
    /// How to make the image where it is missing. Editing this touches no node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Build>,
    /// The modules to load, in order, each after those that it depends on.
    #[schemars(length(min = 1, max = 16))]
    pub load: Vec<Module>,
}

/// A Job that builds a module image, and pushes it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Build {
    /// A ConfigMap in the operator's namespace, with the key `dockerfile` or `Dockerfile`.
    pub dockerfile_config_map: ObjectName,
    /// Build arguments, beside `KERNEL_VERSION` and `KERNEL_FULL_VERSION`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32, "x-kubernetes-validations" = crate::validation::cel::env_rules()))]
    pub args: BTreeMap<VariableName, Word>,
    /// An image pull secret that can push, which neither an installer nor the Dockerfile gets. Default: `secretRef`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub push_secret_ref: Option<SecretName>,
    /// The Job's service account. Default: the chart's `shimwright-builder`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<ObjectName>,
}

/// A module to load.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Module {
    /// Its name.
    pub name: ModuleName,
    /// Its parameters.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub parameters: BTreeMap<ModuleName, Parameter>,
    /// Unloads a module of this name that the node has loaded, and puts that back on removal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replace_in_tree: bool,
}

/// The value of a module's parameter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Parameter(String);

/// The part of a [`KernelMapping`] that reaches a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModuleSet {
    /// The kernels that it is for.
    pub regexp: Text,
    /// The image.
    pub image: ImageTemplate,
    /// The Secret to pull it with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretName>,
    /// The modules to load.
    pub load: Vec<Module>,
}

fn matches(regexp: &Text, release: &str) -> bool {
    Regex::new(regexp.as_str()).is_ok_and(|it| it.is_match(release))
}

impl KernelModules {
    /// The mapping that a node with this kernel takes.
    pub fn mapping_for(&self, release: &str) -> Option<&KernelMapping> {
        self.mappings.iter().find(|it| matches(&it.regexp, release))
    }
}

impl ModuleSet {
    pub(crate) fn of(mapping: &KernelMapping) -> Self {
        let KernelMapping { regexp, image, secret_ref, load, build: _ } = mapping.clone();
        Self { regexp, image, secret_ref, load }
    }

    pub(crate) fn is_for(&self, release: &str) -> bool {
        matches(&self.regexp, release)
    }

    /// Its image for one node, as an artifact.
    pub fn artifact(&self, release: &str, arch: Arch) -> Result<Artifact, InvalidText> {
        let artifact = Artifact {
            url: None,
            image: Some(self.image.expand(release, arch)?),
            digest: None,
            arch: None,
            unpack: Vec::new(),
            from: None,
            to: None,
            secret_ref: self.secret_ref.clone(),
            signature: None,
        };
        Ok(artifact.canonical())
    }
}

impl ImageTemplate {
    /// The image for one node. What a tag cannot hold of the release, such as `+`, becomes `_`.
    pub fn expand(&self, release: &str, arch: Arch) -> Result<ImageName, InvalidText> {
        let release =
            release.replace(|it: char| !it.is_ascii_alphanumeric() && !".-".contains(it), "_");
        self.as_str().replace("$(arch)", &arch.to_string()).replace("$(kernel)", &release).parse()
    }
}

impl ModuleName {
    /// As the kernel has it, for which `-` and `_` are the same.
    pub fn in_kernel(&self) -> String {
        self.as_str().replace('-', "_")
    }
}

impl Parameter {
    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<serde_json::Value> for Parameter {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, &'static str> {
        match value {
            serde_json::Value::Number(number) if !number.is_f64() => Ok(Self(number.to_string())),
            serde_json::Value::String(text)
                if text.len() > 1024 || text.contains(|it: char| it == '"' || it.is_control()) =>
            {
                Err(
                    "the kernel takes at most 1024 bytes, with no double quote or control character",
                )
            }
            serde_json::Value::String(text) => Ok(Self(text)),
            _ => Err("must be a whole number or a string; put Y or N in quotes"),
        }
    }
}

impl JsonSchema for Parameter {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Parameter".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_that_is_no_tag_still_names_an_image() {
        let template: ImageTemplate = "example.com/m:$(kernel)-$(arch)".parse().unwrap();
        let image = template.expand("6.12.48+deb13-cloud", Arch::Arm64).unwrap();
        assert_eq!(image, "example.com/m:6.12.48_deb13-cloud-arm64");
    }
}
