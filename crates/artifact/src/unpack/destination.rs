//! Writes files, folders and links inside one directory, within the limits on size.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, OpenOptions, Permissions, PermissionsExt};

use super::selection::confined;
use crate::disk::space::{Reserve, Space, SpaceTracker};
use crate::error::Error;
use crate::limits::{MAX_BYTES, MAX_ENTRIES};

/// A directory that no write can leave, and the count of what has been put in it.
#[derive(Debug)]
pub(crate) struct Destination {
    pub(crate) directory: Dir,
    pub(crate) space: SpaceTracker,
    bytes: u64,
    entries: u64,
}

impl Destination {
    pub(super) fn new(directory: Dir, space: SpaceTracker) -> Self {
        Self { directory, space, bytes: 0, entries: 0 }
    }

    pub(super) fn open(path: &Path, reserve: Reserve) -> Result<Self, Error> {
        let directory =
            Dir::open_ambient_dir(path, cap_std::ambient_authority()).map_err(write_error(path))?;
        let handle = std::fs::File::open(path).map_err(write_error(path))?;
        Ok(Self::new(directory, SpaceTracker::new(handle, reserve)))
    }

    pub(super) fn ensure_no_link_escapes(&self) -> Result<(), Error> {
        let mut folders = vec![PathBuf::from(".")];
        while let Some(folder) = folders.pop() {
            for entry in self.directory.read_dir(&folder).map_err(write_error(&folder))? {
                let entry = entry.map_err(write_error(&folder))?;
                let path = confined(&folder.join(entry.file_name()))?;
                let kind = entry.file_type().map_err(write_error(&path))?;
                if kind.is_dir() {
                    folders.push(path);
                } else if kind.is_symlink()
                    && self.directory.metadata(&path).is_err_and(|error| is_escape(&error))
                {
                    return Err(Error::Escapes(path));
                }
            }
        }
        Ok(())
    }

    /// Counts an entry of an archive, whether it is selected or not, against the limits.
    pub(super) fn count_entry(&mut self, size: u64) -> Result<(), Error> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(Error::TooManyEntries);
        }
        if self.bytes.saturating_add(size) > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        Ok(())
    }

    pub(super) fn symlink(&mut self, path: &Path, target: &Path) -> Result<(), Error> {
        self.make_way(path)?;
        self.directory.symlink(target, path).map_err(write_error(path))
    }

    pub(super) fn hard_link(&mut self, path: &Path, file: &Path) -> Result<(), Error> {
        if path == file {
            return Ok(());
        }
        self.make_way(path)?;
        self.directory.hard_link(file, &self.directory, path).map_err(write_error(path))
    }

    /// Writes a file, and returns its length.
    pub(super) fn write_file(
        &mut self,
        path: &Path,
        mode: u32,
        content: &mut impl Read,
    ) -> Result<u64, Error> {
        let start = self.bytes;
        self.make_way(path)?;
        let file = self.directory.open_with(path, OpenOptions::new().write(true).create_new(true));
        let mut file = file.map_err(write_error(path))?;
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = content.read(&mut buffer).map_err(Error::Damaged)? {
            self.bytes += count as u64;
            if self.bytes > MAX_BYTES {
                return Err(Error::TooLarge);
            }
            self.space.take(Space::of_bytes(count as u64), path)?;
            file.write_all(&buffer[..count]).map_err(write_error(path))?;
        }
        file.set_permissions(Permissions::from_mode(mode & 0o755)).map_err(write_error(path))?;
        Ok(self.bytes - start)
    }

    pub(super) fn create_folder(&mut self, path: &Path) -> Result<(), Error> {
        // Each file and link is counted here too, since `make_way` calls this for its parent.
        self.space.take(Space::ENTRY, path)?;
        let created =
            self.directory.create_dir_with(path, DirBuilder::new().recursive(true).mode(0o755));
        // A symbolic link in the way fails as "file exists", wherever it leads. Following the link
        // tells whether it escapes, which is the better error.
        let explain =
            |error| self.directory.metadata(path).err().filter(is_escape).unwrap_or(error);
        created.map_err(explain).map_err(write_error(path))
    }

    /// Creates the parent folders, and takes away a file that an earlier entry put there.
    fn make_way(&mut self, path: &Path) -> Result<(), Error> {
        if let Some(parent) = path.parent() {
            self.create_folder(parent)?;
        }
        match self.directory.remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(write_error(path)(error)),
            _ => Ok(()),
        }
    }
}

/// Whether a path led outside the directory. cap-std reports that as "permission denied" with no
/// error number from the kernel.
fn is_escape(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none()
}

fn write_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| {
        if is_escape(&cause) {
            Error::Escapes(path.to_owned())
        } else if matches!(
            cause.kind(),
            io::ErrorKind::IsADirectory
                | io::ErrorKind::NotADirectory
                | io::ErrorKind::AlreadyExists
        ) {
            Error::Clash(path.to_owned())
        } else {
            Error::Write(path.to_owned(), cause)
        }
    }
}
