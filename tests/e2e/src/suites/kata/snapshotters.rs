//! Firecracker's thin pool and the GPU entry's erofs, which need a node with a kernel of its own.

use serde_json::json;
use shimwright_lab::Containerd::V2_1;
use shimwright_lab::{BUSYBOX_IMAGE, Node, NodeSpec, eventually};

use crate::Result;
use crate::node::OnNode;
use crate::runtime::Runtime;
use crate::scene::Scene;

pub(super) fn the_thin_pool_outlives_a_reboot_and_goes_only_once_it_is_unused(
    scene: &Scene<'_>,
) -> Result {
    let node = scene.create_node_as(NodeSpec::under_qemu(&scene.name("vm"), V2_1))?;
    scene.lab.add_thin_pool_tools(&node.path("/usr"))?;
    // The lab's node has no udev to make the files in /dev/mapper, so dmsetup makes them.
    let no_udev = "[Manager]\nDefaultEnvironment=DM_DISABLE_UDEV=1\n";
    node.write("/etc/systemd/system.conf.d/no-udev.conf", no_udev)?;
    node.boot_without_kubelet()?;

    // An emulated node is slow, so it gets small devices on its own disk, and runc in place of Kata.
    let mut runtime = scene.catalog_entry("kata-firecracker")?;
    let spec = runtime.spec.to_string().replace("10GB", "32MB");
    let spec = spec.replace("/var/lib/kata-firecracker", "/var/lib/containerd/pool");
    runtime.spec = serde_json::from_str(&spec)?;
    runtime.spec["services"][0]["env"] = json!({"DATA_SIZE": "256M", "METADATA_SIZE": "16M"});
    runtime.spec["requires"]["devices"] = json!([]);
    runtime.spec["artifacts"] = json!([]);
    runtime.spec["files"].as_array_mut().unwrap().retain(|file| file["executable"] == true);
    runtime.spec["classes"] = json!([{
        "name": "kata-fc",
        "ociRuntime": {"path": "/usr/sbin/runc"},
        "containerd": {"snapshotter": "devmapper"},
        "verify": "Handler",
    }]);
    let is_gone = r#"dmsetup ls | grep 'No devices found'; test -z "$(losetup --list)""#;
    let services = runtime.spec["services"].clone();
    let failing = json!({"name": "failing", "type": "Oneshot", "command": ["/bin/false"]});
    runtime.spec["services"].as_array_mut().unwrap().push(failing);
    let undone = node.installer(&["apply", "-f", &node.save(&runtime)?])?;
    assert!(String::from_utf8(undone.stderr)?.contains("failing") && !undone.status.success());
    eventually("the pool to go", || node.sh(is_gone))?;
    node.sh("test ! -e /var/lib/containerd/pool")?;
    runtime.spec["services"] = services;
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;

    let unpack =
        format!("ctr images pull --local --plain-http --snapshotter=devmapper {BUSYBOX_IMAGE}");
    node.sh(&format!(
        "{unpack}; ctr containers create --snapshotter=devmapper {BUSYBOX_IMAGE} ended"
    ))?;
    let snapshots = "ctr snapshots --snapshotter=devmapper";
    let mount = format!("mount $({snapshots} mounts /mnt pod | grep -o '/dev/mapper/[^ ]*') /mnt");
    node.sh(&format!(
        "{snapshots} prepare pod; {mount}; echo kept > /mnt/file; umount /mnt; sync"
    ))?;

    // CRI must come up in each of the next cases, and `wait_until_settled` waits for that.
    node.sh("mv /usr/sbin/{dmsetup,blkdiscard} /root; systemctl restart containerd")?;
    node.wait_until_settled()?;
    node.sh("mv /root/{dmsetup,blkdiscard} /usr/sbin")?;
    let reboot_after = |script: &str| -> Result {
        node.sh(&format!("cd /var/lib/containerd/pool; {script}; sync"))?;
        node.power_off()?;
        node.power_on()?;
        node.wait_until_settled()
    };
    // With a folder in place of its data file, the pool cannot be made.
    reboot_after("mv data aside; mkdir data")?;
    node.sh(is_gone)?;
    reboot_after("rmdir data; mv aside data")?;
    assert_eq!(node.sh(&format!("{mount}; cat /mnt/file"))?, "kept\n");

    node.installer_json(&["remove", "--all"])?;
    node.sh("test ! -e /var/lib/containerd/pool; echo more >> /mnt/file; sync /mnt/file")?;
    let refusal = node.refusal_of(&runtime)?;
    assert!(refusal.contains("the pool of an earlier install is still open"), "{refusal}");
    node.sh("umount /mnt")?;
    eventually("the pool to go", || node.sh(is_gone))?;

    // The image can be unpacked in a second pool only if containerd has forgotten the first.
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    node.sh(&format!("{unpack}; {snapshots} prepare lost"))?;
    reboot_after("rm data metadata")?;
    node.sh("dmsetup table | grep 'snap-.* error'")?;
    node.installer_json(&["remove", "--all"])?;
    eventually("the pool to go", || node.sh(is_gone))?;
    node.sh("test ! -e /var/lib/containerd/pool").map(drop)
}

/// The number by which `statfs` names erofs, in hexadecimal.
const EROFS_MAGIC: &str = "e0f5e1e2";

/// A stand-in for a `mkfs.erofs` from before 1.8.2, whose help has no `--sort`.
const OLD_MKFS_EROFS: &str = "#!/bin/sh\necho 'usage: [options] FILE SOURCE(s)'\n";

/// The guide's setting for faster unpacking. containerd 2.1 needs it to use the erofs differ at all.
const PREFER_EROFS_DIFFER: &str = r#"
[plugins."io.containerd.service.v1.diff-service"]
default = ["erofs", "walking"]
"#;

/// The entry `kata-nvidia-gpu`, for a node with containerd 2.1, no GPU, and runc in place of Kata.
fn gpu_entry_with_runc<'a>(scene: &'a Scene<'_>) -> Result<Runtime<'a>> {
    let mut runtime = scene.catalog_entry("kata-nvidia-gpu")?;
    let spec = &mut runtime.spec;
    for requirement in ["containerd", "devices", "pciVendors"] {
        spec["requires"].as_object_mut().unwrap().remove(requirement);
    }
    spec["artifacts"] = json!([]);
    spec["files"] = json!([]);
    for field in ["shim", "configFile"] {
        spec["classes"][0].as_object_mut().unwrap().remove(field);
    }
    spec["classes"][0]["ociRuntime"] = json!({"path": "/usr/sbin/runc"});
    // containerd has `default_size` from 2.2.
    let lines = spec["containerd"]["config"].as_str().unwrap().lines();
    let config = Vec::from_iter(lines.filter(|line| !line.starts_with("default_size"))).join("\n");
    spec["containerd"]["config"] = json!(config);
    Ok(runtime)
}

/// Runs a container from an image that is unpacked for erofs, and returns the path of its layer.
fn run_from_erofs(node: &Node<'_>, image: &str, id: &str) -> Result<String> {
    node.sh(&format!("ctr images pull --local --plain-http --snapshotter=erofs {image}"))?;
    let mounts =
        node.sh(&format!("ctr run --rm --snapshotter=erofs {image} {id} /bin/cat /proc/mounts"))?;
    let root = mounts.lines().find(|mount| mount.starts_with("overlay / "));
    let lower =
        root.and_then(|root| root.split(',').find_map(|option| option.strip_prefix("lowerdir=")));
    let lower = lower.ok_or(format!("the container's root is no overlay: {mounts}"))?;
    // The snapshotter keeps a layer mounted, in a folder beside the layer's file.
    assert_eq!(node.run(&["stat", "--file-system", "--format=%t", lower])?.trim(), EROFS_MAGIC);
    Ok(format!("{}/layer.erofs", lower.trim_end_matches("/fs")))
}

pub(super) fn the_gpu_entry_checks_mkfs_erofs_and_then_images_run_from_erofs(
    scene: &Scene<'_>,
) -> Result {
    let node = scene.create_node_as(NodeSpec::under_qemu(&scene.name("vm"), V2_1))?;
    scene.lab.add_erofs_tools(&node.path("/usr"))?;
    node.boot_without_kubelet()?;
    let mut runtime = gpu_entry_with_runc(scene)?;
    let before = node.files()?;
    let daemon = node.containerd_pid()?;

    node.sh("mv /usr/bin/mkfs.erofs /root")?;
    let refusal = node.refusal_of(&runtime)?;
    assert!(refusal.contains("the node has no program mkfs.erofs"), "{refusal}");
    assert_eq!(node.containerd_pid()?, daemon);
    node.assert_files_are(&before)?;

    node.write_program("/usr/bin/mkfs.erofs", OLD_MKFS_EROFS)?;
    let refusal = node.refusal_of(&runtime)?;
    assert!(refusal.contains("install erofs-utils 1.8.2 or later"), "{refusal}");
    node.wait_until_settled()?;
    node.assert_files_are(&before)?;
    node.sh("test ! -e /sys/module/erofs")?;

    node.sh("mv /root/mkfs.erofs /usr/bin")?;
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    let plugins = node.run(&["ctr", "plugins", "list", "id==erofs"])?;
    assert_eq!(plugins.split_whitespace().filter(|word| *word == "ok").count(), 2, "{plugins}");
    // This kernel mounts a layer only through a loop device.
    node.sh("modprobe loop")?;
    let layer = run_from_erofs(&node, BUSYBOX_IMAGE, "first")?;
    // Only an immutable file is not writable for root.
    node.sh(&format!("test -f {layer}; test ! -w {layer}"))?;

    let config = runtime.spec["containerd"]["config"].as_str().unwrap().to_owned();
    runtime.spec["containerd"]["config"] = json!(config + PREFER_EROFS_DIFFER);
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    let with_new_layer = scene.lab.busybox()?.file("second", 0o644, "second".into());
    let image = scene.lab.push_images(&[with_new_layer], "for-erofs:1")?;
    let layer = run_from_erofs(&node, &image, "second")?;
    // Only the differ passes the entry's `mkfs_options`, whose `-T0` gives the layer this date.
    let superblock = node.run(&["dump.erofs", "-s", &layer])?;
    assert!(superblock.contains("Jan  1 00:00:00 1970"), "{superblock}");

    node.installer_json(&["remove", "--all"])?;
    node.wait_until_settled()?;
    node.assert_files_are(&before)
}
