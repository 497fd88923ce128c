//! The directory that artifacts are unpacked into.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, OpenOptions, Permissions, PermissionsExt};

use crate::extract::Extraction;
use crate::fetch::{Blob, Content};
use crate::room::Room;
use crate::selection::{Route, is_match, plain};
use crate::{Error, MAX_BYTES, MAX_ENTRIES, Reserve, Selection, Space, Verified};

/// A directory that artifacts are unpacked into, one over another.
///
/// Files belong to the caller, whatever an archive says, and only the caller can write to them.
#[derive(Debug)]
pub struct Tree {
    pub(crate) directory: Dir,
    pub(crate) room: Room,
    bytes: u64,
    entries: u64,
}

impl Tree {
    /// Opens a directory that exists.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_keeping(path, Reserve::default())
    }

    /// Opens a directory that exists, and will write nothing that leaves less than `reserve` free.
    pub fn open_keeping(path: &Path, reserve: Reserve) -> Result<Self, Error> {
        let directory =
            Dir::open_ambient_dir(path, cap_std::ambient_authority()).map_err(write_error(path))?;
        let room = Room::new(std::fs::File::open(path).map_err(write_error(path))?, reserve);
        Ok(Self { directory, room, bytes: 0, entries: 0 })
    }

    /// Unpacks part of an artifact over what is there. This blocks.
    pub fn unpack(&mut self, artifact: Verified, selection: &Selection) -> Result<(), Error> {
        let route = selection.route()?;
        let is_empty = if selection.unpack.is_empty() {
            Extraction::run(self, &artifact.0, &route)?.is_empty()
        } else {
            self.unpack_nested(&artifact.0, selection, &route)? == 0
        };
        if is_empty {
            return Err(Error::NoMatch {
                field: "from",
                path: Path::new(".").join(&selection.from).components().collect(),
            });
        }
        Ok(())
    }

    /// Says how many entries were taken.
    fn unpack_nested(
        &mut self,
        source: &Content,
        selection: &Selection,
        route: &Route,
    ) -> Result<usize, Error> {
        let scratch =
            cap_tempfile::TempDir::new_in(&self.directory).map_err(crate::spool::spool_error)?;
        let directory = scratch.try_clone().map_err(crate::spool::spool_error)?;
        let room = self.room.try_clone().map_err(crate::spool::spool_error)?;
        let mut archives = Self { directory, room, bytes: 0, entries: 0 };
        let patterns = selection.patterns()?;
        let mut found = Extraction::run(&mut archives, source, &Route::Matching(patterns.clone()))?;
        if let Some(idle) = patterns.iter().find(|it| !found.iter().any(|path| is_match(it, path)))
        {
            return Err(Error::NoMatch { field: "unpack", path: idle.as_str().into() });
        }
        let mut taken = 0;
        for pattern in &patterns {
            for path in found.extract_if(.., |path| is_match(pattern, path)) {
                let mut unpack = || {
                    let file = archives.directory.open(&path).map_err(Error::Read)?.into_std();
                    let name = path.file_name().map(PathBuf::from);
                    Extraction::run(self, &Content::File(Blob { file, name }), route)
                };
                taken += unpack()
                    .map_err(|cause| match cause {
                        full @ Error::Write(..) => full,
                        cause => Error::Nested(path.clone(), cause.into()),
                    })?
                    .len();
            }
        }
        Ok(taken)
    }

    /// Writes a file over what is there, with as much of `mode` as lets no one else write. This blocks.
    pub fn write(&mut self, path: &Path, mut content: impl Read, mode: u32) -> Result<(), Error> {
        self.write_file(&plain(path)?, mode, &mut content).map(drop)
    }

    /// Opens one of its files, by way of any link that stays inside.
    pub fn open_file(&self, path: &Path) -> io::Result<std::fs::File> {
        self.directory.open(path).map(cap_std::fs::File::into_std)
    }

    /// Checks that no link leads outside. Only the finished tree can tell, since links chain.
    pub fn finish(self) -> Result<(), Error> {
        let mut folders = vec![PathBuf::from(".")];
        while let Some(folder) = folders.pop() {
            for entry in self.directory.read_dir(&folder).map_err(write_error(&folder))? {
                let entry = entry.map_err(write_error(&folder))?;
                let path = plain(&folder.join(entry.file_name()))?;
                let kind = entry.file_type().map_err(write_error(&path))?;
                if kind.is_dir() {
                    folders.push(path);
                } else if kind.is_symlink()
                    && self.directory.metadata(&path).is_err_and(|it| is_escape(&it))
                {
                    return Err(Error::Escapes(path));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn count_entry(&mut self, size: u64) -> Result<(), Error> {
        self.entries += 1;
        match () {
            () if self.entries > MAX_ENTRIES => Err(Error::TooManyEntries),
            () if self.bytes.saturating_add(size) > MAX_BYTES => Err(Error::TooLarge),
            () => Ok(()),
        }
    }

    pub(crate) fn link(&mut self, path: &Path, target: &Path) -> Result<(), Error> {
        self.make_way(path)?;
        self.directory.symlink(target, path).map_err(write_error(path))
    }

    pub(crate) fn hard_link(&mut self, path: &Path, file: &Path) -> Result<(), Error> {
        if path == file {
            return Ok(());
        }
        self.make_way(path)?;
        self.directory.hard_link(file, &self.directory, path).map_err(write_error(path))
    }

    /// Says how long the file is.
    pub(crate) fn write_file(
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
            self.room.take(Space::of_bytes(count as u64), path)?;
            file.write_all(&buffer[..count]).map_err(write_error(path))?;
        }
        file.set_permissions(Permissions::from_mode(mode & 0o755)).map_err(write_error(path))?;
        Ok(self.bytes - start)
    }

    pub(crate) fn create_folder(&mut self, path: &Path) -> Result<(), Error> {
        // This is also called once for each file and link, as its parent is made.
        self.room.take(Space::ENTRY, path)?;
        let created =
            self.directory.create_dir_with(path, DirBuilder::new().recursive(true).mode(0o755));
        // A link in the way is reported as a file that exists, wherever it leads.
        let explain =
            |error| self.directory.metadata(path).err().filter(is_escape).unwrap_or(error);
        created.map_err(explain).map_err(write_error(path))
    }

    /// Creates the parent folders, and takes away a file that an earlier entry put there.
    fn make_way(&mut self, path: &Path) -> Result<(), Error> {
        path.parent().map_or(Ok(()), |parent| self.create_folder(parent))?;
        match self.directory.remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(write_error(path)(error)),
            _ => Ok(()),
        }
    }
}

/// cap-std reports an escape as a refusal that the kernel did not make.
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
