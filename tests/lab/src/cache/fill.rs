//! Fetches every part of the cache that a lab needs.

use std::path::Path;

use super::debian::{self, NODE_SUITE};
use super::{Cache, Containerd, kubernetes, machine, qemu_node, selinux, versioned};
use crate::error::{LabError, Result};
use crate::files;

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

impl Cache {
    /// Fetches whatever is missing, except for the parts that only slow tests need.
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
        self.part("soci", "the SOCI snapshotter", |to| {
            apt.unpack("forky", &["soci-snapshotter"], to)
        })?;
        self.part("older-runc", "an older runc", |to| apt.unpack("bookworm", &["runc"], to))?;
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
        files::remove_tree(&self.dir.join("apt"))
    }

    /// Fetches QEMU and what it boots, unless they are there. Only slow tests need them.
    pub(crate) fn fill_for_machines(&self) -> Result {
        let _lock = self.lock()?;
        debian::install_packages(&["e2fsprogs", "kmod", "qemu-system-x86", "xz-utils"])?;
        let apt = debian::Archive::new(self.dir.join("apt"));
        self.part("machine", "two kernels, for a virtual machine", |to| {
            machine::build(&apt, &self.dir.join("rootfs"), &self.busybox(), to)
        })?;
        self.part("qemu-node", "what a node needs under QEMU", |to| {
            qemu_node::build(&apt, self, to)
        })?;
        self.part("thin-pool", "dmsetup and mkfs.ext4, for a node", |to| {
            let packages = ["dmsetup", "libdevmapper1.02.1", "e2fsprogs", "libext2fs2t64"];
            apt.unpack(NODE_SUITE, &packages, to)
        })?;
        self.part("erofs", "erofs-utils, for a node", |to| {
            apt.unpack(NODE_SUITE, &["erofs-utils", "libdeflate0", "liblz4-1", "libxxhash0"], to)
        })?;
        files::remove_tree(&self.dir.join("apt"))
    }

    /// Fetches and builds SELinux's policy, unless it is there. Call [`Self::fill_for_machines`]
    /// first.
    pub(crate) fn fill_for_selinux(&self) -> Result {
        let _lock = self.lock()?;
        let apt = debian::Archive::new(self.dir.join("apt"));
        self.part(&selinux::part_name(), "and building SELinux's policy", |to| {
            selinux::build_layer(&apt, &self.dir.join("rootfs"), to)?;
            qemu_node::make_initrd_for_root_disk(self, to)
        })?;
        files::remove_tree(&self.dir.join("apt"))
    }

    /// Fetches Prometheus, unless it is there. Only a slow test needs it.
    pub(crate) fn fill_for_prometheus(&self) -> Result {
        let _lock = self.lock()?;
        let apt = debian::Archive::new(self.dir.join("apt"));
        self.part("prometheus", "Prometheus", |to| apt.unpack("bookworm", &["prometheus"], to))?;
        files::remove_tree(&self.dir.join("apt"))
    }

    fn containerd_layer(&self, apt: &debian::Archive, version: Containerd, to: &Path) -> Result {
        let package = to.join("package");
        apt.unpack(version.suite(), &["containerd"], &package)?;
        let found = apt.field(version.suite(), "containerd", "Version")?;
        if !found.starts_with(&format!("{version}.")) {
            let suite = version.suite();
            let expected = version.series();
            return Err(LabError::ContainerdMoved { suite, expected, found });
        }
        for program in ["usr/bin/containerd", "usr/bin/containerd-shim-runc-v2", "usr/bin/ctr"] {
            files::copy(&package.join(program), &to.join(program))?;
        }
        files::remove_tree(&package)
    }
}
