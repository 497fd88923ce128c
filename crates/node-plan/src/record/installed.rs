//! The record: all that is Shimwright's on a node. Removal needs nothing else.

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use shimwright_api::{Name, Payload, Revision};
use shimwright_containerd_config::Footprint;

use super::daemon::{DaemonCommand, Engine, ProcessId, Replacement};
use super::format;
use super::host_file::HeldFile;
use super::modules::{ModuleRole, StagedModules};
use super::stored;
use crate::files::NodeFiles;
use crate::paths::RECORD;
use crate::refusal::Refusal;

/// All that is Shimwright's on a node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// What is installed.
    #[serde(with = "stored")]
    pub runtimes: BTreeMap<Name, Payload>,
    /// Each runtime's directory, which is recorded before it is created.
    pub directories: BTreeMap<Name, Directory>,
    /// Other directories that we created, and remove once they are empty.
    pub created: BTreeSet<Utf8PathBuf>,
    /// The guard's files.
    pub tools: BTreeSet<Utf8PathBuf>,
    /// The daemon, as it was when its config was last edited.
    pub engine: Option<Engine>,
    /// What is ours in containerd's config.
    #[serde(with = "stored")]
    pub config: Footprint,
    /// The daemon's own command, kept for as long as a drop-in of ours replaces it.
    pub command: Option<DaemonCommand>,
    /// The containerd that runs in place of the node's own.
    pub replacement: Option<Replacement>,
    /// The files that we have written in containerd's folder of registries.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub registry_files: BTreeMap<Utf8PathBuf, RegistryFile>,
    /// The socket of each snapshotter that has a unit.
    pub snapshotters: BTreeMap<Name, Utf8PathBuf>,
    /// The modules that each runtime has loaded, and loads again at boot.
    pub modules: BTreeMap<Name, StagedModules>,
    /// The node's own modules that were not loaded until a runtime asked for them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub loaded_modules: BTreeSet<String>,
    /// The node's own modules that were loaded until a runtime blocked them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unloaded_modules: BTreeSet<String>,
    /// The node's own value of each sysctl that a runtime sets, where that value was seen.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub own_sysctls: BTreeMap<String, String>,
    /// The host files, by their paths with every link followed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub host_files: BTreeMap<Utf8PathBuf, HeldFile>,
    /// Runtimes whose `preInstall` hook has not run, because they were installed at rest.
    pub unhooked: BTreeSet<Name>,
    /// Runtimes that are not installed, and whose `postUninstall` has not succeeded yet.
    #[serde(with = "stored")]
    pub leftovers: BTreeMap<Name, Payload>,
    /// Runtimes that wait for a person to restart the node.
    pub unproven: BTreeMap<Name, Unproven>,
    /// For each runtime, the revision that last gave its defaults back. Any other revision that is
    /// installed without its defaults has yet to be proven with them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub former_defaults: BTreeMap<Name, Revision>,
    /// Runtimes that use `$(systemdCgroup)`, and for which it was true when they were last staged.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub systemd_cgroup: BTreeSet<Name>,
    /// Runtimes that use `$(kubeletRoot)`, each with its value when they were last staged.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kubelet_roots: BTreeMap<Name, Utf8PathBuf>,
}

/// A registry's `hosts.toml`, or its certificate authorities.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RegistryFile {
    /// Our text.
    pub written: String,
    /// Someone else's text, which comes back when ours goes.
    pub replaced: Option<String>,
}

/// A runtime that waits for a person to restart the node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Unproven {
    /// What to go back to if the proof fails.
    #[serde(default, with = "stored")]
    pub previous: Option<Payload>,
    /// The daemon that has not loaded the runtime. Once it is gone, the restart has happened.
    pub daemon: ProcessId,
}

/// Replaced revisions, each with the ids of the pods that may run from it. `None` until those are known.
/// The set is empty for a revision that only a process outside any container keeps.
pub type Retired = BTreeMap<Revision, Option<BTreeSet<String>>>;

/// The directory that holds one runtime's revisions.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    /// Where the directory is.
    pub path: Utf8PathBuf,
    /// The revisions that stay only for the pods that run from them.
    pub retired: Retired,
    /// The revision that the installed one has replaced. Its files stay, so that going back to it
    /// needs no download.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Revision>,
    /// A revision that was fetched ahead of its turn.
    #[serde(default)]
    pub staged: Option<Revision>,
    /// The links on the node that lead into the directory, each with its target.
    #[serde(default)]
    pub links: BTreeMap<Utf8PathBuf, Utf8PathBuf>,
    /// The programs in the directory that pods of no class may have started under. Those pods call
    /// them by these paths even once no class names them, so the directory may outlive its runtime.
    #[serde(default, rename = "defaultPrograms", skip_serializing_if = "BTreeSet::is_empty")]
    pub default_programs: BTreeSet<Utf8PathBuf>,
}

impl Directory {
    /// Whether pods of no class may have started under one of its programs.
    pub fn has_been_default(&self) -> bool {
        !self.default_programs.is_empty()
    }
}

impl Record {
    /// The node's record, which is empty if it has no file.
    ///
    /// # Errors
    ///
    /// If the file cannot be read whole.
    pub fn load(files: &dyn NodeFiles) -> Result<Self, Refusal> {
        Ok(format::load(files, RECORD.into())?.unwrap_or_default())
    }

    /// The text of the record's file. An empty record has no file.
    ///
    /// # Errors
    ///
    /// If the record cannot be written as JSON.
    pub fn text(&self) -> Result<Option<String>, Refusal> {
        if *self == Self::default() {
            return Ok(None);
        }
        format::text(RECORD.into(), self).map(Some)
    }

    /// `payload` with the digests that its tags had when `name` was installed. So a tag is resolved
    /// again only when its string changes.
    pub fn pin(&self, name: &Name, payload: &Payload) -> Payload {
        payload.clone().pinned(&self.runtimes.get(name).map(Payload::pins).unwrap_or_default())
    }

    /// Whether one of our handlers is the default.
    pub fn has_default_handler(&self) -> bool {
        self.runtimes.values().any(|payload| payload.default_handler().is_some())
    }

    /// The snapshotter that a runtime has made containerd's default.
    pub fn default_snapshotter(&self) -> Option<&Name> {
        self.runtimes.values().find_map(Payload::default_snapshotter)
    }

    /// The runtime, other than `asker`, that lists a kernel module.
    pub fn owner_of_module(&self, module: &str, asker: &Name) -> Option<&Name> {
        let lists_it = |staged: &StagedModules| {
            let mut modules = staged.modules.iter();
            modules.any(|own| own.name == module && own.role != ModuleRole::Dependency)
        };
        let mut others = self.modules.iter().filter(|(runtime, _)| *runtime != asker);
        others.find(|(_, staged)| lists_it(staged)).map(|(runtime, _)| runtime)
    }
}
