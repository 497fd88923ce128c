//! Hashes files, and remembers each hash for as long as the file is the same.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// How long a hash is remembered. A failing disk changes a file and not its times, so each file is
/// read again after this long.
const TRUSTED_FOR: Duration = Duration::from_secs(24 * 3600);

/// The kernel's file times move in steps. A file that changed less than this long ago can change
/// again with the same time, so its hash is not remembered.
const CLOCK_STEP: Duration = Duration::from_millis(50);

/// What is at a path, in the form that the checksums file stores.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Content {
    Folder { mode: u32 },
    Link { target: String },
    File { mode: u32, sha256: String },
}

/// The hashes of the files that this process has read, so that inspecting an idle node reads no
/// file.
#[derive(Debug, Clone, Default)]
pub(crate) struct KnownHashes(Arc<Mutex<HashMap<Stamp, Known>>>);

/// One state of one file. Every write moves the inode's change time, which no program can set back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Stamp {
    device: u64,
    inode: u64,
    changed: SystemTime,
}

#[derive(Debug)]
struct Known {
    sha256: [u8; 32],
    read_at: Instant,
}

impl Stamp {
    fn of(found: &Metadata) -> Self {
        let nanoseconds = found.ctime_nsec().try_into().unwrap_or_default();
        let changed = UNIX_EPOCH + Duration::new(found.ctime().unsigned_abs(), nanoseconds);
        Self { device: found.dev(), inode: found.ino(), changed }
    }
}

impl KnownHashes {
    /// Forgets all hashes, so that every file is read again.
    pub(crate) fn forget(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Stamp, Known>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Forgets the hashes that are too old to be trusted.
    pub(crate) fn expire(&self) {
        self.lock().retain(|_, known| known.read_at.elapsed() < TRUSTED_FOR);
    }

    /// What is at `path`. `None` if it cannot be read, or is neither a folder, a link nor a regular
    /// file.
    pub(crate) fn content(&self, path: &Path) -> Option<Content> {
        let found = path.symlink_metadata().ok()?;
        let mode = found.mode() & 0o7777;
        match found.file_type() {
            kind if kind.is_dir() => Some(Content::Folder { mode }),
            kind if kind.is_symlink() => {
                Some(Content::Link { target: fs::read_link(path).ok()?.to_string_lossy().into() })
            }
            kind if kind.is_file() => {
                Some(Content::File { mode, sha256: hex::encode(self.hash(path, &found).ok()?) })
            }
            _ => None,
        }
    }

    fn hash(&self, path: &Path, found: &Metadata) -> io::Result<[u8; 32]> {
        let stamp = Stamp::of(found);
        if let Some(known) = self.lock().get(&stamp) {
            return Ok(known.sha256);
        }
        // A time in the future is from before the clock was set back.
        let is_fresh = stamp.changed.elapsed().is_ok_and(|age| age < CLOCK_STEP);
        let mut file = File::open(path)?;
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
        }
        let sha256 = hasher.finalize().into();
        if !is_fresh {
            self.lock().insert(stamp, Known { sha256, read_at: Instant::now() });
        }
        Ok(sha256)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_again_only_once_it_has_changed() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("file");
        let hashes = KnownHashes::default();
        fs::write(&path, "one").unwrap();
        let stamp = path.metadata().unwrap();
        while hashes.lock().is_empty() {
            hashes.hash(&path, &stamp).unwrap();
        }
        let first = hashes.content(&path);
        assert!(hashes.hash("/no/such/file".as_ref(), &stamp).is_ok());

        fs::write(&path, "two").unwrap();
        File::open(&path).unwrap().set_modified(stamp.modified().unwrap()).unwrap();
        assert_ne!(hashes.content(&path), first);
        hashes.forget();
        assert!(hashes.hash("/no/such/file".as_ref(), &stamp).is_err());
    }
}
