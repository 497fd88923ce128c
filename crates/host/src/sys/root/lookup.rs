//! Finds where a path of the node leads, and what is there, without opening it.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use camino::{Utf8Component, Utf8Path, Utf8PathBuf};
use nix::sys::statvfs::{FsFlags, statvfs};

use crate::interface::error::Error;

pub(crate) const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub(super) const SELINUX_LABEL: &str = "security.selinux";
/// How many links a path may lead through. The kernel has the same limit.
const MAX_LINKS: usize = 40;

/// Entries by their real paths, each with the target of the link that is to be there, if any.
pub(crate) type Relinked = BTreeMap<Utf8PathBuf, Option<Utf8PathBuf>>;

/// The node's `/`. Its methods take paths as the node sees them.
#[derive(Debug, Clone)]
pub(crate) struct Root {
    mount_point: PathBuf,
    is_at_rest: bool,
}

impl Root {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let opened = fs::read_dir(path).and_then(|_| std::path::absolute(path));
        opened
            .map(|mount_point| Self { mount_point, is_at_rest: false })
            .map_err(|cause| Error::Root(path.to_owned(), cause))
    }

    pub(crate) fn mount_point(&self) -> &Path {
        &self.mount_point
    }

    /// The same root, in which nothing runs. A `/proc` or a `/run` in it is another system's.
    pub(crate) fn at_rest(self) -> Self {
        Self { is_at_rest: true, ..self }
    }

    pub(crate) fn is_at_rest(&self) -> bool {
        self.is_at_rest
    }

    fn under(&self, real: &Utf8Path) -> PathBuf {
        self.mount_point.join(real.strip_prefix("/").unwrap_or(real))
    }

    /// Follows links as the node would, so that an absolute one stays inside the root.
    pub(crate) fn real(&self, path: &Utf8Path) -> io::Result<Utf8PathBuf> {
        self.real_as_if(path, &Relinked::new())
    }

    /// Where `path` would lead if the node had these `links`.
    pub(crate) fn real_as_if(&self, path: &Utf8Path, links: &Relinked) -> io::Result<Utf8PathBuf> {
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
                let target = match links.get(&real) {
                    Some(target) => target.clone().ok_or(ErrorKind::NotFound)?,
                    None if real.parent().is_some() && self.under(&real).is_symlink() => {
                        fs::read_link(self.under(&real))?.try_into().map_err(io::Error::other)?
                    }
                    None => continue,
                };
                real.pop();
                path = real.join(target).join(rest.as_path());
                continue 'links;
            }
            return Ok(real);
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }

    /// Whether `path` would lead to a file if the node had these `links`.
    pub(crate) fn exists_as_if(&self, path: &Utf8Path, links: &Relinked) -> bool {
        self.real_as_if(path, links).is_ok_and(|real| self.exists(real))
    }

    /// The same links, each named by its real folder, as [`Root::real_as_if`] looks them up.
    pub(crate) fn by_real_folders(&self, links: Relinked) -> Relinked {
        let real_entry =
            |path: &Utf8Path| Some(self.real(path.parent()?).ok()?.join(path.file_name()?));
        links
            .into_iter()
            .map(|(path, target)| (real_entry(&path).unwrap_or(path), target))
            .collect()
    }

    /// Where this process finds what `path` leads to.
    pub(crate) fn local(&self, path: &Utf8Path) -> io::Result<PathBuf> {
        Ok(self.under(&self.real(path)?))
    }

    /// Where this process finds `path` itself, even if it is a link.
    pub(super) fn local_entry(&self, path: &Utf8Path) -> io::Result<PathBuf> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok(self.local(parent)?.join(name))
    }

    pub(crate) fn metadata(&self, path: &Utf8Path) -> Option<fs::Metadata> {
        self.local(path).and_then(fs::metadata).ok()
    }

    pub(crate) fn exists(&self, path: impl AsRef<Utf8Path>) -> bool {
        self.metadata(path.as_ref()).is_some()
    }

    /// Each file that a name stands for on the search path, in order. An absolute path stands for
    /// itself.
    pub(crate) fn programs_named(&self, name: &str) -> impl Iterator<Item = Utf8PathBuf> {
        let candidates = SEARCH_PATH.split(':').map(move |folder| Utf8Path::new(folder).join(name));
        candidates.filter(|path| self.exists(path))
    }

    /// Whether a file has changed after `time`. It goes by the inode's change time, which a copy
    /// that is put in the file's place cannot keep.
    pub(crate) fn has_changed_since(&self, path: &Utf8Path, time: SystemTime) -> bool {
        self.metadata(path).is_some_and(|file| {
            let nanoseconds = file.ctime_nsec().try_into().unwrap_or_default();
            UNIX_EPOCH + Duration::new(file.ctime().unsigned_abs(), nanoseconds) > time
        })
    }

    /// Like [`Self::exists`], but also true of a link that leads nowhere.
    pub(crate) fn has_entry(&self, path: &Utf8Path) -> bool {
        self.exists(path) || self.link(path).is_some()
    }

    pub(crate) fn link(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        self.local_entry(path).and_then(fs::read_link).ok()?.try_into().ok()
    }

    /// The flags of the file system that `path` is on, or would be created on.
    pub(super) fn mount_flags(&self, path: &Utf8Path) -> FsFlags {
        let found = path.ancestors().find_map(|level| statvfs(&self.local(level).ok()?).ok());
        found.map_or(FsFlags::empty(), |file_system| file_system.flags())
    }

    pub(crate) fn is_read_only(&self, path: &Utf8Path) -> bool {
        self.mount_flags(path).contains(FsFlags::ST_RDONLY)
    }
}
