//! Why an artifact cannot be had.

use std::io;
use std::path::PathBuf;

use crate::{Digest, MAX_BYTES, MAX_ENTRIES};

/// Why an artifact cannot be had. No message holds its URL, which may carry a signature.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("{0:?} is not 'sha256:' or 'sha512:' and a digest in hex")]
    BadDigest(String),
    #[error("the download failed: {0}; check the URL, and that the node can reach it")]
    Download(String),
    #[error("it cannot be read: {0}")]
    Read(io::Error),
    #[error("its digest is {found}, and not {expected}; check the URL and the digest")]
    DigestMismatch { expected: Digest, found: Digest },
    #[error("it is neither a tar archive (plain, gzip, zstd, xz or bzip2) nor an executable")]
    UnknownFormat,
    #[error("it is one executable, and needs a file name; set `to`")]
    Unnamed,
    #[error("it is damaged: {0}")]
    Damaged(io::Error),
    #[error("its entry {0:?} leads outside the runtime's directory")]
    Escapes(PathBuf),
    #[error("its entry {0:?} is a device or a pipe, which is never unpacked")]
    SpecialFile(PathBuf),
    #[error("it is past the limit of {} GiB", MAX_BYTES >> 30)]
    TooLarge,
    #[error("it is past the limit of {MAX_ENTRIES} entries")]
    TooManyEntries,
    #[error("cannot write {0:?}: {1}")]
    Write(PathBuf, io::Error),
}
