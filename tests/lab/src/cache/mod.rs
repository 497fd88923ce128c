//! The programs that the lab runs, downloaded once and kept.

mod debian;
mod gvisor;
mod kubernetes;
mod machine;
mod qemu_node;
mod real;

use std::ffi::OsString;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

pub use real::RealRuntime;
use serde::{Deserialize, Serialize};

use crate::error::{At, LabError, Result};
use crate::{files, progress};

/// Raise it when a part's content changes, so that machines fetch again.
const LAYOUT: &str = "cache-1";

/// Debian 13, whose crun runs WebAssembly through libwasmedge.
const NODE_SUITE: &str = "trixie";
const NODE_PACKAGES: &str =
    "systemd,dbus,runc,iptables,iproute2,mount,procps,libyajl2,libwasmedge0,strace,openrc";

/// buildah, and the libraries that it loads.
const BUILDAH_PACKAGES: [&str; 10] = [
    "buildah",
    "libassuan0",
    "libc6",
    "libdevmapper1.02.1",
    "libgpg-error0",
    "libgpgme11",
    "libpcre2-8-0",
    "libseccomp2",
    "libselinux1",
    "libudev1",
];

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

    /// Fetches whatever is missing.
    pub(crate) fn fill(&self) -> Result {
        let _lock = self.lock()?;
        debian::install_tools()?;
        let apt = debian::Archive::new(self.dir.join("apt"));
        self.part(&versioned("kubernetes"), "Kubernetes and Helm", kubernetes::fetch)?;
        self.part("rootfs", "the nodes' root file system", |to| {
            debian::bootstrap(NODE_SUITE, NODE_PACKAGES, to)
        })?;
        self.part("tools", "etcd, a registry, CNI plugins, crun and busybox", |to| {
            apt.unpack(NODE_SUITE, &["etcd-server", "crun"], to)?;
            let packages = ["busybox-static", "docker-registry", "containernetworking-plugins"];
            apt.unpack("bookworm", &packages, to)
        })?;
        self.part("extras", "cosign, the nydus snapshotter and a proxy", |to| {
            apt.unpack("forky", &["cosign", "nydus-snapshotter"], to)?;
            apt.unpack("bookworm", &["tinyproxy-bin"], to)
        })?;
        for version in Containerd::ALL {
            self.part(&format!("containerd-{version}"), &format!("containerd {version}"), |to| {
                self.containerd_layer(&apt, version, to)
            })?;
        }
        self.part(&versioned("kubelet"), "the kubelet's layer", |to| {
            files::copy(&self.kubernetes("kubelet"), &to.join("usr/bin/kubelet"))?;
            ["bridge", "host-local", "loopback"].iter().try_for_each(|plugin| {
                let from = self.tool("usr/lib/cni").join(plugin);
                files::copy(&from, &to.join("opt/cni/bin").join(plugin))
            })
        })?;
        self.part("buildah", "buildah", |to| apt.unpack("bookworm", &BUILDAH_PACKAGES, to))?;
        if crate::HAS_MACHINES {
            self.part("machine", "two kernels, for a virtual machine", |to| {
                machine::build(&apt, &self.dir.join("rootfs"), &self.busybox(), to)
            })?;
            self.part("qemu-node", "what a node needs under QEMU", |to| {
                qemu_node::build(&apt, self, to)
            })?;
        }
        files::remove_tree(&self.dir.join("apt"))
    }

    /// Keeps other processes from filling it, until the file is dropped.
    fn lock(&self) -> Result<fs::File> {
        let lock = files::create(&self.dir.join("lock"))?;
        lock.lock().at("lock", &self.dir)?;
        Ok(lock)
    }

    /// A part gets its name only once it is whole, so an interrupted fetch starts it again.
    fn part(&self, name: &str, what: &str, fetch: impl FnOnce(&Path) -> Result) -> Result {
        let (done, partial) = (self.dir.join(name), self.dir.join("partial"));
        if done.exists() {
            return Ok(());
        }
        progress(format_args!("Fetching {what} (once)"));
        files::remove_tree(&partial)?;
        files::make_dir(&partial)?;
        fetch(&partial)?;
        fs::rename(&partial, &done).at("create", done)
    }

    fn containerd_layer(&self, apt: &debian::Archive, version: Containerd, to: &Path) -> Result {
        let package = to.join("package");
        apt.unpack(version.suite(), &["containerd"], &package)?;
        let found = apt.field(version.suite(), "containerd", "Version")?;
        if !found.starts_with(&format!("{version}.")) {
            let (suite, expected) = (version.suite(), version.series());
            return Err(LabError::ContainerdMoved { suite, expected, found });
        }
        for program in ["usr/bin/containerd", "usr/bin/containerd-shim-runc-v2", "usr/bin/ctr"] {
            files::copy(&package.join(program), &to.join(program))?;
        }
        files::remove_tree(&package)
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

    /// The words that start virtiofsd. It runs on the nodes' libraries, which are of its suite.
    pub(crate) fn virtiofsd(&self) -> Vec<OsString> {
        let libraries = self.dir.join("rootfs/usr/lib/x86_64-linux-gnu");
        let (loader, program) = (
            libraries.join("ld-linux-x86-64.so.2"),
            self.qemu_node("virtiofsd/usr/libexec/virtiofsd"),
        );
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
