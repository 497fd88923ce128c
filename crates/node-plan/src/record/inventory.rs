//! What a revision's directory held when it was staged, so that later damage can be told.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::daemon::Version;
use super::listing;
use super::modules::StagedModules;
use crate::files::{NodeFiles, cannot};
use crate::paths::INVENTORY;
use crate::refusal::{Refusal, Unreadable};

/// The list of a revision's files. A file that appears later does not count as damage, since a
/// runtime may write files of its own.
///
/// It is stored as a [`listing`]. Its entries may be too many to hold, so only [`Self::scan`] gives
/// them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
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
        Self::scan(files, directory, |_, _| {})
    }

    /// Like [`Self::load`], and gives `visit` each file, folder and link, by its path inside the
    /// directory. If the result is `None`, `visit` may have been given only some.
    pub fn scan(
        files: &dyn NodeFiles,
        directory: &Utf8Path,
        visit: impl FnMut(Utf8PathBuf, Entry),
    ) -> Option<Self> {
        listing::read(files.reader(&directory.join(INVENTORY)).ok()?, visit).ok()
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
            let Ok(stored) = files.reader(&path) else { continue };
            match listing::read::<Entry, Self>(stored, |_, _| {}) {
                Ok(_) | Err(Unreadable::Damaged(_)) => {}
                Err(cause) => return Err(Refusal::Stored { path, cause }),
            }
        }
        Ok(())
    }
}
