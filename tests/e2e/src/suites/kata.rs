//! What Kata's entries need of a node. The runc shim stands in for Kata's, and no guest is booted.

use serde_json::json;
use shimwright_lab::Containerd::V2_1;
use shimwright_lab::{Node, NodeSpec, REGISTRY, eventually};

use super::catalog::{entry, without_sandbox};
use crate::Result;
use crate::harness::{Test, tests};
use crate::node::OnNode;
use crate::runtime::Runtime;
use crate::scene::Scene;

tests![; Slow: several_katas_share_a_node_with_a_read_only_opt_and_a_missing_file_is_refused];

pub(super) const UNDER_QEMU: &[Test] =
    &[tests!(@one the_thin_pool_outlives_a_reboot_and_goes_only_once_it_is_unused, Slow)];

/// Applies a runtime, with the lab's mirror of quay.io.
fn apply(node: &Node<'_>, runtime: &Runtime<'_>) -> Result<std::process::Output> {
    let mirror = format!("--registry-mirror=quay.io={REGISTRY}/quay");
    let plain = format!("--plain-http-registry={REGISTRY}");
    node.installer(&["apply", "-f", &node.save(runtime)?, &mirror, &plain])
}

fn several_katas_share_a_node_with_a_read_only_opt_and_a_missing_file_is_refused(
    scene: &Scene<'_>,
) -> Result {
    let node = scene.bare_node(V2_1)?;
    node.sh("touch /dev/kvm; mount --bind /opt /opt; mount -o remount,bind,ro /opt")?;

    let mut incomplete = without_sandbox(entry(scene, "kata")?);
    incomplete.spec["artifacts"][0]["kataShims"] = json!(["qemu-runtime-rs", "clh-runtime-rs"]);
    let daemon = node.containerd_pid()?;
    let refusal = String::from_utf8(apply(&node, &incomplete)?.stderr)?;
    assert!(refusal.contains("dragonball-experimental.container, which is not there"), "{refusal}");
    assert_eq!(node.containerd_pid()?, daemon);

    for name in ["kata", "kata-confidential", "kata-firecracker", "kata-nvidia-gpu"] {
        let mut runtime = without_sandbox(entry(scene, name)?);
        // This node has no thin pool, no erofs and no GPU, so only the entries' files are tried.
        if matches!(name, "kata-firecracker" | "kata-nvidia-gpu") {
            for field in ["requires", "services", "hooks", "checks", "containerd"] {
                runtime.spec.as_object_mut().unwrap().remove(field);
            }
            runtime.spec["classes"][0]["containerd"] = json!({});
        }
        let output = apply(&node, &runtime)?;
        assert!(output.status.success(), "{name}: {output:?}");
    }
    node.sh(r#"cd /usr/local/lib/shimwright/kata-nvidia-gpu/current
        grep -F "$(pwd -P)/bin/qemu-system-x86_64-no-shared-fs-relocated" etc/gpu/configuration.toml
        grep -F "$(pwd -P)/share/kata-qemu-no-shared-fs/qemu" bin/*-relocated"#)?;
    node.installer_json(&["remove", "--all"]).map(drop)
}

fn the_thin_pool_outlives_a_reboot_and_goes_only_once_it_is_unused(scene: &Scene<'_>) -> Result {
    let node = scene.create_node_as(NodeSpec::under_qemu(&scene.name("vm"), V2_1))?;
    scene.lab.add_thin_pool_tools(&node.path("/usr"))?;
    // The lab's node has no udev to make the files in /dev/mapper, so dmsetup makes them.
    let no_udev = "[Manager]\nDefaultEnvironment=DM_DISABLE_UDEV=1\n";
    node.write("/etc/systemd/system.conf.d/no-udev.conf", no_udev)?;
    node.write("/etc/systemd/system/kubelet.service", "")?;
    node.power_on()?;
    node.wait_until_settled()?;

    // An emulated node is slow, so it gets small devices on its own disk, and runc in place of Kata.
    let mut runtime = scene.catalog_entry("kata-firecracker")?;
    let spec = runtime.spec.to_string().replace("10GB", "32MB");
    let spec = spec.replace("/var/lib/kata-firecracker", "/var/lib/containerd/pool");
    runtime.spec = serde_json::from_str(&spec)?;
    runtime.spec["services"][0]["env"] = json!({"DATA_SIZE": "256M", "METADATA_SIZE": "16M"});
    runtime.spec["requires"]["devices"] = json!([]);
    runtime.spec["artifacts"] = json!([]);
    runtime.spec["files"] = json!([]);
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

    let snapshots = "ctr snapshots --snapshotter=devmapper";
    let mount = format!("mount $({snapshots} mounts /mnt pod | grep -o '/dev/mapper/[^ ]*') /mnt");
    node.sh(&format!(
        "{snapshots} prepare pod; {mount}; echo kept > /mnt/file; umount /mnt; sync"
    ))?;
    let reboot_after = |script: &str| -> Result {
        node.sh(&format!("cd /var/lib/containerd/pool; {script}; sync"))?;
        node.power_off()?;
        node.power_on()?;
        node.wait_until_settled()
    };
    // With a folder in place of its data file, the pool cannot be made. CRI must come up all the
    // same, and `reboot_after` waits for that.
    reboot_after("mv data aside; mkdir data")?;
    node.sh("dmsetup table kata-firecracker | grep error")?;
    reboot_after("rmdir data; mv aside data")?;
    assert_eq!(node.sh(&format!("{mount}; cat /mnt/file"))?, "kept\n");

    node.installer_json(&["remove", "--all"])?;
    node.sh("echo more >> /mnt/file; sync /mnt/file; dmsetup info kata-firecracker; umount /mnt")?;
    node.sh("test -s /var/lib/containerd/pool/data")?;
    Ok(eventually("the pool to go", || node.sh(is_gone)).map(drop)?)
}
