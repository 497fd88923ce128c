//! What a node needs under QEMU: a layer with its kernel's modules, an initrd, and virtiofsd.

use std::path::Path;
use std::process::Command;

use super::Cache;
use super::debian::{Archive, NODE_SUITE};
use super::machine::make_initrd;
use crate::error::Result;
use crate::files;
use crate::kernel::QEMU_KERNEL;
use crate::process::Run;

const MODULES: [&str; 5] = ["virtio_pci", "virtio_blk", "virtio_net", "virtiofs", "overlay"];

/// The initrd's script that sets up the network. `address` and `gateway` come from the kernel's
/// command line.
const NETWORK: &str = "
    /busybox ip link set eth0 up
    /busybox ip address add $address dev eth0
    /busybox ip route add default via $gateway";
/// The script's mounts, for a node whose root is served by virtiofsd.
const SHARED_ROOT: &str = "
    /busybox mount -t virtiofs root /root
    /busybox mkdir /stores
    /busybox mount -t ext4 -o noinit_itable /dev/vda /stores
    for store in containerd kubelet; do
        /busybox mkdir -p /stores/$store /root/var/lib/$store
        /busybox mount --bind /stores/$store /root/var/lib/$store
    done
    /busybox umount /stores";
/// The script's mount, for a node whose root is its disk.
const ROOT_ON_DISK: &str = "
    /busybox mount -t ext4 -o noinit_itable /dev/vda /root";

pub(super) fn build(apt: &Archive, cache: &Cache, to: &Path) -> Result {
    let layer = to.join("layer");
    let kernel = cache.machine(QEMU_KERNEL.suite());
    apt.unpack(NODE_SUITE, &["virtiofsd"], &to.join("virtiofsd"))?;
    apt.unpack(NODE_SUITE, &["kmod", "libkmod2"], &layer)?;
    files::copy(&cache.busybox(), &layer.join("usr/lib/lab/busybox"))?;

    let release = files::read_text(&kernel.join("release"))?;
    let modules = layer.join("usr/lib/modules");
    files::make_dir(&modules)?;
    Command::new("cp").arg("-a").arg(kernel.join("modules")).arg(modules.join(&release)).run()?;
    // The root file system below the layer has the same link. The layer needs its own, so that kmod
    // finds the modules in the layer alone.
    files::link(&layer.join("lib"), "usr/lib")?;
    Command::new("depmod").arg("--basedir").arg(&layer).arg(&release).run()?;
    make_initrd(&layer, &release, &cache.busybox(), &MODULES, &[NETWORK, SHARED_ROOT].concat(), to)
}

/// Writes `to/initrd`, for a node whose root is its disk.
pub(super) fn make_initrd_for_root_disk(cache: &Cache, to: &Path) -> Result {
    let release = files::read_text(&cache.machine(QEMU_KERNEL.suite()).join("release"))?;
    let set_up = [NETWORK, ROOT_ON_DISK].concat();
    make_initrd(&cache.qemu_node("layer"), &release, &cache.busybox(), &MODULES, &set_up, to)
}
