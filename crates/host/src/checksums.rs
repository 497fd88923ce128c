//! The content and the mode of all that a revision's directory holds.
//!
//! They have a file of their own beside the [`Inventory`], which revisions that Shimwright 0.1
//! staged lack at first.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::inventory::Inventory;
use crate::root::{Root, failed};
use crate::{Error, Host, record};

pub(crate) const FILE: &str = ".shimwright-checksums.json";
/// A failing disk changes a file and not its times, so each is read again after this long.
const TRUSTED_FOR: Duration = Duration::from_secs(24 * 3600);
/// A file's times move in steps, so one that changed this lately can change again and keep them.
const CLOCK_STEP: Duration = Duration::from_millis(50);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checksums {
    pub(crate) entries: BTreeMap<Utf8PathBuf, Content>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Content {
    Folder { mode: u32 },
    Link { target: String },
    File { mode: u32, sha256: String },
}

impl Checksums {
    /// `None` if they are missing, or cannot be read.
    pub(crate) fn load(root: &Root, directory: &Utf8Path) -> Option<Self> {
        record::load(root, &directory.join(FILE)).ok()?
    }

    pub(crate) fn save(&self, root: &Root, directory: &Utf8Path) -> Result<(), Error> {
        let path = directory.join(FILE);
        root.write(&path, &record::text(&path, self)?)
    }
}

impl Host {
    /// The checksums of what `directory` has now of an inventory. What cannot be read is left out.
    pub(crate) async fn checksums_of(
        &self,
        directory: &Utf8Path,
        inventory: &Inventory,
    ) -> Result<Checksums, Error> {
        let top = self.root.local(directory).map_err(failed("read", directory))?;
        let (paths, hashes) = (Vec::from_iter(inventory.paths().cloned()), self.hashes.clone());
        let read = move || {
            hashes.lock().retain(|_, known| known.read_at.elapsed() < TRUSTED_FOR);
            let content = |path: Utf8PathBuf| Some((hashes.content(&top.join(&path))?, path));
            paths.into_iter().filter_map(content).map(|(content, path)| (path, content)).collect()
        };
        let entries = tokio::task::spawn_blocking(read).await;
        Ok(Checksums { entries: entries.map_err(|cause| failed("read", directory)(cause.into()))? })
    }

    /// Takes what `directory` holds now for what it should hold.
    pub(crate) async fn take_checksums(&self, directory: &Utf8Path) -> Result<(), Error> {
        let Some(inventory) = Inventory::load(&self.root, directory) else { return Ok(()) };
        self.checksums_of(directory, &inventory).await?.save(&self.root, directory)
    }

    /// The first path in `directory` that is not as it was staged.
    pub(crate) async fn damage(
        &self,
        directory: &Utf8Path,
        inventory: &Inventory,
    ) -> Result<Option<Utf8PathBuf>, Error> {
        if let Some(path) = inventory.first_mismatch(&self.root, directory) {
            return Ok(Some(path));
        }
        let Some(staged) = Checksums::load(&self.root, directory) else { return Ok(None) };
        let found = self.checksums_of(directory, inventory).await?;
        let mut entries = staged.entries.iter();
        let changed = entries.find(|(path, content)| found.entries.get(*path) != Some(content));
        Ok(changed.map(|(path, _)| directory.join(path)))
    }
}

/// The hashes of the files that this process has read, so that a look at an idle node reads none.
#[derive(Debug, Clone, Default)]
pub(crate) struct KnownHashes(Arc<Mutex<HashMap<Stamp, Known>>>);

/// One state of one file. Every write moves the inode's own time, and no program can set that back.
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
    /// Has every file read again at the next look.
    pub(crate) fn forget(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Stamp, Known>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn content(&self, path: &Path) -> Option<Content> {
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
        let (mut file, mut hasher, mut buffer) =
            (File::open(path)?, Sha256::new(), vec![0; 64 << 10]);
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
        let (path, hashes) = (scratch.path().join("file"), KnownHashes::default());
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
