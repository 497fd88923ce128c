//! Takes an artifact from a file on this machine.

use std::io;
use std::path::Path;

use tokio::io::AsyncReadExt;

use crate::digest::Digest;
use crate::disk::spool::{CHUNK_BYTES, Spool, spool_error};
use crate::disk::verified::Verified;
use crate::error::Error;
use crate::limits::MAX_BYTES;
use crate::unpack::tree::Tree;

impl Verified {
    /// Copies a local file onto the file system of `tree`, and checks its digest. The copy has no
    /// name, so it cannot change after the check or be left behind.
    ///
    /// # Errors
    ///
    /// Fails if `path` is not a readable regular file, has another digest, or does not fit.
    ///
    /// # Cancellation
    ///
    /// Dropping the future leaves nothing behind.
    pub async fn copy(path: &Path, digest: &Digest, tree: &Tree) -> Result<Self, Error> {
        // Only a regular file is read, since reading a pipe or a device might never end.
        let metadata = tokio::fs::metadata(path).await.map_err(Error::Read)?;
        if !metadata.is_file() {
            return Err(Error::Read(io::Error::other("it is not a regular file")));
        }
        if metadata.len() > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        let mut source = tokio::fs::File::open(path).await.map_err(Error::Read)?;
        let destination = &tree.destination;
        let copy =
            cap_tempfile::TempFile::new_anonymous(&destination.directory).map_err(spool_error)?;
        let space = destination.space.try_clone().map_err(spool_error)?;
        let mut spool = Spool::open(copy.into_std(), digest, space).await?;
        spool.ensure_space_for(metadata.len())?;
        let mut buffer = vec![0; CHUNK_BYTES];
        while let count @ 1.. = source.read(&mut buffer).await.map_err(Error::Read)? {
            spool.write(&buffer[..count]).await?;
        }
        Ok(Self::of_file(spool.finish().await?, path))
    }
}
