//! Downloads that are kept, whole or in part, under their digests.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::room::Room;
use crate::spool::{DOWNLOAD, Spool};
use crate::{Digest, Error, Reserve, Space};

/// One owner's downloads. A whole file that a neighbour has is shared, and not fetched again.
///
/// A file stands in only for a source that has been seen to give it. Else a new URL with the old
/// digest would pass here, and fail on the first node that lacks the file.
///
/// A file gets its digest as its name once it is whole, and is never written after that, so
/// neighbours can work at the same time. It is still hashed at each use. Only one store of a
/// directory may be in use at a time.
#[derive(Debug)]
pub struct Store {
    directory: PathBuf,
    reserve: Reserve,
    used: BTreeSet<String>,
}

fn name_of(digest: &Digest) -> String {
    digest.to_string().replace(':', "-")
}

/// An empty file of this name says that `source` gave that digest. A source may hold a secret.
fn source_note(source: &str, digest: &Digest) -> String {
    format!("{}.from-{}", name_of(digest), name_of(&Digest::sha256(source.as_bytes())))
}

impl Store {
    /// The store in `directory`, which is made at the first download. Its neighbours are beside it.
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), reserve: Reserve::default(), used: BTreeSet::new() }
    }

    /// The same store, which refuses a download that would leave less than `reserve` free.
    #[must_use]
    pub fn keeping(self, reserve: Reserve) -> Self {
        Self { reserve, ..self }
    }

    /// The names of the files that were asked for since it was opened.
    pub fn used(&self) -> &BTreeSet<String> {
        &self.used
    }

    /// Notes that a URL, or an image as it is named, is known to give that digest.
    pub fn note_source(&mut self, source: &str, digest: &Digest) -> Result<(), Error> {
        let name = source_note(source, digest);
        self.room()?;
        if self.borrow(&name).is_none() {
            File::create(self.directory.join(&name)).map_err(|cause| self.failed(cause))?;
        }
        self.used.insert(name);
        Ok(())
    }

    /// Whether this store or a neighbour has noted that.
    pub(crate) fn knows_source(&self, source: &str, digest: &Digest) -> Result<bool, Error> {
        self.room()?;
        Ok(self.borrow(&source_note(source, digest)).is_some())
    }

    /// The file of that digest, if this store or a neighbour has all of it.
    pub(crate) async fn whole(&mut self, digest: &Digest) -> Result<Option<File>, Error> {
        self.used.insert(name_of(digest));
        let path = self.directory.join(name_of(digest));
        let room = self.room()?;
        if self.borrow(&name_of(digest)).is_none() {
            return Ok(None);
        }
        let file = File::open(&path).map_err(|cause| self.failed(cause))?;
        let spool = Spool::open(file, digest, room).await?;
        if spool.is_whole() {
            return spool.finish().await.map(Some);
        }
        fs::remove_file(path).map_err(|cause| self.failed(cause))?;
        Ok(None)
    }

    /// As much of the file as an earlier try has got. Call [`Self::complete`] once it is whole.
    pub(crate) async fn partial<'a>(&self, digest: &'a Digest) -> Result<Spool<'a>, Error> {
        let mut room = self.room()?;
        room.take(Space { bytes: 0, inodes: 1 }, DOWNLOAD.as_ref())?;
        let file = File::options().read(true).append(true).create(true).open(self.part(digest));
        Spool::open(file.map_err(|cause| self.failed(cause))?, digest, room).await
    }

    pub(crate) fn complete(&mut self, digest: &Digest) -> Result<(), Error> {
        self.used.insert(name_of(digest));
        fs::rename(self.part(digest), self.directory.join(name_of(digest)))
            .map_err(|cause| self.failed(cause))
    }

    /// Fails unless there is room for all that is missing of these files, each with its size.
    pub(crate) fn ensure_room_for<'a>(
        &self,
        files: impl IntoIterator<Item = (&'a Digest, u64)>,
    ) -> Result<(), Error> {
        let room = self.room()?;
        let mut seen = BTreeSet::new();
        let mut missing = 0_u64;
        for (digest, size) in files {
            if seen.insert(name_of(digest)) {
                let found =
                    self.borrow(&name_of(digest)).or_else(|| fs::metadata(self.part(digest)).ok());
                let present = found.map_or(0, |found| found.len());
                missing = missing.saturating_add(size.saturating_sub(present));
            }
        }
        room.ensure(Space::of_bytes(missing), DOWNLOAD.as_ref()).map(drop)
    }

    /// Links a neighbour's file in if this store lacks it, and describes what it then has.
    fn borrow(&self, name: &str) -> Option<fs::Metadata> {
        let path = self.directory.join(name);
        for neighbour in self.directory.join("..").read_dir().ok()?.flatten() {
            if path.exists() || fs::hard_link(neighbour.path().join(name), &path).is_ok() {
                break;
            }
        }
        fs::metadata(path).ok()
    }

    fn part(&self, digest: &Digest) -> PathBuf {
        self.directory.join(name_of(digest)).with_extension("part")
    }

    /// Creates the directory if need be.
    fn room(&self) -> Result<Room, Error> {
        // What is behind a login is not for the node's other users.
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.directory);
        let opened = created.and_then(|()| File::open(&self.directory));
        Ok(Room::new(opened.map_err(|cause| self.failed(cause))?, self.reserve.clone()))
    }

    fn failed(&self, cause: io::Error) -> Error {
        Error::Write(self.directory.clone(), cause)
    }
}
