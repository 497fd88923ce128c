//! What is stored of the daemon: containerd or CRI-O.

use std::fmt;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use shimwright_api::Name;
use shimwright_containerd_config::{Generator, Release};

use super::stored;

/// Which daemon a node has, and where its config is.
///
/// A release is that of the binary on disk, because that is the one that a restart will run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", tag = "kind")]
#[allow(missing_docs, reason = "the variants say what their fields are")]
pub enum Engine {
    /// containerd, its main config file, and whatever writes that file anew at each start.
    Containerd {
        #[serde(with = "stored")]
        release: Release,
        config: Utf8PathBuf,
        #[serde(default, with = "stored")]
        generator: Option<Generator>,
    },
    /// CRI-O, its main config file, and the folder of its drop-ins.
    Crio {
        #[serde(with = "stored")]
        release: Release,
        config: Utf8PathBuf,
        drop_ins: Utf8PathBuf,
    },
}

impl Engine {
    /// Whether the daemon is containerd.
    pub fn is_containerd(&self) -> bool {
        matches!(self, Self::Containerd { .. })
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Containerd { release, .. } => write!(formatter, "containerd {release}"),
            Self::Crio { release, .. } => write!(formatter, "CRI-O {release}"),
        }
    }
}

/// A daemon's major, minor and patch version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(pub [u32; 3]);

impl Version {
    /// The first version among the words of `text`. Vendors put anything after the numbers.
    pub fn find(text: &str) -> Option<Self> {
        let leading_number = |part: &str| -> Option<u32> {
            part.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
        };
        text.split_whitespace().find_map(|word| {
            let mut parts = word.trim_start_matches('v').split('.');
            let major = leading_number(parts.next()?)?;
            let minor = leading_number(parts.next()?)?;
            Some(Self([major, minor, parts.next().and_then(leading_number).unwrap_or(0)]))
        })
    }

    /// The first number.
    pub fn major(self) -> u32 {
        self.0[0]
    }

    /// The first two numbers.
    pub fn release(self) -> Release {
        let [major, minor, _] = self.0;
        Release::new(major, minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(formatter, "{major}.{minor}.{patch}")
    }
}

/// A daemon's program file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DaemonBinary {
    /// Where the file is.
    pub path: Utf8PathBuf,
    /// What the program says to `--version`.
    pub version: Version,
}

/// A containerd that a runtime supplies, and that the node runs in place of its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    /// The runtime that supplies it.
    pub by: Name,
    /// The containerd that runs.
    pub supplied: DaemonBinary,
    /// The containerd to go back to.
    pub own: DaemonBinary,
}

/// How the daemon's systemd unit starts the daemon without our drop-in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DaemonCommand {
    pub(crate) unit: String,
    pub(crate) program: Utf8PathBuf,
    pub(crate) arguments: Vec<String>,
}

/// Names one process for the whole of a boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    /// The kernel's number for the process, which a later process may get too.
    pub pid: u32,
    /// When the process started, in clock ticks since the boot.
    pub started: u64,
}

/// The service that runs the daemon.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    /// What restarts the service.
    pub manager: Manager,
    /// The manager's name for the service.
    pub name: String,
    /// The CRI socket, whose answer shows that a restart has worked.
    pub socket: Utf8PathBuf,
    /// Whether the service is a distribution's, which starts the daemon in its own time.
    pub embedded: bool,
    /// Whether the daemon is the service's main process, and not a child of that.
    #[serde(default)]
    pub is_its_own: bool,
    /// The units that ran before a restart and may go down with it, nearest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependents: Vec<String>,
}

/// What starts and stops a node's services.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Manager {
    /// systemd.
    Systemd,
    /// OpenRC.
    OpenRc,
    /// No service manager: the node is a container, as in k3d, and only a person can restart it.
    Person,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_found_in_each_vendors_version_line() {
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
