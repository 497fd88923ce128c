//! The disk and the kernels of the virtual machine.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::debian::{Archive, NODE_SUITE};
use crate::error::{At, Result};
use crate::files;
use crate::kernel::Kernel;
use crate::process::Run;

const KERNEL_PACKAGE: &str = "linux-image-cloud-amd64";
/// The units that are masked. The machine needs only its shell, and each of these would cost
/// seconds under emulation.
const MASKED_UNITS: [&str; 6] = [
    "dbus.service",
    "dbus.socket",
    "getty.target",
    "ldconfig.service",
    "systemd-logind.service",
    "timers.target",
];

pub(super) fn build(apt: &Archive, rootfs: &Path, busybox: &Path, to: &Path) -> Result {
    let root = to.join("root");
    let package = to.join("package");
    Command::new("cp").arg("-a").arg(rootfs).arg(&root).run()?;
    apt.unpack(NODE_SUITE, &["kmod", "libkmod2"], &root)?;
    for suite in Kernel::ALL.map(Kernel::suite) {
        apt.unpack(suite, &[KERNEL_PACKAGE], &package)?;
        let depends = apt.field(suite, KERNEL_PACKAGE, "Depends")?;
        let image = depends
            .split([' ', ','])
            .find(|dependency| dependency.starts_with("linux-image-"))
            .unwrap_or_default();
        apt.unpack(suite, &[image], &package)?;
        let release = image.trim_start_matches("linux-image-");
        files::write(&to.join(suite).join("release"), release)?;
        files::copy(
            &package.join(format!("boot/vmlinuz-{release}")),
            &to.join(suite).join("vmlinuz"),
        )?;
        let places =
            ["lib/modules", "usr/lib/modules"].map(|parent| package.join(parent).join(release));
        let modules = places.iter().find(|place| place.exists()).unwrap_or(&places[0]);
        files::make_dir(&root.join("usr/lib/modules"))?;
        Command::new("cp").arg("-al").arg(modules).arg(root.join("usr/lib/modules")).run()?;
        fs::rename(modules, to.join(suite).join("modules")).at("move", modules)?;
        Command::new("depmod").arg("--basedir").arg(&root).arg(release).run()?;
        let modules = ["virtio_pci", "virtio_blk"];
        let mount = "/busybox mount -t ext4 /dev/vda /root";
        // The initrd brings virtio for the disk. The kernels have only NVMe built in, and QEMU's
        // NVMe loses requests on a busy machine.
        make_initrd(&root, release, busybox, &modules, mount, &to.join(suite))?;
    }
    let units = root.join("etc/systemd/system");
    files::write(&units.join("shell.service"), include_str!("shell.service"))?;
    files::link(&units.join("multi-user.target.wants/shell.service"), "../shell.service")?;
    MASKED_UNITS.iter().try_for_each(|unit| files::link(&units.join(unit), "/dev/null"))?;
    files::write(&root.join("etc/machine-id"), format!("{}\n", uuid::Uuid::new_v4().simple()))?;
    files::remove_tree(&root.join("etc/init.d"))?;
    Command::new("mke2fs")
        .args(["-q", "-t", "ext4", "-d"])
        .arg(&root)
        .arg(to.join("disk"))
        .arg("1G")
        .run()?;
    files::remove_tree(&root).and(files::remove_tree(&package))
}

/// Writes `to/initrd`. That initrd loads `modules`, which are taken from `root`, runs the script
/// `set_up` to mount /root, and starts the systemd in /root.
pub(super) fn make_initrd(
    root: &Path,
    release: &str,
    busybox: &Path,
    modules: &[&str],
    set_up: &str,
    to: &Path,
) -> Result {
    let folder = to.join("initrd.d");
    files::copy(busybox, &folder.join("busybox"))?;
    let mut modprobe = Command::new("modprobe");
    modprobe.args(["--show-depends", "--all", "--set-version", release, "--dirname"]).arg(root);
    let steps = modprobe.args(modules).read()?;
    let mut packed = Vec::new();
    for module in steps.lines().filter_map(|step| step.strip_prefix("insmod ")) {
        // modprobe lists a module once for each module that needs it.
        if !packed.contains(&module) {
            files::copy(module.trim().as_ref(), &folder.join(format!("{:02}.ko", packed.len())))?;
            packed.push(module);
        }
    }
    let init = format!(
        "#!/busybox sh
        for it in /*.ko; do /busybox insmod $it; done
        /busybox mount -t devtmpfs dev /dev
        {set_up}
        exec /busybox switch_root /root /usr/lib/systemd/systemd"
    );
    files::write(&folder.join("init"), init)?;
    let pack = "chmod +x init; ls | ./busybox cpio -o -H newc > ../initrd";
    Command::new("sh").args(["-ec", pack]).current_dir(&folder).run()?;
    files::remove_tree(&folder)
}
