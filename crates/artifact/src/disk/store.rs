//! Downloads that are kept, whole or in part, under their digests.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::space::{Reserve, Space, SpaceTracker};
use super::spool::{DOWNLOAD, Spool};
use crate::digest::Digest;
use crate::error::Error;

/// One owner's downloads. The stores in the directories beside this one are its neighbours, and a
/// whole file that a neighbour has is hard-linked instead of fetched again.
///
/// A kept file replaces a download only from a URL or an image name that has served it before.
/// Otherwise a wrong new URL with the old digest would pass on this node, and fail on the first
/// node that lacks the file.
///
/// A file gets its digest as its name once it is whole, and is never written after that, so
/// neighbours can work at the same time. The file is still hashed at each use. Only one `Store` may
/// use a directory at a time.
#[derive(Debug)]
pub struct Store {
    directory: PathBuf,
    reserve: Reserve,
    used: BTreeSet<String>,
}

/// The name of the empty file which notes that `source` gave `digest`. The source is hashed because
/// a URL may hold a secret.
fn source_note(source: &str, digest: &Digest) -> String {
    format!("{}.from-{}", digest.with_dash(), Digest::sha256(source.as_bytes()).with_dash())
}

impl Store {
    /// The store in `directory`, which is created at the first download.
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), reserve: Reserve::default(), used: BTreeSet::new() }
    }

    /// The same store, which refuses a download that would leave less than `reserve` free.
    #[must_use]
    pub fn keeping(self, reserve: Reserve) -> Self {
        Self { reserve, ..self }
    }

    /// The names of the files that have been asked for through this `Store`.
    pub fn used(&self) -> &BTreeSet<String> {
        &self.used
    }

    /// Notes that `source`, a URL or the name of an image, is known to give `digest`.
    ///
    /// # Errors
    ///
    /// [`Error::Write`] if the store's directory cannot be created or written to.
    pub fn note_source(&mut self, source: &str, digest: &Digest) -> Result<(), Error> {
        let name = source_note(source, digest);
        self.open_directory()?;
        if self.link_from_neighbour(&name).is_none() {
            File::create(self.directory.join(&name)).map_err(|cause| self.failed(cause))?;
        }
        self.used.insert(name);
        Ok(())
    }

    /// Whether this store or a neighbour has noted that `source` gives `digest`.
    pub(crate) fn has_noted_source(&self, source: &str, digest: &Digest) -> Result<bool, Error> {
        self.open_directory()?;
        Ok(self.link_from_neighbour(&source_note(source, digest)).is_some())
    }

    /// The file with this digest, if this store or a neighbour has all of it. A damaged copy is
    /// deleted.
    pub(crate) async fn whole(&mut self, digest: &Digest) -> Result<Option<File>, Error> {
        self.used.insert(digest.with_dash());
        let path = self.directory.join(digest.with_dash());
        let space = self.open_directory()?;
        if self.link_from_neighbour(&digest.with_dash()).is_none() {
            return Ok(None);
        }
        let file = File::open(&path).map_err(|cause| self.failed(cause))?;
        let spool = Spool::open(file, digest, space).await?;
        if spool.is_whole() {
            return spool.finish().await.map(Some);
        }
        fs::remove_file(path).map_err(|cause| self.failed(cause))?;
        Ok(None)
    }

    /// Opens the partial file, with the bytes that earlier tries have downloaded. Call
    /// [`Self::complete`] once the file is whole.
    pub(crate) async fn partial<'a>(&self, digest: &'a Digest) -> Result<Spool<'a>, Error> {
        let mut space = self.open_directory()?;
        space.take(Space { bytes: 0, inodes: 1 }, DOWNLOAD.as_ref())?;
        let file =
            File::options().read(true).append(true).create(true).open(self.partial_path(digest));
        let file = file.map_err(|cause| self.failed(cause))?;
        let mut spool = Spool::open(file, digest, space).await?;
        spool.is_kept = true;
        Ok(spool)
    }

    pub(crate) fn complete(&mut self, digest: &Digest) -> Result<(), Error> {
        self.used.insert(digest.with_dash());
        fs::rename(self.partial_path(digest), self.directory.join(digest.with_dash()))
            .map_err(|cause| self.failed(cause))
    }

    /// Fails unless the bytes that are still missing of these files fit. Each file is given by its
    /// digest and size.
    pub(crate) fn ensure_space_for<'a>(
        &self,
        files: impl IntoIterator<Item = (&'a Digest, u64)>,
    ) -> Result<(), Error> {
        let space = self.open_directory()?;
        let mut seen = BTreeSet::new();
        let mut missing = 0_u64;
        for (digest, size) in files {
            if seen.insert(digest.with_dash()) {
                let found = self
                    .link_from_neighbour(&digest.with_dash())
                    .or_else(|| fs::metadata(self.partial_path(digest)).ok());
                let present = found.map_or(0, |found| found.len());
                missing = missing.saturating_add(size.saturating_sub(present));
            }
        }
        space.ensure(Space::of_bytes(missing), DOWNLOAD.as_ref()).map(drop)
    }

    /// Hard-links a neighbour's file in if this store lacks it. Returns the file's metadata if the
    /// store then has it.
    fn link_from_neighbour(&self, name: &str) -> Option<fs::Metadata> {
        let path = self.directory.join(name);
        for neighbour in self.directory.join("..").read_dir().ok()?.flatten() {
            if path.exists() || fs::hard_link(neighbour.path().join(name), &path).is_ok() {
                break;
            }
        }
        fs::metadata(path).ok()
    }

    fn partial_path(&self, digest: &Digest) -> PathBuf {
        self.directory.join(digest.with_dash()).with_extension("part")
    }

    /// Creates the directory if need be, and returns a tracker of its free space.
    fn open_directory(&self) -> Result<SpaceTracker, Error> {
        // A download that needed credentials must not be readable by the node's other users.
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.directory);
        let opened = created.and_then(|()| File::open(&self.directory));
        Ok(SpaceTracker::new(opened.map_err(|cause| self.failed(cause))?, self.reserve.clone()))
    }

    fn failed(&self, cause: io::Error) -> Error {
        Error::Write(self.directory.clone(), cause)
    }
}
