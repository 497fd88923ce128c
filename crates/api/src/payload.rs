//! The part of a spec that reaches a node, in canonical form, and its hash.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{
    Arch, Artifact, Class, ContainerdSettings, CrioSettings, DevicePlugin, Existing, File, Hooks,
    ImageName, Link, LogLevel, ModuleSet, Name, NodePath, NodeRuntimeSpec, OciRuntime, Pin, Probe,
    ReplaceContainerd, Requires, Revision, SecretName, Shim, Snapshotter, SpecError, Verify,
    is_default,
};

/// What reaches a node, with its variables unexpanded.
// Revisions are stored, so a field that is added later must be left out while it has its default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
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
    /// What a node must have. One that lacks it is Ineligible, and is not touched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Requires,
    /// Snapshotters to run for containerd. A node with CRI-O runs none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub snapshotters: Vec<Snapshotter>,
    /// A containerd to run where the node's own fails `requires.containerd`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replace_containerd: Option<ReplaceContainerd>,
    /// The value of `$(debug)`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub debug: bool,
    /// The log level of containerd or CRI-O itself. Of those on a node, the most verbose wins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime_log_level: Option<LogLevel>,
    /// Commands that run on the node. What they do is not rolled back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hooks: Hooks,
    /// A node takes the first that is for its kernel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernel_modules: Vec<ModuleSet>,
    /// A resource through which pods get devices and libraries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_plugin: Option<DevicePlugin>,
    /// The handlers that this node is to have, sorted by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handlers: Vec<Handler>,
    /// The handlers of classes whose `nodeSelector` leaves this node out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unselected: Vec<Handler>,
    /// The handlers whose `requires` this node fails. Only the node knows of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmet: Vec<Handler>,
}

/// The part of a class that reaches a node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
    /// What a node must have to get it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Requires,
    /// How it is proven.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: Verify,
    /// The Pod that proves it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub probe: Probe,
    /// Replaces a handler of this name that someone else put in the config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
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
    /// Checks the spec, and gives the part of it that reaches a node.
    pub fn payload(&self) -> Result<Payload, SpecError> {
        self.validate()?;
        let mut handlers = self.classes.iter().map(Handler::of).collect::<Result<Vec<_>, _>>()?;
        handlers.sort_by(|one, other| one.name.cmp(&other.name));
        let payload = Payload {
            artifacts: self.artifacts.iter().map(Artifact::canonical).collect(),
            files: self.files.clone(),
            links: self.links.clone(),
            requires: self.requires.clone(),
            snapshotters: self.snapshotters.clone(),
            replace_containerd: self.replace_containerd.clone(),
            debug: self.debug,
            runtime_log_level: self.runtime_log_level,
            hooks: self.hooks.clone(),
            kernel_modules: self.mappings().iter().map(ModuleSet::of).collect(),
            device_plugin: self.device_plugin.clone(),
            handlers,
            unselected: Vec::new(),
            unmet: Vec::new(),
        };
        // Else two artifacts of one image could come from two releases.
        let given = payload.pins();
        Ok(payload.pinned(&given))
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
            requires: class.requires.clone(),
            verify: class.verify,
            probe: class.probe.clone(),
            adopt: class.adopt && class.existing.is_none(),
        })
    }

    /// Whether the handler gets an entry in the container runtime's config.
    pub fn is_installed(&self) -> bool {
        !matches!(self.binary, Binary::Existing(_))
    }
}

impl Payload {
    /// The payload's name: a hash of its JSON with sorted keys. It is the same in every release,
    /// and whichever handlers a node leaves out.
    pub fn revision(&self) -> Revision {
        if !(self.unselected.is_empty() && self.unmet.is_empty()) {
            return self.clone().meeting(|_| true).selecting(|_| true).revision();
        }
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

    /// The modules that a node with this kernel takes.
    pub fn modules_for(&self, release: &str) -> Option<&ModuleSet> {
        self.kernel_modules.iter().find(|it| it.is_for(release))
    }

    /// The payload of a node for which the classes' selectors decide so.
    #[must_use]
    pub fn selecting(mut self, is_selected: impl FnMut(&Handler) -> bool) -> Self {
        divide(&mut self.handlers, &mut self.unselected, is_selected);
        self
    }

    /// The payload of a node for which the handlers' requirements decide so.
    #[must_use]
    pub fn meeting(mut self, is_met: impl FnMut(&Handler) -> bool) -> Self {
        divide(&mut self.handlers, &mut self.unmet, is_met);
        self
    }

    /// The Secrets that a node needs for it.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretName> {
        let of_artifacts = self.artifacts.iter().map(|artifact| &artifact.secret_ref);
        of_artifacts.chain(self.kernel_modules.iter().map(|set| &set.secret_ref)).flatten()
    }

    /// The images whose tags are still to be resolved.
    pub fn unpinned(&self) -> impl Iterator<Item = &ImageName> {
        self.artifacts.iter().filter(|it| it.digest.is_none()).filter_map(|it| it.image.as_ref())
    }

    /// The images whose digests are known.
    pub fn pins(&self) -> Vec<Pin> {
        let pin = |it: &Artifact| Some(Pin::new(it.image.clone()?, it.digest.clone()?));
        let mut pins: Vec<_> = self.artifacts.iter().filter_map(pin).collect();
        pins.sort_by(|one, other| one.image.cmp(&other.image));
        pins.dedup_by(|one, other| one.image == other.image);
        pins
    }

    /// Gives each image that has no digest the first that `pins` has for it.
    #[must_use]
    pub fn pinned(mut self, pins: &[Pin]) -> Self {
        for artifact in self.artifacts.iter_mut().filter(|it| it.digest.is_none()) {
            let pin = pins.iter().find(|it| Some(&it.image) == artifact.image.as_ref());
            artifact.digest = pin.map(|it| it.digest.clone());
        }
        self
    }

    /// The handler of that name.
    pub fn handler(&self, name: &str) -> Option<&Handler> {
        self.handlers.iter().find(|handler| handler.name == name)
    }
}

fn divide(kept: &mut Vec<Handler>, left: &mut Vec<Handler>, keeps: impl FnMut(&Handler) -> bool) {
    kept.append(left);
    kept.sort_by(|one, other| one.name.cmp(&other.name));
    (*kept, *left) = kept.drain(..).partition(keeps);
}
