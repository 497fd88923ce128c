//! Hashes files, and remembers that they have those hashes for as long as they are the same.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{fs, io, thread};

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// How long a hash is remembered. A failing disk changes a file and not its times, so each file is
/// read again after this long.
const TRUSTED_FOR: Duration = Duration::from_secs(24 * 3600);

/// The kernel's file times move in steps. A file that changed less than this long ago can change
/// again with the same time, so its hash is not remembered.
const CLOCK_STEP: Duration = Duration::from_millis(50);

/// Neighbouring files are remembered together, so that many files take little memory. When one of a
/// group changes, all of it is read again, so a group has at most this many files and bytes. A larger
/// file is a group of its own.
const GROUP_FILES: usize = 64;
const GROUP_BYTES: u64 = 4 << 20;

/// What is at a path, in the form that the checksums file stores.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) enum Content {
    Folder { mode: u32 },
    Link { target: String },
    File { mode: u32, sha256: String },
}

/// The groups of files that this process has read, and when, so that inspecting an idle node reads
/// no file.
#[derive(Debug, Clone, Default)]
pub(crate) struct KnownHashes(Arc<Mutex<HashMap<Fingerprint, Instant>>>);

/// Stands for the state of each file of a group, and the hash that the file has in that state.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Fingerprint([u8; 32]);

/// A regular file that is to be hashed.
struct FoundFile {
    /// Its place among the paths that were asked for.
    index: usize,
    path: PathBuf,
    metadata: Metadata,
    /// The hash that it is expected to have, until it is read. `None` if there is none to expect,
    /// and then if it cannot be read.
    sha256: Option<String>,
}

impl FoundFile {
    /// The inode's change time. Every write moves it, and no program can set it back.
    fn changed(&self) -> Duration {
        let nanoseconds = self.metadata.ctime_nsec().try_into().unwrap_or_default();
        Duration::new(self.metadata.ctime().unsigned_abs(), nanoseconds)
    }

    fn is_fresh(&self) -> bool {
        // A time in the future is from before the clock was set back.
        (UNIX_EPOCH + self.changed()).elapsed().is_ok_and(|age| age < CLOCK_STEP)
    }
}

impl Fingerprint {
    /// `None` if a file has no hash.
    fn of(group: &[FoundFile]) -> Option<Self> {
        let mut hasher = Sha256::new();
        for file in group {
            hasher.update(file.metadata.dev().to_le_bytes());
            hasher.update(file.metadata.ino().to_le_bytes());
            hasher.update(file.changed().as_nanos().to_le_bytes());
            hasher.update(file.sha256.as_deref()?);
        }
        Some(Self(hasher.finalize().into()))
    }
}

impl KnownHashes {
    /// Forgets all hashes, so that every file is read again.
    pub(crate) fn forget(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Fingerprint, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Forgets the hashes that are too old to be trusted.
    pub(crate) fn expire(&self) {
        let mut hashes = self.lock();
        hashes.retain(|_, read_at| read_at.elapsed() < TRUSTED_FOR);
        hashes.shrink_to_fit();
    }

    /// Reads what is at each of `paths` under `top`. `None` for one that cannot be read, or is neither
    /// a folder, a link nor a regular file.
    pub(crate) fn read(&self, top: &Path, paths: &[Utf8PathBuf]) -> Vec<Option<Content>> {
        self.contents(top, paths, &[])
    }

    /// The first of `paths` under `top` that does not have its `expected` content. Files that are
    /// known to have it are not read.
    pub(crate) fn first_changed(
        &self,
        top: &Path,
        paths: &[Utf8PathBuf],
        expected: &[Content],
    ) -> Option<Utf8PathBuf> {
        let contents = self.contents(top, paths, expected);
        let mut pairs = contents.iter().zip(expected);
        let index = pairs.position(|(found, expected)| found.as_ref() != Some(expected))?;
        paths.get(index).cloned()
    }

    fn contents(
        &self,
        top: &Path,
        paths: &[Utf8PathBuf],
        expected: &[Content],
    ) -> Vec<Option<Content>> {
        let mode_of = |metadata: &Metadata| metadata.mode() & 0o7777;
        let mut contents: Vec<Option<Content>> = paths.iter().map(|_| None).collect();
        let mut files = Vec::new();
        for (index, path) in paths.iter().map(|path| top.join(path)).enumerate() {
            let Ok(metadata) = path.symlink_metadata() else { continue };
            if metadata.is_dir() {
                contents[index] = Some(Content::Folder { mode: mode_of(&metadata) });
            } else if metadata.is_symlink() {
                let target = fs::read_link(&path).ok();
                contents[index] =
                    target.map(|target| Content::Link { target: target.to_string_lossy().into() });
            } else if metadata.is_file() {
                let sha256 = match expected.get(index) {
                    Some(Content::File { sha256, .. }) => Some(sha256.clone()),
                    _ => None,
                };
                files.push(FoundFile { index, path, metadata, sha256 });
            }
        }
        self.hash(&mut files);
        for file in files {
            let mode = mode_of(&file.metadata);
            contents[file.index] = file.sha256.map(|sha256| Content::File { mode, sha256 });
        }
        contents
    }

    /// Gives each file its true hash. The groups that have to be read are shared with a second thread.
    fn hash(&self, files: &mut [FoundFile]) {
        let mut unknown = groups(files);
        unknown.retain(|group| {
            Fingerprint::of(group).is_none_or(|fingerprint| !self.lock().contains_key(&fingerprint))
        });
        let is_shared = unknown.len() > 1;
        let queue = Mutex::new(unknown.into_iter());
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || {
            while let Some(group) = next() {
                self.read_group(group);
            }
        };
        thread::scope(|scope| {
            if is_shared {
                // If no thread can be started, this one reads every group.
                drop(thread::Builder::new().spawn_scoped(scope, work));
            }
            work();
        });
    }

    fn read_group(&self, group: &mut [FoundFile]) {
        let is_fresh = group.iter().any(FoundFile::is_fresh);
        let mut buffer = vec![0; 64 << 10];
        for file in group.iter_mut() {
            file.sha256 = sha256_of(&file.path, &mut buffer).ok();
        }
        if !is_fresh && let Some(fingerprint) = Fingerprint::of(group) {
            self.lock().insert(fingerprint, Instant::now());
        }
    }
}

fn groups(mut files: &mut [FoundFile]) -> Vec<&mut [FoundFile]> {
    let mut groups = Vec::new();
    while !files.is_empty() {
        let mut bytes = 0_u64;
        let fitting = files.iter().take(GROUP_FILES).take_while(|file| {
            bytes = bytes.saturating_add(file.metadata.len());
            bytes <= GROUP_BYTES
        });
        let count = fitting.count().max(1);
        let (group, rest) = std::mem::take(&mut files).split_at_mut(count);
        groups.push(group);
        files = rest;
    }
    groups
}

fn sha256_of(path: &Path, buffer: &mut [u8]) -> io::Result<String> {
    // A new access time would be a write to the disk for each file. Only a file's owner may ask for none.
    let opened = File::options().read(true).custom_flags(nix::libc::O_NOATIME).open(path);
    let mut file = opened.or_else(|_| File::open(path))?;
    let mut hasher = Sha256::new();
    while let count @ 1.. = file.read(buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(hex::encode(hasher.finalize()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_again_only_once_it_has_changed() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("file");
        let paths = [Utf8PathBuf::from("file")];
        let hashes = KnownHashes::default();
        fs::write(&path, "one").unwrap();
        let metadata = path.metadata().unwrap();
        while hashes.lock().is_empty() {
            hashes.read(scratch.path(), &paths);
        }
        // Reading this path would fail, so only a remembered hash survives.
        let is_remembered = |text: &str| {
            let sha256 = Some(hex::encode(Sha256::digest(text)));
            let path = scratch.path().join("missing");
            let mut files = [FoundFile { index: 0, path, metadata: metadata.clone(), sha256 }];
            hashes.hash(&mut files);
            files[0].sha256.is_some()
        };
        assert!(is_remembered("one"));
        assert!(!is_remembered("two"));

        let first: Vec<_> = hashes.read(scratch.path(), &paths).into_iter().flatten().collect();
        assert_eq!(hashes.first_changed(scratch.path(), &paths, &first), None);
        fs::write(&path, "two").unwrap();
        File::open(&path).unwrap().set_modified(metadata.modified().unwrap()).unwrap();
        assert_eq!(hashes.first_changed(scratch.path(), &paths, &first), Some("file".into()));
        hashes.forget();
        assert!(!is_remembered("one"));
    }
}
