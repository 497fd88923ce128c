//! What a revision's directory held when it was staged, so that later damage can be told.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::daemon::Version;
use crate::modules::Loadout;
use crate::root::{Root, failed};
use crate::stored::{self, Unreadable};
use crate::{Error, checksums, record};

const FILE: &str = ".shimwright-inventory.json";

/// Files that appear later do not count: a runtime may write its own.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Inventory {
    entries: BTreeMap<Utf8PathBuf, Entry>,
    #[serde(default)]
    pub(crate) origin: Origin,
}

/// What the directory was made from.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// The values of the variables that it depends on and that can change on one node.
    pub(crate) texts: Vec<String>,
    pub(crate) downloads: BTreeSet<String>,
    /// What its containerd, if it supplies one, says to `--version`.
    pub(crate) containerd: Option<Result<Version, String>>,
    pub(crate) modules: Option<Loadout>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Entry {
    Folder,
    Link,
    Data(u64),
    Program(u64),
}

impl Entry {
    fn of(found: &Metadata) -> Self {
        match found.file_type() {
            kind if kind.is_dir() => Self::Folder,
            kind if kind.is_symlink() => Self::Link,
            _ if found.mode() & 0o100 == 0 => Self::Data(found.len()),
            _ => Self::Program(found.len()),
        }
    }
}

impl Inventory {
    /// Lists a directory, and saves the list in it.
    pub(crate) fn take(root: &Root, directory: &Utf8Path, origin: Origin) -> Result<Self, Error> {
        let top = root.local(directory).map_err(failed("list", directory))?;
        let (mut inventory, mut folders) =
            (Self { origin, ..Self::default() }, vec![Utf8PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            for entry in top.join(&folder).read_dir().map_err(failed("list", directory))? {
                let entry = entry.map_err(failed("list", directory))?;
                let Ok(name) = entry.file_name().into_string() else { continue };
                let kind = Entry::of(&entry.metadata().map_err(failed("list", directory))?);
                folders.extend((kind == Entry::Folder).then(|| folder.join(&name)));
                inventory.entries.insert(folder.join(name), kind);
            }
        }
        let path = directory.join(FILE);
        for own in [FILE, checksums::FILE] {
            inventory.entries.retain(|entry, _| !entry.starts_with(own));
            root.remove(&directory.join(own))?;
        }
        root.write(&path, &record::text(&path, &inventory)?).map(|()| inventory)
    }

    /// Fails if a newer installer has staged any revision in a runtime's `directory`. An inventory
    /// that is only damaged passes, since staging mends that.
    pub(crate) fn ensure_understood(root: &Root, directory: &Utf8Path) -> Result<(), Error> {
        for revision in root.names(directory)? {
            let path = directory.join(revision).join(FILE);
            let Ok(Some(text)) = root.text(&path) else { continue };
            match stored::parse::<Self>(&text) {
                Ok(_) | Err(Unreadable::Damaged(_)) => {}
                Err(cause) => return Err(cause.of(&path)),
            }
        }
        Ok(())
    }

    /// `None` if it is missing, or cannot be read.
    pub(crate) fn load(root: &Root, directory: &Utf8Path) -> Option<Self> {
        record::load(root, &directory.join(FILE)).ok()?
    }

    /// The first path in `directory` that is missing, or of another kind or size.
    pub(crate) fn first_mismatch(&self, root: &Root, directory: &Utf8Path) -> Option<Utf8PathBuf> {
        let Ok(top) = root.local(directory) else { return Some(directory.to_owned()) };
        let found =
            |path: &Utf8Path| top.join(path).symlink_metadata().ok().as_ref().map(Entry::of);
        let mut entries = self.entries.iter();
        entries
            .find(|(path, entry)| found(path).as_ref() != Some(entry))
            .map(|it| directory.join(it.0))
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.entries.keys()
    }

    pub(crate) fn folders(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.entries.iter().filter(|(_, it)| **it == Entry::Folder).map(|(path, _)| path)
    }

    pub(crate) fn programs(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.entries.iter().filter(|(_, it)| matches!(it, Entry::Program(_))).map(|(path, _)| path)
    }
}
