//! A daemon's binary, and its version.

use std::fmt;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use shimwright_containerd_config::Release;

use crate::Error;
use crate::replica::Replica;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Binary {
    pub(crate) path: Utf8PathBuf,
    pub(crate) version: Version,
}

/// Major, minor and patch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version(pub(crate) [u32; 3]);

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
