//! Rules that span fields. Each is CEL for the API server, and Rust for use with no cluster.

pub(crate) mod cel;
mod messages;

use std::collections::BTreeSet;
use std::time::Duration;

use self::messages::*;
use crate::{
    Arch, Artifact, Binary, Class, DevicePlugin, File, KernelMapping, Name, NodeRuntimeSpec,
    NodeSelector, Probe, Quantity, Requirement, Requires, SchedulingMode, SelectorOperator,
    TaintEffect, Text, Toleration, TolerationOperator, Verify, is_default,
};

/// Every node's orders hold them, and an object holds about 1.5 MiB.
const MAX_CONTENT_CHARS: usize = 262_144;

/// A spec that cannot be installed anywhere.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpecError {
    /// A class breaks a rule.
    #[error("class {0}: {1}")]
    Class(Name, &'static str),
    /// An artifact, counted from 0, breaks a rule.
    #[error("artifacts[{0}]: {1}")]
    Artifact(usize, &'static str),
    /// A kernel mapping, counted from 0, breaks a rule.
    #[error("kernelModules.mappings[{0}]: {1}")]
    Mapping(usize, &'static str),
    /// A file breaks a rule.
    #[error("file {0}: {1}")]
    File(crate::InnerPath, &'static str),
    /// Fields of the spec do not go together.
    #[error("{0}")]
    Spec(&'static str),
    /// The node selector breaks a rule.
    #[error("nodeSelector: {0}")]
    Selector(&'static str),
    /// The scheduling breaks a rule.
    #[error("scheduling: {0}")]
    Scheduling(&'static str),
    /// A list is too short or too long.
    #[error("{field} must have {least} to {most} entries, and has {found}")]
    Length {
        /// The list.
        field: &'static str,
        /// Its least length.
        least: usize,
        /// Its greatest length.
        most: usize,
        /// Its length.
        found: usize,
    },
}

fn ensure(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(rule) }
}

fn bounded<T>(field: &'static str, list: &[T], least: usize, most: usize) -> Result<(), SpecError> {
    let found = list.len();
    if (least..=most).contains(&found) {
        return Ok(());
    }
    Err(SpecError::Length { field, least, most, found })
}

impl NodeRuntimeSpec {
    pub(crate) fn validate(&self) -> Result<(), SpecError> {
        bounded("artifacts", &self.artifacts, 0, 32)?;
        bounded("classes", &self.classes, 0, 64)?;
        bounded("files", &self.files, 0, 64)?;
        bounded("links", &self.links, 0, 16)?;
        bounded("snapshotters", &self.snapshotters, 0, 8)?;
        let hooks = [&self.hooks.pre_install, &self.hooks.post_uninstall].into_iter().flatten();
        let mut commands =
            hooks.map(|it| &it.command).chain(self.snapshotters.iter().map(|it| &it.command));
        commands.try_for_each(|it| bounded("a command", it, 1, 64))?;
        for (index, artifact) in self.artifacts.iter().enumerate() {
            bounded("unpack", &artifact.unpack, 0, 32)?;
            artifact.validate().map_err(|rule| SpecError::Artifact(index, rule))?;
        }
        bounded("mappings", self.mappings(), usize::from(self.kernel_modules.is_some()), 32)?;
        for (index, mapping) in self.mappings().iter().enumerate() {
            bounded("load", &mapping.load, 1, 16)?;
            mapping.validate().map_err(|rule| SpecError::Mapping(index, rule))?;
        }
        self.device_plugin.iter().try_for_each(DevicePlugin::validate)?;
        (self.files.iter()).try_for_each(|it| {
            it.validate().map_err(|rule| SpecError::File(it.path.clone(), rule))
        })?;
        self.validate_whole().map_err(SpecError::Spec)?;
        self.node_selector.validate().map_err(SpecError::Selector)?;
        let mut selectors =
            self.classes.iter().map(|it| &it.node_selector).chain([&self.node_selector]);
        let is_plain = !self.node_selector.match_labels.is_empty()
            && selectors.all(|it| it.match_expressions.is_empty());
        let mut keys = self.scheduling.node_labels.keys();
        ensure(self.scheduling.mode != SchedulingMode::NodeSelector || is_plain, MODE_NEEDS_LABELS)
            .and(ensure(keys.all(|key| !key.as_str().contains("shimwright.dev/")), NODE_LABEL_KEYS))
            .map_err(SpecError::Scheduling)?;
        let (mut names, mut handlers) = (BTreeSet::new(), BTreeSet::new());
        for class in &self.classes {
            bounded("probe.command", &class.probe.command, 0, 64)?;
        }
        self.classes.iter().try_for_each(|class| {
            class
                .validate()
                .and(ensure(self.has_files() || !class.has_relative_binary(), PATH_NEEDS_FILES))
                .and(ensure(class.names().all(|name| names.insert(name)), NAMES_DIFFER))
                .and(ensure(handlers.insert(class.handler()), HANDLERS_DIFFER))
                .map_err(|rule| SpecError::Class(class.name.clone(), rule))
        })
    }

    pub(crate) fn mappings(&self) -> &[KernelMapping] {
        self.kernel_modules.as_ref().map_or(&[], |it| &it.mappings)
    }

    fn has_files(&self) -> bool {
        !(self.artifacts.is_empty() && self.files.is_empty())
    }

    fn validate_whole(&self) -> Result<(), &'static str> {
        self.requires.validate()?;
        let replaces = self.replace_containerd.is_some();
        let mounts = self.device_plugin.as_ref().is_some_and(|it| !it.mounts.is_empty());
        ensure(self.has_files() || self.links.is_empty() && !replaces && !mounts, OWN_FILES)?;
        ensure(!replaces || self.requires.containerd.is_some(), REPLACEMENT_NEEDS_RANGE)?;
        ensure(all_differ(self.links.iter().map(|it| &it.path)), LINKS_DIFFER)?;
        let services = || self.snapshotters.iter();
        let differ = all_differ(services().map(|it| &it.name))
            && all_differ(services().map(|it| &it.socket));
        ensure(differ, SNAPSHOTTERS_DIFFER)?;
        let contents = self.files.iter().filter_map(|it| it.content.as_ref());
        ensure(
            contents.map(|it| it.as_str().chars().count()).sum::<usize>() <= MAX_CONTENT_CHARS,
            TOO_MUCH_CONTENT,
        )
    }
}

fn all_differ<T: Ord>(mut items: impl Iterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    items.all(|it| seen.insert(it))
}

impl Artifact {
    fn validate(&self) -> Result<(), &'static str> {
        match (&self.url, &self.image, &self.digest) {
            (Some(_), None, digest) => {
                ensure(digest.is_some() && self.signature.is_none(), URL_NEEDS_DIGEST)
            }
            (None, Some(_), None) => Ok(()),
            (None, Some(image), Some(digest)) => ensure(
                !image.as_str().contains('@') && digest.canonical().as_str().starts_with("sha256:"),
                ONE_DIGEST,
            ),
            _ => Err(ONE_SOURCE),
        }
    }
}

impl KernelMapping {
    fn validate(&self) -> Result<(), &'static str> {
        ensure(regex_lite::Regex::new(self.regexp.as_str()).is_ok(), MAPPING_PATTERN)?;
        ensure(all_differ(self.load.iter().map(|it| it.name.in_kernel())), MODULES_DIFFER)?;
        ensure(self.image.expand("6.1.0", Arch::Amd64).is_ok(), crate::text::TEMPLATE_RULE)?;
        let pushes_with = self.build.as_ref().and_then(|build| build.push_secret_ref.as_ref());
        ensure(
            pushes_with.is_none() || pushes_with != self.secret_ref.as_ref(),
            PUSH_SECRET_DIFFERS,
        )?;
        let image = self.image.as_str();
        let is_per_kernel = image.contains("$(kernel)") && !image.contains('@');
        ensure(self.build.is_none() || is_per_kernel, BUILD_NEEDS_KERNEL)
    }
}

impl DevicePlugin {
    fn validate(&self) -> Result<(), SpecError> {
        bounded("devices", &self.devices, 0, 16)?;
        bounded("mounts", &self.mounts, 0, 16)?;
        ensure(!self.resource.as_str().contains("kubernetes.io/"), RESOURCE_IS_EXTENDED)
            .and(ensure((1..=Self::MAX_COUNT).contains(&self.count), COUNT_RANGE))
            .map_err(SpecError::Spec)
    }
}

impl File {
    fn validate(&self) -> Result<(), &'static str> {
        ensure(self.content.is_some() != self.copy_from.is_some(), ONE_CONTENT)?;
        ensure(!self.optional || self.copy_from.is_some(), OPTIONAL_COPY)
    }
}

impl Requires {
    fn validate(&self) -> Result<(), &'static str> {
        ensure(matches!(self.cgroup_version, None | Some(1 | 2)), CGROUP_VERSION)?;
        ensure(
            self.cgroup_version_for.is_none() || self.cgroup_version.is_some(),
            DRIVER_NEEDS_VERSION,
        )?;
        ensure(self.kernel_pattern().is_none_or(|it| it.is_ok()), KERNEL_PATTERN)
    }
}

fn is_resource(name: &Text) -> bool {
    let name = name.as_str();
    ["cpu", "memory", "ephemeral-storage"].contains(&name)
        || name.starts_with("hugepages-")
        || name.contains('/')
}

impl Probe {
    fn validate(&self) -> Result<(), &'static str> {
        ensure(self.command.is_empty() || self.image.is_some(), PROBE_COMMAND)?;
        let mut names = self.resources.requests.keys().chain(self.resources.limits.keys());
        ensure(names.all(is_resource), PROBE_RESOURCES)?;
        // CEL cannot compare these within its budget, so in a cluster the status reports them.
        let is_within_limit =
            |(name, request): (&Text, &Quantity)| match self.resources.limits.get(name) {
                Some(limit) => !request.exceeds(limit),
                None => !name.as_str().contains('/'),
            };
        ensure(self.resources.requests.iter().all(is_within_limit), PROBE_REQUESTS)?;
        ensure(self.memory_limit() >= 16 << 20, PROBE_MEMORY)?;
        ensure(self.time_limit() <= Duration::from_secs(3600), PROBE_TIMEOUT)
    }
}

impl NodeSelector {
    fn validate(&self) -> Result<(), &'static str> {
        self.match_expressions.iter().try_for_each(Requirement::validate)
    }
}

impl Class {
    pub(crate) fn binary(&self) -> Result<Binary, SpecError> {
        match (&self.shim, &self.oci_runtime, &self.existing) {
            (Some(shim), None, None) => Ok(Binary::Shim(shim.clone())),
            (None, Some(runtime), None) => Ok(Binary::OciRuntime(runtime.clone())),
            (None, None, Some(existing)) => Ok(Binary::Existing(existing.clone())),
            _ => Err(SpecError::Class(self.name.clone(), ONE_BINARY)),
        }
    }

    fn has_relative_binary(&self) -> bool {
        let paths =
            self.shim.iter().map(|it| &it.path).chain(self.oci_runtime.iter().map(|it| &it.path));
        paths.into_iter().any(|path| !path.as_str().starts_with('/'))
    }

    fn validate(&self) -> Result<(), &'static str> {
        let bare = is_default(&self.containerd)
            && is_default(&self.crio)
            && self.config_file.is_none()
            && !self.privileged_without_host_devices;
        ensure(self.existing.is_none() || bare, EXISTING_IS_BARE)?;
        ensure(self.config_file.is_none() || self.oci_runtime.is_none(), CONFIG_FILE_NEEDS_SHIM)?;
        ensure(self.overhead.keys().all(is_resource), OVERHEAD_KEYS)?;
        self.probe.validate()?;
        let starts_pod =
            self.verify != Verify::Handler || self.crio.verify == Some(Verify::Sandbox);
        ensure(starts_pod || is_default(&self.probe), PROBE_NEEDS_POD)?;
        // CEL cannot see into free-form options, so in a cluster this is reported in the status.
        let has = |key: &str| self.containerd.options.0.contains_key(key);
        let clashes = self.oci_runtime.is_some() && has("BinaryName")
            || self.config_file.is_some() && has("ConfigPath")
            || self.crio.options.0.contains_key("runtime_path");
        ensure(!clashes, OPTION_IS_SET)?;
        self.requires.validate().and(self.node_selector.validate())?;
        self.tolerations.iter().try_for_each(Toleration::validate)
    }
}

impl Requirement {
    fn validate(&self) -> Result<(), &'static str> {
        let takes_values = matches!(self.operator, SelectorOperator::In | SelectorOperator::NotIn);
        ensure(takes_values != self.values.is_empty(), VALUES_MATCH_OPERATOR)
    }
}

impl Toleration {
    fn validate(&self) -> Result<(), &'static str> {
        let consistent = match self.operator {
            Some(TolerationOperator::Exists) => self.value.as_ref().is_none_or(|it| *it == ""),
            Some(TolerationOperator::Equal) | None => self.key.as_ref().is_some_and(|it| *it != ""),
        };
        ensure(consistent, TOLERATION_OPERATOR)?;
        let evicts = self.effect == Some(TaintEffect::NoExecute);
        ensure(self.toleration_seconds.is_none() || evicts, TOLERATION_SECONDS)
    }
}
