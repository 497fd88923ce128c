//! A file that is hashed as it grows.

use std::io;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use super::space::{Space, SpaceTracker};
use super::write_back::{WRITE_BACK_EVERY, start_write_back};
use crate::digest::{Digest, Hasher};
use crate::error::Error;
use crate::limits::MAX_BYTES;

pub(crate) const CHUNK_BYTES: usize = 256 << 10;
/// What messages call a file that has no name of its own.
pub(crate) const DOWNLOAD: &str = "a copy of the download";

/// A file that is being filled, and the hash of what it holds so far.
pub(crate) struct Spool<'a> {
    file: tokio::fs::File,
    hasher: Hasher,
    space: SpaceTracker,
    expected: &'a Digest,
    pub(crate) length: u64,
    /// Whether the file outlives its use, and so has to reach the disk in any case.
    pub(crate) is_kept: bool,
}

pub(crate) fn spool_error(cause: io::Error) -> Error {
    Error::Write(DOWNLOAD.into(), cause)
}

/// A new file in `folder`. It has no name, so it is gone however the process ends.
pub(crate) fn unnamed_file(folder: &Path) -> io::Result<std::fs::File> {
    let directory = cap_std::fs::Dir::open_ambient_dir(folder, cap_std::ambient_authority())?;
    Ok(cap_tempfile::TempFile::new_anonymous(&directory)?.into_std())
}

impl<'a> Spool<'a> {
    /// Hashes what `file` already holds, so that writing resumes at its end.
    pub(crate) async fn open(
        file: std::fs::File,
        expected: &'a Digest,
        space: SpaceTracker,
    ) -> Result<Self, Error> {
        let mut spool = Self {
            file: file.into(),
            hasher: Hasher::for_digest(expected),
            space,
            expected,
            length: 0,
            is_kept: false,
        };
        let mut buffer = vec![0; CHUNK_BYTES];
        while let count @ 1.. = spool.file.read(&mut buffer).await.map_err(spool_error)? {
            spool.hasher.update(&buffer[..count]);
            spool.length += count as u64;
        }
        Ok(spool)
    }

    /// Fails unless this many more bytes fit on the disk.
    pub(crate) fn ensure_space_for(&self, bytes: u64) -> Result<(), Error> {
        self.space.ensure(Space::of_bytes(bytes), DOWNLOAD.as_ref()).map(drop)
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let before = self.length;
        self.length += bytes.len() as u64;
        if self.length > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        self.space.take(Space::of_bytes(bytes.len() as u64), DOWNLOAD.as_ref())?;
        self.hasher.update(bytes);
        self.file.write_all(bytes).await.map_err(spool_error)?;
        if self.is_kept && before / WRITE_BACK_EVERY != self.length / WRITE_BACK_EVERY {
            self.flush().await?;
            let file = self.file.try_clone().await.map_err(spool_error)?.into_std().await;
            let started = tokio::task::spawn_blocking(move || start_write_back(&file)).await;
            started.map_err(|cause| spool_error(cause.into()))?;
        }
        Ok(())
    }

    pub(crate) async fn flush(&mut self) -> Result<(), Error> {
        self.file.flush().await.map_err(spool_error)
    }

    pub(crate) async fn clear(&mut self) -> Result<(), Error> {
        self.hasher = Hasher::for_digest(self.expected);
        self.length = 0;
        self.file.set_len(0).await.and(self.file.rewind().await).map(drop).map_err(spool_error)
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.hasher.clone().finish() == *self.expected
    }

    /// Returns the file, rewound, if it has the expected digest. Otherwise the file is emptied, so
    /// that no later download resumes from wrong bytes.
    pub(crate) async fn finish(mut self) -> Result<std::fs::File, Error> {
        let found = self.hasher.clone().finish();
        if found != *self.expected {
            self.clear().await?;
            return Err(Error::DigestMismatch { expected: self.expected.clone(), found });
        }
        self.flush().await?;
        self.file.rewind().await.map_err(spool_error)?;
        Ok(self.file.into_std().await)
    }
}
