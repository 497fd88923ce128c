//! A file that is hashed as it grows.

use std::io;

use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use crate::digest::Hasher;
use crate::room::Room;
use crate::{Digest, Error, MAX_BYTES, Space};

pub(crate) const CHUNK_BYTES: usize = 256 << 10;
/// What messages call a file that has no name of its own.
pub(crate) const DOWNLOAD: &str = "a copy of the download";

pub(crate) struct Spool<'a> {
    file: tokio::fs::File,
    hasher: Hasher,
    room: Room,
    expected: &'a Digest,
    pub(crate) length: u64,
}

pub(crate) fn spool_error(cause: io::Error) -> Error {
    Error::Write(DOWNLOAD.into(), cause)
}

impl<'a> Spool<'a> {
    /// Goes on from whatever `file` holds.
    pub(crate) async fn open(
        file: std::fs::File,
        expected: &'a Digest,
        room: Room,
    ) -> Result<Self, Error> {
        let mut spool =
            Self { file: file.into(), hasher: Hasher::like(expected), room, expected, length: 0 };
        let mut buffer = vec![0; CHUNK_BYTES];
        while let count @ 1.. = spool.file.read(&mut buffer).await.map_err(spool_error)? {
            spool.hasher.update(&buffer[..count]);
            spool.length += count as u64;
        }
        Ok(spool)
    }

    /// Fails unless there is room for this many more bytes.
    pub(crate) fn expect(&self, bytes: u64) -> Result<(), Error> {
        self.room.ensure(Space::of_bytes(bytes), DOWNLOAD.as_ref()).map(drop)
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.length += bytes.len() as u64;
        if self.length > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        self.room.take(Space::of_bytes(bytes.len() as u64), DOWNLOAD.as_ref())?;
        self.hasher.update(bytes);
        self.file.write_all(bytes).await.map_err(spool_error)
    }

    pub(crate) async fn flush(&mut self) -> Result<(), Error> {
        self.file.flush().await.map_err(spool_error)
    }

    pub(crate) async fn clear(&mut self) -> Result<(), Error> {
        (self.hasher, self.length) = (Hasher::like(self.expected), 0);
        self.file.set_len(0).await.and(self.file.rewind().await).map(drop).map_err(spool_error)
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.hasher.clone().finish() == *self.expected
    }

    /// The file, if it has its digest. If not, it is emptied.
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
