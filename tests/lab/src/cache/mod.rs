//! The programs that the lab runs, downloaded once and kept.

mod debian;
mod fill;
mod gvisor;
mod kubernetes;
mod machine;
mod qemu_node;
pub(crate) mod real;
mod selinux;

use std::ffi::OsString;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{At, Result};
use crate::files;
use crate::process::progress;

/// The cache's directory. Raise the number when a part's content changes, so that machines fetch
/// again.
const LAYOUT: &str = "cache-1";

/// A release series of containerd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names are the versions")]
pub enum Containerd {
    V1_6,
    V1_7,
    V2_1,
}

impl Containerd {
    /// Every series that the lab has.
    pub const ALL: [Self; 3] = [Self::V1_6, Self::V1_7, Self::V2_1];

    fn series(self) -> &'static str {
        match self {
            Self::V1_6 => "1.6",
            Self::V1_7 => "1.7",
            Self::V2_1 => "2.1",
        }
    }

    fn suite(self) -> &'static str {
        match self {
            Self::V1_6 => "bookworm",
            Self::V1_7 => "trixie",
            Self::V2_1 => "forky",
        }
    }
}

impl fmt::Display for Containerd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.series())
    }
}

/// The name of a part that differs with the release of Kubernetes.
fn versioned(part: &str) -> String {
    format!("{part}-{}", kubernetes::version())
}

pub(crate) struct Cache {
    dir: PathBuf,
}

impl Cache {
    pub(crate) fn open() -> Self {
        Self { dir: files::home().join(LAYOUT) }
    }

    /// Keeps other processes from filling the cache until the returned file is dropped.
    fn lock(&self) -> Result<fs::File> {
        let lock = files::create(&self.dir.join("lock"))?;
        lock.lock().at("lock", &self.dir)?;
        Ok(lock)
    }

    /// Fetches one part, unless the cache has it. A part gets its name only once it is complete, so
    /// an interrupted fetch starts again.
    fn part(&self, name: &str, what: &str, fetch: impl FnOnce(&Path) -> Result) -> Result {
        let done = self.dir.join(name);
        let partial = self.dir.join("partial");
        if done.exists() {
            return Ok(());
        }
        progress(format_args!("Fetching {what} (once)"));
        files::remove_tree(&partial)?;
        files::make_dir(&partial)?;
        fetch(&partial)?;
        fs::rename(&partial, &done).at("create", done)
    }

    /// A Kubernetes program, or Helm.
    pub(crate) fn kubernetes(&self, program: &str) -> PathBuf {
        self.dir.join(versioned("kubernetes")).join(program)
    }

    /// A file of one of the Debian packages that run outside the nodes.
    pub(crate) fn tool(&self, path: &str) -> PathBuf {
        self.dir.join("tools").join(path)
    }

    /// A program that only the tests of downloads and snapshotters need.
    pub(crate) fn extra(&self, program: &str) -> PathBuf {
        self.dir.join("extras/usr/bin").join(program)
    }

    /// `prometheus` or `promtool`.
    pub(crate) fn prometheus(&self, program: &str) -> PathBuf {
        self.dir.join("prometheus/usr/bin").join(program)
    }

    pub(crate) fn soci(&self) -> PathBuf {
        self.dir.join("soci/usr/bin/soci-snapshotter-grpc")
    }

    /// What a node needs in its `/usr` for a thin pool.
    pub(crate) fn thin_pool_tools(&self) -> PathBuf {
        self.dir.join("thin-pool/usr")
    }

    /// What a node needs in its `/usr` to make erofs images.
    pub(crate) fn erofs_tools(&self) -> PathBuf {
        self.dir.join("erofs/usr")
    }

    /// The runc that nodes have.
    pub(crate) fn runc(&self) -> PathBuf {
        self.dir.join("rootfs/usr/sbin/runc")
    }

    pub(crate) fn older_runc(&self) -> PathBuf {
        self.dir.join("older-runc/usr/sbin/runc")
    }

    pub(crate) fn buildah(&self) -> PathBuf {
        self.dir.join("buildah")
    }

    /// The virtual machine's `disk`, and a folder for each suite's kernel.
    pub(crate) fn machine(&self, name: &str) -> PathBuf {
        self.dir.join("machine").join(name)
    }

    /// The `layer` or the `initrd` of a node under QEMU.
    pub(crate) fn qemu_node(&self, name: &str) -> PathBuf {
        self.dir.join("qemu-node").join(name)
    }

    /// The `layer` or the `initrd` of a node with SELinux.
    pub(crate) fn selinux(&self, name: &str) -> PathBuf {
        self.dir.join(selinux::part_name()).join(name)
    }

    /// The command line that starts virtiofsd. virtiofsd runs on the nodes' libraries, because it
    /// comes from the same Debian suite.
    pub(crate) fn virtiofsd(&self) -> Vec<OsString> {
        let libraries = self.dir.join("rootfs/usr/lib/x86_64-linux-gnu");
        let loader = libraries.join("ld-linux-x86-64.so.2");
        let program = self.qemu_node("virtiofsd/usr/libexec/virtiofsd");
        vec![loader.into(), "--library-path".into(), libraries.into(), program.into()]
    }

    pub(crate) fn busybox(&self) -> PathBuf {
        self.tool("bin/busybox")
    }

    pub(crate) fn containerd(&self, version: Containerd) -> PathBuf {
        self.dir.join(format!("containerd-{version}"))
    }

    /// The read-only layers of a node's disk, top first.
    pub(crate) fn layers(&self, version: Containerd) -> [PathBuf; 3] {
        [self.containerd(version), self.dir.join(versioned("kubelet")), self.dir.join("rootfs")]
    }
}
