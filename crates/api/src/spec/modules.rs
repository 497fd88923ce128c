//! Kernel modules, with an image for each kernel.

use std::borrow::Cow;
use std::collections::BTreeMap;

use regex_lite::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::spec::cel;
use crate::types::arch::Arch;
use crate::types::serialization::is_default;
use crate::types::text::{
    AbsolutePath, ImageName, ImageTemplate, InvalidText, KernelRelease, LabelKey, LabelValue,
    ModuleName, ObjectName, SecretName, Text, VariableName, Word,
};

/// Kernel modules to load, or to block.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel::kernel_module_rules()))]
#[non_exhaustive]
pub struct KernelModules {
    /// A node uses the first mapping that matches its kernel. If none does, the node is Ineligible.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub mappings: Vec<KernelMapping>,
    /// The node's own modules to load, now and at each boot. A node that lacks one is Ineligible.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub from_node: Vec<ModuleName>,
    /// Modules to unload, and to keep from loading. A node where one is in use or built in fails.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub block: Vec<ModuleName>,
    /// Kernels that nodes will boot into. Their images are checked now, and built if they are
    /// missing. Editing this changes nothing on a node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub upcoming_kernels: Vec<KernelRelease>,
}

/// The modules for some kernels.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel::mapping_rules()))]
#[non_exhaustive]
pub struct KernelMapping {
    /// A regular expression that must match somewhere in the kernel's release.
    pub regexp: Text,
    /// The image that has the modules in `/opt/lib/modules/<release>/`. Its name may use
    /// `$(kernel)` and `$(arch)`.
    pub image: ImageTemplate,
    /// An image pull secret in the operator's namespace, which nodes read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretName>,
    /// How to build the image if the registry lacks it. Editing this touches no node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Build>,
    /// The modules to load, in order, each after those that it depends on.
    #[schemars(length(min = 1, max = 16))]
    pub load: Vec<Module>,
    /// A folder of the image, in which the kernel is to look for firmware first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firmware_path: Option<AbsolutePath>,
}

/// A Job that builds a module image, and pushes it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel::build_rules()))]
#[non_exhaustive]
pub struct Build {
    /// A ConfigMap in the operator's namespace, with the key `dockerfile` or `Dockerfile`.
    pub dockerfile_config_map: ObjectName,
    /// Build arguments, beside `KERNEL_VERSION` and `KERNEL_FULL_VERSION`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32, "x-kubernetes-validations" = cel::env_rules()))]
    pub args: BTreeMap<VariableName, Word>,
    /// An image pull secret whose login may push. Neither an installer nor the Dockerfile gets it.
    /// A mapping with a `secretRef` is built only if this is set too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub push_secret_ref: Option<SecretName>,
    /// The Job's service account. Default: the chart's `shimwright-builder`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<ObjectName>,
    /// Secrets that the Dockerfile's `RUN` steps find in `/run/secrets/<name>/`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub secrets: Vec<SecretName>,
    /// The labels of the nodes that build. Default: the runtime's own nodes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16))]
    pub node_selector: BTreeMap<LabelKey, LabelValue>,
    /// A Secret with the RSA key and the certificate that sign the modules, as `tls.key` and
    /// `tls.crt`, or `key` and `cert`. Neither an installer nor the Dockerfile gets it. Signing
    /// needs `nodeSelector`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signing_secret_ref: Option<SecretName>,
}

/// A module to load.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Module {
    /// The module's name.
    pub name: ModuleName,
    /// The module's parameters.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub parameters: BTreeMap<ModuleName, Parameter>,
    /// Unloads the node's own module of this name, and loads that again on removal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replace_in_tree: bool,
    /// Other modules of the node's own to unload first. They come back on removal.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub replaces: Vec<ModuleName>,
}

/// The value of a module's parameter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Parameter(String);

/// Why a value cannot be a module's [`Parameter`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidParameter {
    /// The kernel would not accept the text.
    #[error("the kernel takes at most 1024 bytes, with no double quote or control character")]
    Text,
    /// The value is neither a whole number nor a string.
    #[error("must be a whole number or a string; put Y or N in quotes")]
    Type,
}

/// Whether a mapping's `regexp` matches a kernel's release. An invalid one matches nothing.
pub(crate) fn matches_kernel(regexp: &Text, release: &str) -> bool {
    Regex::new(regexp.as_str()).is_ok_and(|regex| regex.is_match(release))
}

impl KernelModules {
    /// Modules with these mappings, which a node tries in order.
    pub fn new(mappings: Vec<KernelMapping>) -> Self {
        Self { mappings, ..Self::default() }
    }

    /// The mapping that a node with this kernel uses.
    pub fn mapping_for(&self, release: &str) -> Option<&KernelMapping> {
        self.mappings.iter().find(|mapping| matches_kernel(&mapping.regexp, release))
    }
}

impl KernelMapping {
    /// Loads the modules `load` from `image`, on the kernels that `regexp` matches.
    pub fn new(regexp: Text, image: ImageTemplate, load: Vec<Module>) -> Self {
        Self { regexp, image, secret_ref: None, build: None, load, firmware_path: None }
    }
}

impl Build {
    /// A build from the Dockerfile in this ConfigMap.
    pub fn new(dockerfile_config_map: ObjectName) -> Self {
        Self {
            dockerfile_config_map,
            args: BTreeMap::new(),
            push_secret_ref: None,
            service_account_name: None,
            secrets: Vec::new(),
            node_selector: BTreeMap::new(),
            signing_secret_ref: None,
        }
    }
}

impl Module {
    /// A module with no parameters.
    pub fn new(name: ModuleName) -> Self {
        Self { name, parameters: BTreeMap::new(), replace_in_tree: false, replaces: Vec::new() }
    }
}

impl ImageTemplate {
    /// The image for one node. Each character of the release that a tag cannot hold, such as `+`,
    /// becomes `_`.
    ///
    /// # Errors
    ///
    /// Fails if the result is not a valid image name.
    pub fn expand(&self, release: &str, arch: Arch) -> Result<ImageName, InvalidText> {
        let release = release.replace(
            |character: char| !character.is_ascii_alphanumeric() && !".-".contains(character),
            "_",
        );
        self.as_str().replace("$(arch)", &arch.to_string()).replace("$(kernel)", &release).parse()
    }
}

impl ModuleName {
    /// The name as the kernel spells it. The kernel treats `-` and `_` as the same.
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

impl std::str::FromStr for Parameter {
    type Err = InvalidParameter;

    fn from_str(text: &str) -> Result<Self, InvalidParameter> {
        let is_forbidden = |character: char| character == '"' || character.is_control();
        if text.len() > 1024 || text.contains(is_forbidden) {
            return Err(InvalidParameter::Text);
        }
        Ok(Self(text.to_owned()))
    }
}

impl TryFrom<serde_json::Value> for Parameter {
    type Error = InvalidParameter;

    fn try_from(value: serde_json::Value) -> Result<Self, InvalidParameter> {
        match value {
            serde_json::Value::Number(number) if !number.is_f64() => Ok(Self(number.to_string())),
            serde_json::Value::String(text) => text.parse(),
            _ => Err(InvalidParameter::Type),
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
