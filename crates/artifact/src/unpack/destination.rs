//! Writes files, folders and links inside one directory, within the limits on size.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, OpenOptions};

use super::read_ahead::CHUNK_BYTES;
use super::selection::confined;
use super::write_behind::SmallFile;
use crate::disk::space::{Reserve, Space, SpaceTracker};
use crate::disk::write_back::{WRITE_BACK_EVERY, start_write_back};
use crate::error::Error;
use crate::limits::{MAX_BYTES, MAX_ENTRIES};

/// A smaller file is left for the kernel to write back, which sends many to the disk at once.
const WORTH_WRITING_BACK: u64 = 64 << 10;
/// The bits of a mode that a file keeps: none for setuid, and none that let others write.
const KEPT_MODE: u32 = 0o755;

/// A directory that no write can leave, and the count of what has been put in it.
pub(crate) struct Destination {
    pub(crate) directory: Dir,
    pub(crate) space: SpaceTracker,
    bytes: u64,
    entries: u64,
    /// Whether the files stay, and so have to reach the disk.
    is_kept: bool,
    /// The folder that the last file went to. An archive lists a folder's files together.
    last_folder: Option<OpenFolder>,
    buffer: Vec<u8>,
}

struct OpenFolder {
    path: PathBuf,
    handle: Dir,
}

impl std::fmt::Debug for Destination {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Destination").field("space", &self.space).finish_non_exhaustive()
    }
}

impl Destination {
    /// A destination for files that are deleted once they have been read.
    pub(super) fn temporary(directory: Dir, space: SpaceTracker) -> Self {
        Self {
            directory,
            space,
            bytes: 0,
            entries: 0,
            is_kept: false,
            last_folder: None,
            buffer: vec![0; CHUNK_BYTES],
        }
    }

    pub(super) fn open(path: &Path, reserve: Reserve) -> Result<Self, Error> {
        let directory =
            Dir::open_ambient_dir(path, cap_std::ambient_authority()).map_err(write_error(path))?;
        let handle = File::open(path).map_err(write_error(path))?;
        Ok(Self { is_kept: true, ..Self::temporary(directory, SpaceTracker::new(handle, reserve)) })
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
        let mut written_back = start;
        let mut file = self.create_file(path)?;
        while let count @ 1.. = content.read(&mut self.buffer).map_err(Error::Damaged)? {
            self.count_bytes(count, path)?;
            file.write_all(&self.buffer[..count]).map_err(write_error(path))?;
            if self.is_kept && self.bytes - written_back >= WRITE_BACK_EVERY {
                start_write_back(&file);
                written_back = self.bytes;
            }
        }
        if self.is_kept && self.bytes - written_back >= WORTH_WRITING_BACK {
            start_write_back(&file);
        }
        file.set_permissions(Permissions::from_mode(mode & KEPT_MODE))
            .map_err(write_error(path))?;
        Ok(self.bytes - start)
    }

    /// Creates a file whose content is written later, and counts that content now.
    pub(super) fn begin_file(
        &mut self,
        path: &Path,
        mode: u32,
        content: Vec<u8>,
    ) -> Result<SmallFile, Error> {
        let file = self.create_file(path)?;
        self.count_bytes(content.len(), path)?;
        Ok(SmallFile { file, path: path.to_owned(), content, mode: mode & KEPT_MODE })
    }

    fn count_bytes(&mut self, count: usize, path: &Path) -> Result<(), Error> {
        self.bytes += count as u64;
        if self.bytes > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        self.space.take(Space::of_bytes(count as u64), path)
    }

    /// Creates an empty file, in place of one that an earlier entry put there.
    fn create_file(&mut self, path: &Path) -> Result<File, Error> {
        let mut options = OpenOptions::new();
        options.write(true).create_new(true);
        // A new name in the last folder takes one system call, which follows no link. If that
        // fails, the long way below makes room, or tells what is wrong.
        if let Some(folder) = &self.last_folder
            && path.parent() == Some(folder.path.as_path())
            && let Some(name) = path.file_name()
        {
            self.space.take(Space::ENTRY, path)?;
            if let Ok(file) = folder.handle.open_with(name, &options) {
                return Ok(file.into_std());
            }
        }
        self.make_way(path)?;
        let file = self.directory.open_with(path, &options).map_err(write_error(path))?;
        if let Some(parent) = path.parent()
            && let Ok(handle) = self.directory.open_dir(Path::new(".").join(parent))
        {
            self.last_folder = Some(OpenFolder { path: parent.to_owned(), handle });
        }
        Ok(file.into_std())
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
        // What is taken away may be a link through which the last folder was reached.
        self.last_folder = None;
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
