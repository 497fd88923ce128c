//! The read-only view through which a plan sees a node's files.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_containerd_config::Files;

use crate::file_state::{FileState, Owner};
use crate::refusal::Refusal;

/// A read-only view of a node's file system. Every path is as the node sees it.
pub trait NodeFiles: Files {
    /// The whole text of a file, or `None` if it is not there.
    ///
    /// # Errors
    ///
    /// If the file is there and cannot be read as text.
    fn whole_text(&self, path: &Utf8Path) -> io::Result<Option<String>>;

    /// Opens a file that may be too large to hold.
    ///
    /// # Errors
    ///
    /// If the file is not there, or cannot be opened.
    fn reader(&self, path: &Utf8Path) -> io::Result<Box<dyn io::Read>>;

    /// The file at `path` itself, or `None` if nothing is there.
    ///
    /// # Errors
    ///
    /// If it cannot be read, or with [`io::ErrorKind::InvalidData`] if it is no plain text file.
    fn file_state(&self, path: &Utf8Path) -> io::Result<Option<FileState>>;

    /// The target of `path`, if that is a symbolic link.
    fn link_target(&self, path: &Utf8Path) -> Option<Utf8PathBuf>;

    /// Where `path` leads once every link in it is followed. Nothing need be there.
    fn resolved(&self, path: &Utf8Path) -> Option<Utf8PathBuf>;

    /// Whether `path` leads to anything.
    fn has(&self, path: &Utf8Path) -> bool;

    /// Whether `path` leads to a folder.
    fn is_folder(&self, path: &Utf8Path) -> bool;

    /// Whether a process takes connections on the Unix socket at `path`.
    fn is_listened_on(&self, path: &Utf8Path) -> bool;

    /// Whether the file system that `path` is on, or would be on, is writable and not `noexec`.
    fn can_hold_programs(&self, path: &Utf8Path) -> bool;
}

/// The config crates take a `Files` whose size is known, which `dyn NodeFiles` is not. So they are
/// given a reference to it.
impl Files for &dyn NodeFiles {
    fn read(&self, path: &Utf8Path) -> io::Result<Option<String>> {
        (**self).read(path)
    }

    fn list(&self, directory: &Utf8Path) -> io::Result<Vec<String>> {
        (**self).list(directory)
    }
}

pub(crate) fn cannot(action: &'static str, path: &Utf8Path) -> impl FnOnce(io::Error) -> Refusal {
    let path = path.to_owned();
    move |cause| Refusal::File { action, path, cause }
}

pub(crate) fn text(files: &dyn NodeFiles, path: &Utf8Path) -> Result<Option<String>, Refusal> {
    files.whole_text(path).map_err(cannot("read", path))
}

/// Every file in a tree, in the order of Go's `filepath.Walk`, which is how CRI-O reads drop-ins.
///
/// # Errors
///
/// If a folder in the tree cannot be listed.
pub fn files_under(files: &dyn NodeFiles, top: &Utf8Path) -> Result<Vec<Utf8PathBuf>, Refusal> {
    let mut names = files.list(top).map_err(cannot("list", top))?;
    names.sort();
    let mut found = Vec::new();
    for entry in names.into_iter().map(|name| top.join(name)) {
        if files.link_target(&entry).is_none() && files.is_folder(&entry) {
            found.extend(files_under(files, &entry)?);
        } else {
            found.push(entry);
        }
    }
    Ok(found)
}

/// A node's files as plain values, for planning without a node. A folder is there if anything is in it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryFiles {
    /// The text of each file.
    pub texts: BTreeMap<Utf8PathBuf, String>,
    /// The permissions of each file whose mode is not 0644.
    pub modes: BTreeMap<Utf8PathBuf, u32>,
    /// The owner of each file whose owner matters.
    pub owners: BTreeMap<Utf8PathBuf, Owner>,
    /// The target of each symbolic link.
    pub links: BTreeMap<Utf8PathBuf, Utf8PathBuf>,
    /// The sockets that a process listens on.
    pub listening: BTreeSet<Utf8PathBuf>,
    /// The trees that are read-only or `noexec`.
    pub without_programs: BTreeSet<Utf8PathBuf>,
}

impl MemoryFiles {
    fn entries(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.texts.keys().chain(self.links.keys()).chain(&self.listening)
    }
}

impl Files for MemoryFiles {
    fn read(&self, path: &Utf8Path) -> io::Result<Option<String>> {
        self.whole_text(path)
    }

    fn list(&self, directory: &Utf8Path) -> io::Result<Vec<String>> {
        let Some(directory) = self.resolved(directory) else { return Ok(Vec::new()) };
        let below = self.entries().filter_map(|entry| entry.strip_prefix(&directory).ok());
        let names: BTreeSet<&str> = below.filter_map(|rest| rest.iter().next()).collect();
        Ok(names.into_iter().map(str::to_owned).collect())
    }
}

impl NodeFiles for MemoryFiles {
    fn whole_text(&self, path: &Utf8Path) -> io::Result<Option<String>> {
        Ok(self.resolved(path).and_then(|real| self.texts.get(&real).cloned()))
    }

    fn reader(&self, path: &Utf8Path) -> io::Result<Box<dyn io::Read>> {
        let text = self.whole_text(path)?.ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(io::Cursor::new(text)))
    }

    fn file_state(&self, path: &Utf8Path) -> io::Result<Option<FileState>> {
        if self.links.contains_key(path) || self.is_folder(path) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(self.texts.get(path).map(|text| FileState {
            text: text.clone(),
            mode: self.modes.get(path).copied().unwrap_or(0o644),
            owner: self.owners.get(path).cloned(),
        }))
    }

    fn link_target(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        self.links.get(&self.resolved(path.parent()?)?.join(path.file_name()?)).cloned()
    }

    fn resolved(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        const MAX_LINKS: usize = 40;
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let first = self.links.iter().find(|(link, _)| path.starts_with(link));
            let Some((link, target)) = first else { return Some(path) };
            let followed = link.parent()?.join(target).join(path.strip_prefix(link).ok()?);
            path = followed.components().collect();
        }
        None
    }

    fn has(&self, path: &Utf8Path) -> bool {
        self.resolved(path).is_some_and(|real| self.entries().any(|entry| entry.starts_with(&real)))
    }

    fn is_folder(&self, path: &Utf8Path) -> bool {
        self.list(path).is_ok_and(|names| !names.is_empty())
    }

    fn is_listened_on(&self, path: &Utf8Path) -> bool {
        self.resolved(path).is_some_and(|real| self.listening.contains(&real))
    }

    fn can_hold_programs(&self, path: &Utf8Path) -> bool {
        !self.without_programs.iter().any(|tree| path.starts_with(tree))
    }
}

/// A file's text. `None` if the file is missing or cannot be read.
pub(crate) fn readable_text(files: &dyn NodeFiles, path: &Utf8Path) -> Option<String> {
    files.whole_text(path).ok().flatten()
}
