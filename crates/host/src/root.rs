//! The node's file system, wherever it is mounted.
//!
//! A `Utf8Path` is a path as the node sees it, and a `Path` is one that this process can open.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use camino::{Utf8Component, Utf8Path, Utf8PathBuf};
use shimwright_containerd_config::{Files, MAX_FILE_BYTES};

use crate::Error;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

#[derive(Debug, Clone)]
pub(crate) struct Root(PathBuf);

pub(crate) fn failed(action: &'static str, path: &Utf8Path) -> impl FnOnce(io::Error) -> Error {
    let path = path.to_owned();
    move |cause| Error::File { action, path, cause }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

impl Root {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let opened = fs::read_dir(path).and_then(|_| std::path::absolute(path));
        opened.map(Self).map_err(|cause| Error::Root(path.to_owned(), cause))
    }

    pub(crate) fn mount_point(&self) -> &Path {
        &self.0
    }

    fn under(&self, real: &Utf8Path) -> PathBuf {
        self.0.join(real.strip_prefix("/").unwrap_or(real))
    }

    /// Follows links as the node would, so that an absolute one stays inside the root.
    pub(crate) fn real(&self, path: &Utf8Path) -> io::Result<Utf8PathBuf> {
        let mut path = path.to_owned();
        'links: for _ in 0..MAX_LINKS {
            let mut real = Utf8PathBuf::from("/");
            let mut rest = path.components();
            while let Some(component) = rest.next() {
                match component {
                    Utf8Component::Normal(name) => real.push(name),
                    Utf8Component::ParentDir => drop(real.pop()),
                    _ => {}
                }
                if real.parent().is_some() && self.under(&real).is_symlink() {
                    let target = fs::read_link(self.under(&real))?;
                    let target = Utf8PathBuf::try_from(target).map_err(io::Error::other)?;
                    real.pop();
                    path = real.join(target).join(rest.as_path());
                    continue 'links;
                }
            }
            return Ok(real);
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }

    /// Where this process finds what `path` leads to.
    pub(crate) fn local(&self, path: &Utf8Path) -> io::Result<PathBuf> {
        Ok(self.under(&self.real(path)?))
    }

    /// Where this process finds `path` itself, even if it is a link.
    fn local_entry(&self, path: &Utf8Path) -> io::Result<PathBuf> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok(self.local(parent)?.join(name))
    }

    pub(crate) fn metadata(&self, path: &Utf8Path) -> Option<fs::Metadata> {
        self.local(path).and_then(fs::metadata).ok()
    }

    pub(crate) fn exists(&self, path: impl AsRef<Utf8Path>) -> bool {
        self.metadata(path.as_ref()).is_some()
    }

    pub(crate) fn text(&self, path: &Utf8Path) -> Result<Option<String>, Error> {
        unless_missing(self.local(path).and_then(fs::read_to_string)).map_err(failed("read", path))
    }

    pub(crate) fn link(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        self.local_entry(path).and_then(fs::read_link).ok()?.try_into().ok()
    }

    pub(crate) fn names(&self, directory: &Utf8Path) -> Result<Vec<String>, Error> {
        self.list(directory).map_err(failed("list", directory))
    }

    /// Replaces a file in one step, durably. It keeps its mode and owner, and links to it hold.
    pub(crate) fn write(&self, path: &Utf8Path, text: &str) -> Result<(), Error> {
        let write = || {
            let target = self.local(path)?;
            let old = unless_missing(fs::metadata(&target))?;
            replace(&target, |temporary| {
                let mut file = File::create_new(temporary)?;
                if let Some(old) = &old {
                    std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()))?;
                }
                file.set_permissions(
                    old.map_or(Permissions::from_mode(0o644), |it| it.permissions()),
                )?;
                file.write_all(text.as_bytes())?;
                file.sync_all()
            })
        };
        write().map_err(failed("write", path))
    }

    /// Points a link at `target` in one step, durably.
    pub(crate) fn set_link(&self, path: &Utf8Path, target: &Utf8Path) -> Result<(), Error> {
        let create = |temporary: &Path| std::os::unix::fs::symlink(target, temporary);
        self.local_entry(path).and_then(|link| replace(&link, create)).map_err(failed("link", path))
    }

    pub(crate) fn rename(&self, from: &Utf8Path, to: &Utf8Path) -> Result<(), Error> {
        let rename = || {
            let to = self.local_entry(to)?;
            fs::rename(self.local_entry(from)?, &to)?;
            sync_parent(&to)
        };
        rename().map_err(failed("create", to))
    }

    /// Removes a file, a link or a whole directory, durably, if it is there.
    pub(crate) fn remove(&self, path: &Utf8Path) -> Result<(), Error> {
        let remove = || {
            let entry = self.local_entry(path)?;
            match unless_missing(fs::symlink_metadata(&entry))? {
                None => return Ok(()),
                Some(found) if found.is_dir() => fs::remove_dir_all(&entry)?,
                Some(_) => fs::remove_file(&entry)?,
            }
            sync_parent(&entry)
        };
        remove().map_err(failed("remove", path))
    }

    /// Whether the directory is gone afterwards.
    pub(crate) fn remove_if_empty(&self, directory: &Utf8Path) -> bool {
        unless_missing(self.local(directory).and_then(fs::remove_dir)).is_ok()
    }

    pub(crate) fn create_directory(&self, path: &Utf8Path) -> Result<(), Error> {
        self.local(path).and_then(fs::create_dir_all).map_err(failed("create", path))
    }
}

fn replace(target: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    // The suffix keeps it out of `*.toml` imports.
    let temporary = target.with_added_extension("shimwright-new");
    unless_missing(fs::remove_file(&temporary))?;
    if let Err(error) = create(&temporary).and_then(|()| fs::rename(&temporary, target)) {
        let _ = fs::remove_file(&temporary);
        return Err(error);
    }
    sync_parent(target)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

impl Files for Root {
    fn read(&self, path: &Utf8Path) -> io::Result<Option<String>> {
        let file = unless_missing(self.local(path).and_then(File::open))?;
        file.map(|file| io::read_to_string(file.take(MAX_FILE_BYTES as u64 + 1))).transpose()
    }

    fn list(&self, directory: &Utf8Path) -> io::Result<Vec<String>> {
        let entries = unless_missing(self.local(directory).and_then(fs::read_dir))?;
        (entries.into_iter().flatten())
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scratch() -> (tempfile::TempDir, Root) {
        let directory = tempfile::tempdir().unwrap();
        let root = Root::open(directory.path()).unwrap();
        root.create_directory("/etc/real".into()).unwrap();
        (directory, root)
    }

    #[test]
    fn links_never_leave_the_root() {
        let (_directory, root) = scratch();
        root.set_link("/etc/absolute".into(), "/etc/real".into()).unwrap();
        root.set_link("/etc/climbing".into(), "../../../etc/absolute".into()).unwrap();
        root.set_link("/etc/loop".into(), "loop".into()).unwrap();
        assert_eq!(root.real("/etc/climbing/new".into()).unwrap(), "/etc/real/new");
        assert!(root.real("/etc/loop".into()).is_err());
    }

    #[test]
    fn a_write_keeps_the_link_and_the_mode() {
        let (directory, root) = scratch();
        let real = directory.path().join("etc/real/config");
        root.write("/etc/real/config".into(), "old").unwrap();
        fs::set_permissions(&real, Permissions::from_mode(0o600)).unwrap();
        root.set_link("/etc/config".into(), "/etc/real/config".into()).unwrap();

        root.write("/etc/config".into(), "new").unwrap();
        assert_eq!(fs::read_to_string(&real).unwrap(), "new");
        assert_eq!(fs::metadata(&real).unwrap().mode() & 0o777, 0o600);
        assert_eq!(root.names("/etc/real".into()).unwrap(), ["config"]);
    }
}
