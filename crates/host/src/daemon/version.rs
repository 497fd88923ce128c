//! A daemon's binary, and its version.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, PoisonError};

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_containerd_config::Release;

use crate::Error;
use crate::process::Process;
use crate::replica::Replica;
use crate::root::Root;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Binary {
    pub(crate) path: Utf8PathBuf,
    pub(crate) version: Version,
}

/// Major, minor and patch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version(pub(crate) [u32; 3]);

/// What each binary has said to `--version`, since asking takes namespaces, mounts and a process.
#[derive(Debug, Clone, Default)]
pub(crate) struct KnownVersions(Arc<Mutex<BTreeMap<Utf8PathBuf, (Stamp, Version)>>>);

/// A file's inode and the time of its last change. It differs once the file has been replaced.
type Stamp = Option<(u64, i64, i64)>;

impl KnownVersions {
    /// As [`Version::of`], for the binary at `path`. `live` is its running self.
    pub(crate) async fn of(
        &self,
        root: &Root,
        path: &Utf8Path,
        live: Option<Process>,
    ) -> Result<Result<Version, String>, Error> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let stamp = root.metadata(path).map(|file| (file.ino(), file.ctime(), file.ctime_nsec()));
        let remembered = known().get(path).copied();
        if let Some((_, version)) = remembered.filter(|(then, _)| *then == stamp) {
            return Ok(Ok(version));
        }
        let answer = Version::of(&Replica::new(root, path, live)).await?;
        Ok(answer.inspect(|version| _ = known().insert(path.to_owned(), (stamp, *version))))
    }
}

impl Version {
    /// What the replica's program says, or how `--version` failed.
    pub(crate) async fn of(replica: &Replica) -> Result<Result<Self, String>, Error> {
        Ok(match replica.output(&["--version"]).await? {
            Ok(text) => Self::find(&text).ok_or("names no version".to_owned()),
            Err(cause) => Err(format!("failed: {cause}")),
        })
    }

    /// Vendors put anything after the numbers.
    pub(crate) fn find(text: &str) -> Option<Self> {
        text.split_whitespace().find_map(|word| {
            let parts = word.trim_start_matches('v').split('.');
            let mut numbers =
                parts.map(|it| it.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok());
            Some(Self([numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)]))
        })
    }

    pub(crate) fn major(self) -> u32 {
        self.0[0]
    }

    pub(crate) fn release(self) -> Release {
        Release::new(self.0[0], self.0[1])
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.0[0], self.0[1], self.0[2])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_found_in_each_vendors_version_line() {
        for (line, expected) in [
            (
                "containerd github.com/containerd/containerd 1.6.20~ds1 1.6.20~ds1-1",
                Some([1, 6, 20]),
            ),
            ("containerd github.com/k3s-io/containerd/v2 v2.0.4-k3s2 ", Some([2, 0, 4])),
            ("crio version 1.31", Some([1, 31, 0])),
            ("containerd", None),
        ] {
            assert_eq!(Version::find(line), expected.map(Version), "{line}");
        }
    }
}
