//! Asks a daemon's binary for its version, and remembers the answer.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, PoisonError};

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_node_plan::record::Version;

use crate::interface::error::Error;
use crate::sys::isolated_daemon::IsolatedDaemon;
use crate::sys::process::Process;
use crate::sys::root::Root;

/// A binary's version, or how its `--version` failed. The failure is text, because a revision's
/// inventory stores it.
pub(crate) type VersionAnswer = Result<Version, String>;

/// What each binary has said to `--version`, since asking takes namespaces, mounts and a process.
#[derive(Debug, Clone, Default)]
pub(crate) struct KnownVersions(Arc<Mutex<BTreeMap<Utf8PathBuf, Known>>>);

#[derive(Debug, Clone, Copy)]
struct Known {
    stamp: Option<Stamp>,
    version: Version,
}

/// One state of a binary. It differs once the file has been replaced.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Stamp {
    inode: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl KnownVersions {
    /// The version of the binary at `path`. `live` is the process that runs it, if one does.
    pub(crate) async fn of(
        &self,
        root: &Root,
        path: &Utf8Path,
        live: Option<Process>,
    ) -> Result<VersionAnswer, Error> {
        let all = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let stamp = root.metadata(path).map(|file| Stamp {
            inode: file.ino(),
            changed_seconds: file.ctime(),
            changed_nanoseconds: file.ctime_nsec(),
        });
        let remembered = all().get(path).copied();
        if let Some(known) = remembered
            && known.stamp == stamp
        {
            return Ok(Ok(known.version));
        }
        let answer = ask_version(&IsolatedDaemon::new(root, path, live)).await?;
        if let Ok(version) = answer {
            all().insert(path.to_owned(), Known { stamp, version });
        }
        Ok(answer)
    }
}

/// Runs `--version` in isolation. The outer error says that the binary could not be isolated or was
/// too slow, which tells nothing about the binary.
pub(crate) async fn ask_version(daemon: &IsolatedDaemon) -> Result<VersionAnswer, Error> {
    Ok(match daemon.output(&["--version"]).await? {
        Ok(text) => Version::find(&text).ok_or("names no version".to_owned()),
        Err(cause) => Err(format!("failed: {cause}")),
    })
}
