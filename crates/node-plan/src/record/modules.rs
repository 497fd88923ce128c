//! What is stored of a runtime's kernel modules.

use std::collections::BTreeSet;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use shimwright_api::{Name, Pin};

use super::stored;

/// The modules of one runtime, as they were staged for one kernel.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StagedModules {
    /// The kernel release that they were built for.
    pub kernel: String,
    /// The image that they came from. Its tag is not resolved again while the image's name stays.
    #[serde(with = "stored")]
    pub image: Pin,
    /// The modules, in the order in which they are loaded.
    pub modules: Vec<Module>,
}

/// One kernel module.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Module {
    /// Its name as the kernel spells it, with underscores.
    pub name: String,
    /// Its `.ko` file.
    pub file: Utf8PathBuf,
    /// The hash of that file.
    pub sha256: String,
    /// Its parameters, as `insmod` takes them.
    pub parameters: Vec<String>,
    /// Why the runtime has it.
    pub role: ModuleRole,
    /// The modules that it depends on and that the image lacks, which the node must have.
    pub needs: Vec<String>,
    /// Whether the node's own module of this name made way for it, and is to come back.
    pub displaces: bool,
    /// The node's own modules of other names that may not be loaded beside it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<String>,
    /// Those of `replaces` that made way for it, and are to come back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<String>,
    /// The firmware that came with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firmware: Option<Firmware>,
}

/// The firmware of a module image.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Firmware {
    /// Its folder in the revision's directory.
    pub folder: Utf8PathBuf,
    /// One hash of the names and the contents of its files.
    pub sha256: String,
}

/// Why a runtime has a module.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ModuleRole {
    /// A listed module needs it, and any module of its name will do.
    Dependency,
    /// The runtime lists it under `load`.
    Listed,
    /// The runtime lists it with `replaceInTree`.
    Replacement,
}

impl Module {
    /// Whether two modules have the same name, content, parameters and firmware, so that loading
    /// one in place of the other would change nothing.
    pub fn is_same(&self, other: &Self) -> bool {
        self.name == other.name
            && self.sha256 == other.sha256
            && self.parameters == other.parameters
            && self.firmware_hash() == other.firmware_hash()
    }

    fn firmware_hash(&self) -> Option<&str> {
        self.firmware.as_ref().map(|firmware| firmware.sha256.as_str())
    }
}

/// One runtime's modules, before and after a change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModuleChange {
    /// The runtime.
    pub runtime: Name,
    /// The kernel release. Under any other, the change does nothing.
    pub kernel: String,
    /// The modules before the change. Only those that were really loaded are listed, since an undo
    /// need bring back no others.
    pub before: Vec<Module>,
    /// The modules that are to be loaded.
    pub after: Vec<Module>,
    /// The node's own modules that either side replaces.
    pub displaced: BTreeSet<String>,
}

impl ModuleChange {
    /// How the node has drifted, if a repair takes this step.
    pub(super) fn drift(&self) -> String {
        if self.changes_only_surroundings() {
            return "a replaced module is loaded again, or the firmware path has changed"
                .to_owned();
        }
        let names = Vec::from_iter(self.after.iter().map(|module| module.name.as_str()));
        format!("not all of the modules {} are loaded", names.join(", "))
    }

    /// Whether the runtime's listed modules are all loaded already, so that the step can only be
    /// for the modules that they replace, or for their firmware.
    fn changes_only_surroundings(&self) -> bool {
        let mut listed = self.after.iter().filter(|module| module.role != ModuleRole::Dependency);
        listed.all(|module| self.before.iter().any(|loaded| loaded.is_same(module)))
            && self
                .after
                .iter()
                .any(|module| module.firmware.is_some() || !module.replaces.is_empty())
    }
}

/// A change to which of the node's own modules are loaded. Each list is in the order of its use.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeModuleChange {
    /// The blocked modules, which must go.
    pub unload: Vec<String>,
    /// The modules that we loaded and that no runtime wants any more. One that is in use stays.
    pub release: Vec<String>,
    /// The modules that must be loaded.
    pub load: Vec<String>,
    /// The modules that we unloaded and that no runtime blocks any more. It is no error if one
    /// fails to load.
    pub restore: Vec<String>,
}

impl NodeModuleChange {
    /// What a dry run says of this step.
    pub(super) fn effects(&self) -> Vec<String> {
        let mut effects = Vec::new();
        for module in self.unload.iter().chain(&self.release) {
            effects.push(format!("the module {module} would be unloaded, unless it is in use"));
        }
        for module in self.load.iter().chain(&self.restore) {
            effects.push(format!("the node's own module {module} would be loaded"));
        }
        effects
    }

    /// How the node has drifted, if a repair takes this step.
    pub(super) fn drift(&self) -> String {
        if self.unload.is_empty() {
            format!("not all of the modules {} are loaded", self.load.join(", "))
        } else {
            format!("the kernel has loaded {}, despite the block", self.unload.join(", "))
        }
    }
}
