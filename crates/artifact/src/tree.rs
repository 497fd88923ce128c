//! The directory that artifacts are unpacked into.

use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, OpenOptions, Permissions, PermissionsExt};
use tar::EntryType;

use crate::format::{self, Content};
use crate::headers::Allowance;
use crate::{Error, MAX_BYTES, MAX_ENTRIES, Verified};

/// A directory that artifacts are unpacked into, one over another.
///
/// Files belong to the caller, whatever an archive says, and only the caller can write to them.
#[derive(Debug)]
pub struct Tree {
    pub(crate) directory: Dir,
    bytes: u64,
    entries: u64,
}

impl Tree {
    /// Opens a directory that exists.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let directory = Dir::open_ambient_dir(path, cap_std::ambient_authority());
        Ok(Self { directory: directory.map_err(write_error(path))?, bytes: 0, entries: 0 })
    }

    /// Unpacks an archive into the folder `to`, or writes an executable to the file `to`.
    ///
    /// With no `to`, an archive goes to the top, and an executable keeps its name. This blocks.
    pub fn unpack(&mut self, artifact: Verified, to: Option<&Path>) -> Result<(), Error> {
        // `bin/` and `.` can only mean a folder.
        let is_folder =
            to.is_none_or(|to| to.file_name().is_none() || to.to_string_lossy().ends_with('/'));
        let to = inside(Path::new(""), to.unwrap_or(Path::new("")))?;
        match format::open(artifact.file)? {
            Content::Executable(mut reader) => {
                let path =
                    if is_folder { to.join(artifact.name.ok_or(Error::Unnamed)?) } else { to };
                self.write_file(&path, 0o755, &mut reader)
            }
            Content::Archive(reader) => {
                let allowance = Allowance::default();
                let mut archive = tar::Archive::new(allowance.meter(reader));
                let mut entries = archive.entries().map_err(Error::Damaged)?;
                while let Some(entry) = allowance.limit(|| entries.next()) {
                    self.unpack_entry(&mut entry.map_err(Error::Damaged)?, &to)?;
                }
                Ok(())
            }
        }
    }

    /// Checks that no link leads outside. Only the finished tree can tell, since links chain.
    pub fn finish(self) -> Result<(), Error> {
        let mut folders = vec![PathBuf::from(".")];
        while let Some(folder) = folders.pop() {
            for entry in self.directory.read_dir(&folder).map_err(write_error(&folder))? {
                let entry = entry.map_err(write_error(&folder))?;
                let path = inside(&folder, entry.file_name().as_ref())?;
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

    fn unpack_entry(
        &mut self,
        entry: &mut tar::Entry<'_, impl Read>,
        to: &Path,
    ) -> Result<(), Error> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(Error::TooManyEntries);
        }
        if self.bytes.saturating_add(entry.size()) > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        let path = inside(to, &entry.path().map_err(Error::Damaged)?)?;
        let target = entry.link_name().map_err(Error::Damaged)?.unwrap_or_default().into_owned();
        match entry.header().entry_type() {
            EntryType::Directory => self.create_folder(&path),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let (mode, end) =
                    (entry.header().mode().map_err(Error::Damaged)?, self.bytes + entry.size());
                self.write_file(&path, mode, entry)?;
                let cut_short = || Error::Damaged(io::ErrorKind::UnexpectedEof.into());
                (self.bytes == end).then_some(()).ok_or_else(cut_short)
            }
            EntryType::Symlink if target.is_absolute() => Err(Error::Escapes(path)),
            EntryType::Symlink => {
                self.make_room(&path)?;
                self.directory.symlink(&target, &path).map_err(write_error(&path))
            }
            EntryType::Link => {
                let target = inside(to, &target)?;
                self.make_room(&path)?;
                self.directory.hard_link(target, &self.directory, &path).map_err(write_error(&path))
            }
            EntryType::Char | EntryType::Block | EntryType::Fifo => Err(Error::SpecialFile(path)),
            // What is left describes the archive, as the header that git writes does.
            _ => Ok(()),
        }
    }

    fn write_file(&mut self, path: &Path, mode: u32, content: &mut impl Read) -> Result<(), Error> {
        self.make_room(path)?;
        let file = self.directory.open_with(path, OpenOptions::new().write(true).create_new(true));
        let mut file = file.map_err(write_error(path))?;
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = content.read(&mut buffer).map_err(Error::Damaged)? {
            self.bytes += count as u64;
            if self.bytes > MAX_BYTES {
                return Err(Error::TooLarge);
            }
            file.write_all(&buffer[..count]).map_err(write_error(path))?;
        }
        file.set_permissions(Permissions::from_mode(mode & 0o755)).map_err(write_error(path))
    }

    fn create_folder(&self, path: &Path) -> Result<(), Error> {
        let created =
            self.directory.create_dir_with(path, DirBuilder::new().recursive(true).mode(0o755));
        // A link in the way is reported as a file that exists, wherever it leads.
        let explain =
            |error| self.directory.metadata(path).err().filter(is_escape).unwrap_or(error);
        created.map_err(explain).map_err(write_error(path))
    }

    /// Creates the parent folders, and takes away a file that an earlier entry put there.
    fn make_room(&self, path: &Path) -> Result<(), Error> {
        path.parent().map_or(Ok(()), |parent| self.create_folder(parent))?;
        match self.directory.remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(write_error(path)(error)),
            _ => Ok(()),
        }
    }
}

/// `path` under `base`, if it is relative and does not climb.
fn inside(base: &Path, path: &Path) -> Result<PathBuf, Error> {
    let mut joined = PathBuf::new();
    for component in base.components().chain(path.components()) {
        match component {
            Component::Normal(name) => joined.push(name),
            Component::CurDir => {}
            _ => return Err(Error::Escapes(path.to_owned())),
        }
    }
    Ok(joined)
}

/// cap-std reports an escape as a refusal that the kernel did not make.
fn is_escape(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none()
}

fn write_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| {
        if is_escape(&cause) {
            Error::Escapes(path.to_owned())
        } else {
            Error::Write(path.to_owned(), cause)
        }
    }
}
