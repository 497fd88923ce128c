//! Reads the node's files, and lends the pure crates a read-only view of them.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use camino::{Utf8Path, Utf8PathBuf};
use nix::sys::statvfs::FsFlags;
use shimwright_containerd_config::{Files, MAX_FILE_BYTES};
use shimwright_node_plan::file_state::{FileState, Owner};
use shimwright_node_plan::files::NodeFiles;

use super::io_errors::{failed, unless_missing};
use super::lookup::{Root, SELINUX_LABEL};
use crate::interface::error::Error;

/// The largest file whose text the record keeps, to put it back.
const MAX_KEPT_BYTES: u64 = 1 << 20;

impl Root {
    pub(crate) fn text(&self, path: &Utf8Path) -> Result<Option<String>, Error> {
        self.whole_text(path).map_err(failed("read", path))
    }

    pub(crate) fn names(&self, directory: &Utf8Path) -> Result<Vec<String>, Error> {
        self.list(directory).map_err(failed("list", directory))
    }

    /// The SELinux label of `path` itself, even if it is a link.
    pub(crate) fn label(&self, path: &Utf8Path) -> Option<String> {
        let label = xattr::get(self.local_entry(path).ok()?, SELINUX_LABEL).ok()??;
        String::from_utf8(label).ok()
    }

    /// The SELinux label of what `path` leads to.
    pub(crate) fn label_of_target(&self, path: &Utf8Path) -> Option<String> {
        self.label(&self.real(path).ok()?)
    }
}

impl NodeFiles for Root {
    fn whole_text(&self, path: &Utf8Path) -> io::Result<Option<String>> {
        unless_missing(self.local(path).and_then(fs::read_to_string))
    }

    fn reader(&self, path: &Utf8Path) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(File::open(self.local(path)?)?))
    }

    fn file_state(&self, path: &Utf8Path) -> io::Result<Option<FileState>> {
        let local = self.local_entry(path)?;
        let Some(found) = unless_missing(fs::symlink_metadata(&local))? else { return Ok(None) };
        if !found.is_file() || found.len() > MAX_KEPT_BYTES {
            return Err(ErrorKind::InvalidData.into());
        }
        let label = self.label(path);
        Ok(Some(FileState {
            text: fs::read_to_string(&local)?,
            mode: found.mode() & 0o7777,
            owner: Some(Owner { user: found.uid(), group: found.gid(), label }),
        }))
    }

    fn link_target(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        self.link(path)
    }

    fn resolved(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        self.real(path).ok()
    }

    fn has(&self, path: &Utf8Path) -> bool {
        self.exists(path)
    }

    fn is_folder(&self, path: &Utf8Path) -> bool {
        self.metadata(path).is_some_and(|found| found.is_dir())
    }

    fn is_listened_on(&self, path: &Utf8Path) -> bool {
        self.local(path).and_then(UnixStream::connect).is_ok()
    }

    fn can_hold_programs(&self, path: &Utf8Path) -> bool {
        !self.mount_flags(path).intersects(FsFlags::ST_RDONLY | FsFlags::ST_NOEXEC)
    }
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
