//! The part of a spec that reaches a node, in canonical form, and its hash.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::installation::module_set::ModuleSet;
use crate::spec::artifact::Artifact;
use crate::spec::class::{
    Class, ContainerdSettings, CrioSettings, Existing, OciRuntime, Shim, Verify,
};
use crate::spec::daemon::{ContainerdDaemon, CrioDaemon};
use crate::spec::device_plugin::DevicePlugin;
use crate::spec::files::{File, Link};
use crate::spec::host_files::HostFile;
use crate::spec::messages::ONE_BINARY;
use crate::spec::probe::Probe;
use crate::spec::programs::{Hooks, LogLevel, ReplaceContainerd, Snapshotter};
use crate::spec::requires::Requires;
use crate::spec::runtime::NodeRuntimeSpec;
use crate::spec::services::{HostCheck, HostService};
use crate::types::arch::Arch;
use crate::types::pin::Pin;
use crate::types::serialization::is_default;
use crate::types::text::{
    ImageName, ModuleName, Name, NodePath, Revision, SearchFolder, SecretName, SysctlName,
    SysctlValue, VariableName, VariableValue,
};
use crate::validation::error::SpecError;

/// What reaches a node, with its variables unexpanded.
///
/// This struct is exhaustive on purpose. Code that plans a change takes it apart without `..`, so a
/// new field does not compile until that code handles it.
// Revisions are stored in clusters and on nodes. A new field must not be serialized while it has
// its default value, or every revision would change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    /// The runtime's files, for every architecture.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
    /// Files that are written, in order, over the artifacts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<File>,
    /// Symbolic links on the node that lead into the runtime's directory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<Link>,
    /// What a node must have. A node that lacks it is Ineligible, and is not touched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Requires,
    /// Snapshotters to run for containerd. A node with CRI-O runs none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub snapshotters: Vec<Snapshotter>,
    /// Services to run on the node, in the order in which a change starts them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<HostService>,
    /// Commands that must succeed on the node, or the change is undone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<HostCheck>,
    /// A containerd to run where the node's own fails `requires.containerd`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replace_containerd: Option<ReplaceContainerd>,
    /// Settings of containerd itself, for the nodes that run it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub containerd: ContainerdDaemon,
    /// Settings of CRI-O itself, for the nodes that run it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crio: CrioDaemon,
    /// The value of `$(debug)`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub debug: bool,
    /// The log level of containerd or CRI-O itself. If a node's runtimes differ, the most verbose
    /// level wins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime_log_level: Option<LogLevel>,
    /// Commands that run on the node. What they do is not rolled back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hooks: Hooks,
    /// Kernel modules. A node uses the first set that matches its kernel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernel_modules: Vec<ModuleSet>,
    /// The node's own modules to load, now and at each boot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub modules_from_node: Vec<ModuleName>,
    /// Modules to unload, and to keep from loading.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocked_modules: Vec<ModuleName>,
    /// Sysctls to set, now and at each boot.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sysctls: BTreeMap<SysctlName, SysctlValue>,
    /// Text files anywhere on the node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_files: Vec<HostFile>,
    /// A resource through which pods get devices and libraries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_plugin: Option<DevicePlugin>,
    /// The handlers that this node is to have, sorted by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handlers: Vec<Handler>,
    /// The handlers of classes whose `nodeSelector` leaves this node out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unselected: Vec<Handler>,
    /// The handlers whose `requires` this node fails. Only the node fills this in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmet: Vec<Handler>,
    /// Whether this payload's default handler and snapshotter are suspended. The node then uses its
    /// own defaults again, while a change waits for the pods that started under the payload's. Only
    /// the node sets this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub defaults_withdrawn: bool,
}

/// The part of a class that reaches a node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Handler {
    /// The handler's name in the container runtime's config.
    pub name: Name,
    /// What runs the handler's pods.
    pub binary: Binary,
    /// Whether the handler also runs the pods that name no class.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: bool,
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
    /// What a node must have to get the handler.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Requires,
    /// How the handler is proven.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: Verify,
    /// The Pod that proves the handler.
    #[serde(default, skip_serializing_if = "is_default")]
    pub probe: Probe,
    /// Replaces a handler of this name that someone else put in the config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
    /// The binary's environment variables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<VariableName, VariableValue>,
    /// The folders that come first on the binary's `PATH`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<SearchFolder>,
}

/// What runs a handler's pods.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Validates the spec, and returns the part of it that reaches a node.
    ///
    /// # Errors
    ///
    /// Returns the first rule that the spec breaks.
    pub fn payload(&self) -> Result<Payload, SpecError> {
        self.validate()?;
        let mut handlers = self.classes.iter().map(Handler::of).collect::<Result<Vec<_>, _>>()?;
        handlers.sort_by(|one, other| one.name.cmp(&other.name));
        let modules = self.kernel_modules.as_ref();
        let payload = Payload {
            artifacts: self.artifacts.iter().map(Artifact::canonical).collect(),
            files: self.files.clone(),
            links: self.links.clone(),
            requires: self.requires.clone(),
            snapshotters: self.snapshotters.clone(),
            services: self.services.clone(),
            checks: self.checks.clone(),
            replace_containerd: self.replace_containerd.clone(),
            containerd: self.containerd.canonical(),
            crio: self.crio.canonical(),
            debug: self.debug,
            runtime_log_level: self.runtime_log_level,
            hooks: self.hooks.clone(),
            kernel_modules: self.mappings().iter().map(ModuleSet::of).collect(),
            modules_from_node: modules.map(|modules| modules.from_node.clone()).unwrap_or_default(),
            blocked_modules: modules.map(|modules| modules.block.clone()).unwrap_or_default(),
            sysctls: self.sysctls.clone(),
            host_files: self.host_files.clone(),
            device_plugin: self.device_plugin.clone(),
            handlers,
            unselected: Vec::new(),
            unmet: Vec::new(),
            defaults_withdrawn: false,
        };
        // A digest that one artifact gives also holds for the other artifacts of that image.
        // Otherwise they could come from two releases.
        let given = payload.pins();
        Ok(payload.pinned(&given))
    }
}

impl Binary {
    fn of(class: &Class) -> Result<Self, SpecError> {
        match (&class.shim, &class.oci_runtime, &class.existing) {
            (Some(shim), None, None) => Ok(Self::Shim(shim.clone())),
            (None, Some(runtime), None) => Ok(Self::OciRuntime(runtime.clone())),
            (None, None, Some(existing)) => Ok(Self::Existing(existing.clone())),
            _ => Err(SpecError::Class(class.name.clone(), ONE_BINARY)),
        }
    }
}

impl Handler {
    fn of(class: &Class) -> Result<Self, SpecError> {
        Ok(Self {
            name: class.handler().clone(),
            binary: Binary::of(class)?,
            default: class.default,
            config_file: class.config_file.clone(),
            privileged_without_host_devices: class.privileged_without_host_devices,
            containerd: class.containerd.clone(),
            crio: class.crio.clone(),
            requires: class.requires.clone(),
            verify: class.verify,
            probe: class.probe.clone(),
            adopt: class.adopt && class.existing.is_none(),
            env: class.env.clone(),
            path: class.path.clone(),
        })
    }

    /// Whether the handler gets an entry in the container runtime's config.
    pub fn is_installed(&self) -> bool {
        !matches!(self.binary, Binary::Existing(_))
    }

    /// Whether the handler's binary gets variables or a `PATH` of its own.
    pub fn has_environment(&self) -> bool {
        !(self.env.is_empty() && self.path.is_empty())
    }
}

impl Payload {
    /// The payload's revision: a hash of its JSON with sorted keys. Every release of Shimwright
    /// gives the same one, and so does every node, whichever handlers that node leaves out.
    pub fn revision(&self) -> Revision {
        if !(self.unselected.is_empty() && self.unmet.is_empty()) || self.defaults_withdrawn {
            let whole = Self { defaults_withdrawn: false, ..self.clone() };
            return whole.meeting(|_| true).selecting(|_| true).revision();
        }
        #[allow(clippy::expect_used, reason = "every map in a payload has string keys")]
        let mut json = serde_json::to_value(self).expect("a payload is JSON");
        json.sort_all_objects();
        Revision::from_hash(&Sha256::digest(json.to_string()).into())
    }

    /// The artifacts that a node of `arch` takes. Gives `None` if the payload does not support
    /// `arch`: some artifacts name an architecture, and none names this one.
    pub fn artifacts_for(&self, arch: Arch) -> Option<Vec<&Artifact>> {
        let names_any_arch = self.artifacts.iter().any(|artifact| artifact.arch.is_some());
        let names_this_arch = self.artifacts.iter().any(|artifact| artifact.arch == Some(arch));
        if names_any_arch && !names_this_arch {
            return None;
        }
        let is_for_node = |artifact: &&Artifact| artifact.arch.is_none_or(|own| own == arch);
        Some(self.artifacts.iter().filter(is_for_node).collect())
    }

    /// The modules that a node with this kernel takes.
    pub fn modules_for(&self, release: &str) -> Option<&ModuleSet> {
        self.kernel_modules.iter().find(|set| set.is_for(release))
    }

    /// Divides the handlers anew between `handlers` and `unselected`. `is_selected` says whether
    /// the selector of a handler's class matches the node.
    #[must_use]
    pub fn selecting(mut self, is_selected: impl FnMut(&Handler) -> bool) -> Self {
        divide(&mut self.handlers, &mut self.unselected, is_selected);
        self
    }

    /// Divides the handlers anew between `handlers` and `unmet`. `is_met` says whether the node
    /// meets a handler's `requires`.
    #[must_use]
    pub fn meeting(mut self, is_met: impl FnMut(&Handler) -> bool) -> Self {
        divide(&mut self.handlers, &mut self.unmet, is_met);
        self
    }

    /// The Secrets that a node needs to download the artifacts and the module images.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretName> {
        let of_artifacts = self.artifacts.iter().map(|artifact| &artifact.secret_ref);
        of_artifacts.chain(self.kernel_modules.iter().map(|set| &set.secret_ref)).flatten()
    }

    /// The images whose tags are still to be resolved.
    pub fn unpinned(&self) -> impl Iterator<Item = &ImageName> {
        self.artifacts
            .iter()
            .filter(|artifact| artifact.digest.is_none())
            .filter_map(|artifact| artifact.image.as_ref())
    }

    /// The images whose digests are known.
    pub fn pins(&self) -> Vec<Pin> {
        let pin =
            |artifact: &Artifact| Some(Pin::new(artifact.image.clone()?, artifact.digest.clone()?));
        let mut pins: Vec<_> = self.artifacts.iter().filter_map(pin).collect();
        pins.sort_by(|one, other| one.image.cmp(&other.image));
        pins.dedup_by(|one, other| one.image == other.image);
        pins
    }

    /// Fills in each image's missing digest from `pins`. If several pins name an image, the first
    /// wins.
    #[must_use]
    pub fn pinned(mut self, pins: &[Pin]) -> Self {
        for artifact in self.artifacts.iter_mut().filter(|artifact| artifact.digest.is_none()) {
            let pin = pins.iter().find(|pin| Some(&pin.image) == artifact.image.as_ref());
            artifact.digest = pin.map(|pin| pin.digest.clone());
        }
        self
    }

    /// The handler that is to run the pods that name no class.
    pub fn default_handler(&self) -> Option<&Handler> {
        self.handlers.iter().find(|handler| handler.default && !self.defaults_withdrawn)
    }

    /// The snapshotter that is to be containerd's default.
    pub fn default_snapshotter(&self) -> Option<&Name> {
        if self.defaults_withdrawn { None } else { self.containerd.default_snapshotter.as_ref() }
    }

    /// Whether the payload sets the default snapshotter, and also runs that snapshotter or a
    /// service that the snapshotter may need.
    pub fn serves_default_snapshotter(&self) -> bool {
        self.default_snapshotter().is_some_and(|name| {
            !self.services.is_empty() || self.snapshotters.iter().any(|own| own.name == *name)
        })
    }

    /// The handler of that name.
    pub fn handler(&self, name: &str) -> Option<&Handler> {
        self.handlers.iter().find(|handler| handler.name == name)
    }
}

/// Pools both lists, then puts the handlers that `keeps` accepts in `kept` and the rest in
/// `left_out`, each sorted by name.
fn divide(
    kept: &mut Vec<Handler>,
    left_out: &mut Vec<Handler>,
    keeps: impl FnMut(&Handler) -> bool,
) {
    kept.append(left_out);
    kept.sort_by(|one, other| one.name.cmp(&other.name));
    (*kept, *left_out) = kept.drain(..).partition(keeps);
}
