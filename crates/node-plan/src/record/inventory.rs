//! What a revision's directory held when it was staged, so that later damage can be told.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::daemon::Version;
use super::format;
use super::modules::StagedModules;
use crate::files::{NodeFiles, cannot};
use crate::paths::INVENTORY;
use crate::refusal::{Refusal, Unreadable};

/// The list of a revision's files. A file that appears later does not count as damage, since a
/// runtime may write files of its own.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// The files, folders and links, by their paths inside the directory.
    pub entries: BTreeMap<Utf8PathBuf, Entry>,
    /// What the directory was made from.
    #[serde(default)]
    pub origin: Origin,
}

/// What a revision's directory was made from, and what staging found in it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    /// The values of the variables that the directory depends on and that can change on one node.
    pub texts: Vec<String>,
    /// The names of its files in the store of downloads.
    pub downloads: BTreeSet<String>,
    /// What its containerd, if it supplies one, says to `--version`.
    pub containerd: Option<Result<Version, String>>,
    /// Its kernel modules.
    pub modules: Option<StagedModules>,
}

/// What is at one path.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    /// A folder.
    Folder,
    /// A symbolic link.
    Link,
    /// A file of this size that cannot be run.
    Data(u64),
    /// A file of this size that can be run.
    Program(u64),
}

impl Inventory {
    /// The inventory of a revision's `directory`. `None` if it is missing, or cannot be read.
    pub fn load(files: &dyn NodeFiles, directory: &Utf8Path) -> Option<Self> {
        format::load(files, &directory.join(INVENTORY)).ok()?
    }

    /// Checks the inventory of each revision in a runtime's `directory`.
    ///
    /// # Errors
    ///
    /// If a newer installer has staged one of them. One that is only damaged passes, since staging
    /// mends that.
    pub fn ensure_understood(files: &dyn NodeFiles, directory: &Utf8Path) -> Result<(), Refusal> {
        for revision in files.list(directory).map_err(cannot("list", directory))? {
            let path = directory.join(revision).join(INVENTORY);
            let Ok(Some(text)) = files.whole_text(&path) else { continue };
            match format::parse::<Self>(&text) {
                Ok(_) | Err(Unreadable::Damaged(_)) => {}
                Err(cause) => return Err(Refusal::Stored { path, cause }),
            }
        }
        Ok(())
    }

    /// Every path.
    pub fn paths(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.entries.keys()
    }

    /// The paths of the folders.
    pub fn folders(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.entries.iter().filter(|(_, entry)| **entry == Entry::Folder).map(|(path, _)| path)
    }
}
