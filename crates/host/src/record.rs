//! What is ours on the node. Removal needs nothing else.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_api::{Name, Payload, Revision};
use shimwright_containerd_config::Footprint;

use crate::Error;
use crate::command::Command;
use crate::daemon::Engine;
use crate::modules::Loadout;
use crate::process::Process;
use crate::replacement::Replacement;
use crate::root::Root;
pub(crate) use crate::stored::{load, text};

pub(crate) const STATE_DIRECTORY: &str = "/var/lib/shimwright";
pub(crate) const RECORD: &str = "/var/lib/shimwright/record.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Record {
    /// What is installed.
    pub(crate) runtimes: BTreeMap<Name, Payload>,
    /// Each runtime's directory, claimed before it is created.
    pub(crate) directories: BTreeMap<Name, Directory>,
    /// Other directories that we created, and remove once they are empty.
    pub(crate) created: BTreeSet<Utf8PathBuf>,
    /// The guard's files.
    pub(crate) tools: BTreeSet<Utf8PathBuf>,
    /// The daemon, as it was when its config was last edited.
    pub(crate) engine: Option<Engine>,
    /// What is ours in containerd's config.
    pub(crate) config: Footprint,
    /// The daemon's own command, while a drop-in of ours stands in for it.
    pub(crate) command: Option<Command>,
    pub(crate) replacement: Option<Replacement>,
    /// The socket of each snapshotter that has a unit.
    pub(crate) snapshotters: BTreeMap<Name, Utf8PathBuf>,
    /// What each runtime has loaded, and loads again at boot.
    pub(crate) modules: BTreeMap<Name, Loadout>,
    /// Runtimes that were installed at rest, where `preInstall` cannot run.
    pub(crate) unhooked: BTreeSet<Name>,
    /// Runtimes that are not installed, and whose `postUninstall` has not succeeded yet.
    pub(crate) leftovers: BTreeMap<Name, Payload>,
    pub(crate) unproven: BTreeMap<Name, Unproven>,
    /// Runtimes that use `$(systemdCgroup)`, and for which it was true when they were last staged.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) systemd_cgroup: BTreeSet<Name>,
}

/// A runtime that waits for a person to restart the node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unproven {
    /// What to go back to.
    pub(crate) previous: Option<Payload>,
    /// The daemon that has not loaded it.
    pub(crate) daemon: Process,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Directory {
    pub(crate) path: Utf8PathBuf,
    /// Replaced revisions, each with the sandboxes that may run from it once those are known.
    pub(crate) retired: BTreeMap<Revision, Option<BTreeSet<String>>>,
    /// A revision that was fetched ahead of its turn.
    #[serde(default)]
    pub(crate) staged: Option<Revision>,
    /// The links on the node that lead into it.
    #[serde(default)]
    pub(crate) links: BTreeMap<Utf8PathBuf, Utf8PathBuf>,
}

impl Record {
    pub(crate) fn load(root: &Root) -> Result<Self, Error> {
        Ok(load(root, RECORD.into())?.unwrap_or_default())
    }

    /// The file's text. An empty record has no file.
    pub(crate) fn text(&self) -> Result<Option<String>, Error> {
        (*self != Self::default()).then(|| text(RECORD.into(), self)).transpose()
    }

    pub(crate) fn save(&self, root: &Root) -> Result<(), Error> {
        let text = self.text()?;
        if text != root.text(RECORD.into())? {
            match &text {
                Some(text) => root.write(RECORD.into(), text)?,
                None => root.remove(RECORD.into())?,
            }
        }
        self.update_spare(root, text.as_deref())
    }

    pub(crate) fn concerns_daemon(&self) -> bool {
        self.runtimes.values().any(concerns_daemon)
    }

    /// Creates directories, having first saved the record with each level that is missing.
    pub(crate) fn create_directories(
        &mut self,
        root: &Root,
        paths: &[Utf8PathBuf],
    ) -> Result<(), Error> {
        let levels = paths.iter().flat_map(|path| path.ancestors());
        self.created.extend(levels.filter(|it| !root.exists(it)).map(Utf8Path::to_owned));
        self.save(root)?;
        paths.iter().try_for_each(|path| root.create_directory(path))
    }
}

/// Handlers that the node already has need no daemon that we can edit or restart.
pub(crate) fn concerns_daemon(payload: &Payload) -> bool {
    payload.handlers.iter().any(shimwright_api::Handler::is_installed)
        || !payload.snapshotters.is_empty()
        || payload.runtime_log_level.is_some()
        || payload.replace_containerd.is_some()
}
