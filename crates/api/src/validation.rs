//! Rules that span fields. Each is CEL for the API server, and Rust for use with no cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::core::Rule;

use crate::{
    Arch, Artifact, Binary, Class, DevicePlugin, File, KernelMapping, Name, NodeRuntimeSpec,
    NodeSelector, Probe, Quantity, Requirement, Requires, SchedulingMode, SelectorOperator,
    TaintEffect, Text, Toleration, TolerationOperator, Verify, is_default,
};

const ONE_BINARY: &str = "needs exactly one of shim, ociRuntime and existing";
const EXISTING_IS_BARE: &str = "an existing handler is not changed, so it takes no configFile, \
                                containerd, crio or privilegedWithoutHostDevices";
const CONFIG_FILE_NEEDS_SHIM: &str = "configFile is read by a shim, so it needs shim";
const PATH_NEEDS_FILES: &str =
    "a relative path needs artifacts or files; give an absolute one for a binary of the OS";
const OVERHEAD_KEYS: &str =
    "overhead takes cpu, memory, ephemeral-storage, hugepages-<size> and domain/name";
const PROBE_COMMAND: &str = "probe.command needs probe.image";
const PROBE_RESOURCES: &str =
    "probe.resources takes cpu, memory, ephemeral-storage, hugepages-<size> and domain/name";
const PROBE_REQUESTS: &str =
    "probe.resources may request no more than its limits, and a domain/name needs a limit";
const PROBE_MEMORY: &str =
    "probe.resources needs a memory limit of at least 16Mi, or none; `m` means thousandths";
const PROBE_TIMEOUT: &str =
    "probe.timeout may be at most 1h, since the node can do nothing else meanwhile";
const PROBE_NEEDS_POD: &str = "a probe needs verify: Sandbox, since Handler starts no Pod";
const OPTION_IS_SET: &str = "the options BinaryName and runtime_path are set by the class's path, and ConfigPath by configFile";
const MODE_NEEDS_LABELS: &str = "the mode NodeSelector needs a nodeSelector of matchLabels alone, in classes too, since a RuntimeClass can hold no more";
const ONE_SOURCE: &str = "needs exactly one of url and image";
const URL_NEEDS_DIGEST: &str = "a url needs a digest, and takes no signature";
const ONE_DIGEST: &str = "an image takes one sha256 digest: after its '@', or in digest";
const ONE_CONTENT: &str = "needs exactly one of content and copyFrom";
const OPTIONAL_COPY: &str = "optional needs copyFrom";
const KERNEL_PATTERN: &str = "requires.kernel must be a regular expression";
const CGROUP_VERSION: &str = "requires.cgroupVersion must be 1 or 2";
const DRIVER_NEEDS_VERSION: &str = "requires.cgroupVersionFor needs requires.cgroupVersion";
const REPLACEMENT_NEEDS_RANGE: &str =
    "replaceContainerd needs requires.containerd, which says where the node's own will not do";
const OWN_FILES: &str =
    "links, replaceContainerd and the mounts of devicePlugin need artifacts or files";
const MAPPING_PATTERN: &str = "regexp must be a regular expression";
const MODULES_DIFFER: &str = "load may name each module only once";
const BUILD_NEEDS_KERNEL: &str =
    "build needs $(kernel) in image, and no digest, since it pushes one image for each kernel";
const RESOURCE_IS_EXTENDED: &str = "devicePlugin.resource may not be under kubernetes.io";
const COUNT_RANGE: &str = "devicePlugin.count must be from 1 to 10000";
const LINKS_DIFFER: &str = "each link needs its own path";
const SNAPSHOTTERS_DIFFER: &str = "each snapshotter needs its own name and socket";
/// Every node's orders hold them, and an object holds about 1.5 MiB.
const MAX_CONTENT_CHARS: usize = 262_144;
const TOO_MUCH_CONTENT: &str =
    "files may hold 262144 characters in all; put larger ones in an artifact";
const NODE_LABEL_KEYS: &str = "a key must be a label's, and not under shimwright.dev";
const HANDLERS_DIFFER: &str = "each class needs its own handler; use aliases to share one";
const NAMES_DIFFER: &str = "every class name and alias must be different";
const VALUES_MATCH_OPERATOR: &str =
    "In and NotIn need values, and Exists and DoesNotExist take none";
const TOLERATION_OPERATOR: &str =
    "a toleration with no key needs the operator Exists, which takes no value";
const TOLERATION_SECONDS: &str = "tolerationSeconds needs the effect NoExecute";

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

fn rule(cel: &str, message: &str) -> Rule {
    Rule::new(cel).message(message)
}

/// CEL for a map of `self` whose keys are all names of resources. The API server would take the
/// result of an `orValue` for a map of any size, and refuse the rule for its cost.
fn names_resources(map: &str) -> String {
    format!(
        "!has(self.{map}) || self.{map}.all(key, key in ['cpu', 'memory', 'ephemeral-storage'] \
         || key.startsWith('hugepages-') || key.contains('/'))"
    )
}

pub(crate) fn probe_rules() -> [Rule; 4] {
    let of_resources = |map: &str| format!("!has(self.resources) || {}", names_resources(map));
    [
        rule("size(self.?command.orValue([])) == 0 || has(self.image)", PROBE_COMMAND),
        rule(&of_resources("resources.requests"), PROBE_RESOURCES),
        rule(&of_resources("resources.limits"), PROBE_RESOURCES),
        rule("!has(self.timeout) || duration(self.timeout) <= duration('1h')", PROBE_TIMEOUT),
    ]
}

pub(crate) fn class_rules() -> [Rule; 5] {
    [
        rule(
            "[has(self.shim), has(self.ociRuntime), has(self.existing)].exists_one(set, set)",
            ONE_BINARY,
        ),
        rule(
            "!has(self.existing) || !has(self.containerd) && !has(self.crio) && !has(self.configFile) \
             && !self.?privilegedWithoutHostDevices.orValue(false)",
            EXISTING_IS_BARE,
        ),
        rule("!has(self.configFile) || !has(self.ociRuntime)", CONFIG_FILE_NEEDS_SHIM),
        rule(&names_resources("overhead"), OVERHEAD_KEYS),
        rule(
            "!has(self.probe) || self.?verify.orValue('') != 'Handler' \
             || self.?crio.?verify.orValue('') == 'Sandbox'",
            PROBE_NEEDS_POD,
        ),
    ]
}

pub(crate) fn spec_rules() -> [Rule; 7] {
    let has_files = "size(self.?artifacts.orValue([])) + size(self.?files.orValue([])) > 0";
    [
        rule(
            &format!(
                "{has_files} || !has(self.classes) || self.classes.all(it, (!has(it.shim) || it.shim.path.startsWith('/')) \
                      && (!has(it.ociRuntime) || it.ociRuntime.path.startsWith('/')))"
            ),
            PATH_NEEDS_FILES,
        ),
        rule(
            &format!(
                "{has_files} || size(self.?links.orValue([])) == 0 && !has(self.replaceContainerd) \
                 && size(self.?devicePlugin.?mounts.orValue([])) == 0"
            ),
            OWN_FILES,
        ),
        rule(
            "!has(self.devicePlugin) || !self.devicePlugin.resource.contains('kubernetes.io/')",
            RESOURCE_IS_EXTENDED,
        ),
        rule(
            "self.?scheduling.?mode.orValue('') != 'NodeSelector' \
             || size(self.?nodeSelector.?matchLabels.orValue({})) > 0 && size(self.?nodeSelector.?matchExpressions.orValue([])) == 0 \
             && (!has(self.classes) || self.classes.all(it, size(it.?nodeSelector.?matchExpressions.orValue([])) == 0))",
            MODE_NEEDS_LABELS,
        ),
        rule(
            "!has(self.replaceContainerd) || self.?requires.?containerd.hasValue()",
            REPLACEMENT_NEEDS_RANGE,
        ),
        rule(
            "!has(self.snapshotters) || self.snapshotters.all(a, self.snapshotters.exists_one(b, a.socket == b.socket))",
            SNAPSHOTTERS_DIFFER,
        ),
        rule(
            &format!(
                "!has(self.files) || self.files.map(it, has(it.content) ? size(it.content) : 0).sum() <= {MAX_CONTENT_CHARS}"
            ),
            TOO_MUCH_CONTENT,
        ),
    ]
}

pub(crate) fn artifact_rules() -> [Rule; 3] {
    [
        rule("has(self.url) != has(self.image)", ONE_SOURCE),
        rule("!has(self.url) || has(self.digest) && !has(self.signature)", URL_NEEDS_DIGEST),
        rule(
            "!has(self.image) || !has(self.digest) || !self.image.contains('@') && size(self.digest) == 71",
            ONE_DIGEST,
        ),
    ]
}

pub(crate) fn file_rules() -> [Rule; 2] {
    [
        rule("has(self.content) != has(self.copyFrom)", ONE_CONTENT),
        rule("!self.?optional.orValue(false) || has(self.copyFrom)", OPTIONAL_COPY),
    ]
}

pub(crate) fn env_rules() -> [Rule; 1] {
    let message = format!("a key {}", crate::text::VARIABLE_RULE);
    [rule(r"self.all(key, key.matches(r'^[A-Za-z_]\w{0,252}$'))", &message)]
}

/// Either answer will do: it is the evaluation that fails for a bad pattern.
pub(crate) fn requires_rules() -> [Rule; 2] {
    [
        rule("!has(self.kernel) || '6'.matches(self.kernel) in [true, false]", KERNEL_PATTERN),
        rule("!has(self.cgroupVersionFor) || has(self.cgroupVersion)", DRIVER_NEEDS_VERSION),
    ]
}

pub(crate) fn mapping_rules() -> [Rule; 3] {
    [
        rule("'6'.matches(self.regexp) in [true, false]", MAPPING_PATTERN),
        rule("self.load.all(a, self.load.exists_one(b, a.name == b.name))", MODULES_DIFFER),
        rule(
            "!has(self.build) || self.image.contains('$(kernel)') && !self.image.contains('@')",
            BUILD_NEEDS_KERNEL,
        ),
    ]
}

pub(crate) fn node_label_rules() -> [Rule; 1] {
    [rule(
        &format!(
            "self.all(key, key.matches(r'{}') && !key.contains('shimwright.dev/'))",
            crate::text::LABEL_KEY_PATTERN
        ),
        NODE_LABEL_KEYS,
    )]
}

pub(crate) fn class_list_rules() -> [Rule; 2] {
    [
        rule(
            "self.all(a, self.exists_one(b, \
             (has(a.handler) ? a.handler : a.name) == (has(b.handler) ? b.handler : b.name)))",
            HANDLERS_DIFFER,
        ),
        rule(
            "self.all(a, !has(a.aliases) || a.aliases.all(alias, self.all(b, alias != b.name \
             && (a.name == b.name || !has(b.aliases) || !(alias in b.aliases)))))",
            NAMES_DIFFER,
        ),
    ]
}

pub(crate) fn requirement_rules() -> [Rule; 1] {
    [rule(
        "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
        VALUES_MATCH_OPERATOR,
    )]
}

pub(crate) fn toleration_rules() -> [Rule; 2] {
    [
        rule(
            "has(self.operator) && self.operator == 'Exists' \
             ? !has(self.value) || self.value == '' : has(self.key) && self.key != ''",
            TOLERATION_OPERATOR,
        ),
        rule(
            "!has(self.tolerationSeconds) || has(self.effect) && self.effect == 'NoExecute'",
            TOLERATION_SECONDS,
        ),
    ]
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
