//! What Kata's entries need of a node. The runc shim stands in for Kata's, and no guest is booted.

mod chart;
mod snapshotters;

use serde_json::json;
use shimwright_lab::Containerd::V2_1;
use shimwright_lab::{Node, REGISTRY};

use self::chart::the_monitor_follows_kata_and_the_rule_for_keys_is_accepted;
use self::snapshotters::{
    the_gpu_entry_checks_mkfs_erofs_and_then_images_run_from_erofs,
    the_thin_pool_outlives_a_reboot_and_goes_only_once_it_is_unused,
};
use super::catalog::{entry, without_sandbox};
use super::crio::{add_pod, crio_node};
use crate::harness::{Test, tests};
use crate::node::{CONFIG, OnNode};
use crate::runtime::Runtime;
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    ; Slow: several_katas_share_a_node_with_a_read_only_opt_and_a_missing_file_is_refused,
    a_node_with_only_mshv_gets_only_cloud_hypervisor,
    under_crio_opt_kata_stays_until_its_pods_have_ended;
    SlowInOwnCluster: the_monitor_follows_kata_and_the_rule_for_keys_is_accepted
];

pub(super) const UNDER_QEMU: &[Test] = &[
    tests!(@one the_thin_pool_outlives_a_reboot_and_goes_only_once_it_is_unused, Slow),
    tests!(@one the_gpu_entry_checks_mkfs_erofs_and_then_images_run_from_erofs, Slow),
];

/// Applies a runtime, with the lab's mirror of quay.io.
fn apply(node: &Node<'_>, runtime: &Runtime<'_>) -> Result<std::process::Output> {
    let mirror = format!("--registry-mirror=quay.io={REGISTRY}/quay");
    let plain = format!("--plain-http-registry={REGISTRY}");
    node.installer(&["apply", "-f", &node.save(runtime)?, &mirror, &plain])
}

fn install(node: &Node<'_>, runtime: &Runtime<'_>) -> Result {
    let output = apply(node, runtime)?;
    expect(output.status.success(), format!("{}: {output:?}", runtime.name))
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

    // This node has no thin pool, no erofs and no GPU, so only the files of those entries are tried.
    for name in ["kata-firecracker", "kata-nvidia-gpu"] {
        let mut runtime = without_sandbox(entry(scene, name)?);
        for field in ["requires", "services", "hooks", "checks", "containerd"] {
            runtime.spec.as_object_mut().unwrap().remove(field);
        }
        runtime.spec["classes"][0]["containerd"] = json!({});
        install(&node, &runtime)?;
    }
    let mut confidential_gpu = without_sandbox(entry(scene, "kata-nvidia-gpu-cc")?);
    confidential_gpu.spec["requires"] = json!({});
    install(&node, &confidential_gpu)?;
    for name in ["kata", "kata-confidential"] {
        install(&node, &without_sandbox(entry(scene, name)?))?;
    }
    let mut second_release = without_sandbox(entry(scene, "kata-tarball")?);
    second_release.name = "kata-next".to_owned();
    for class in second_release.spec["classes"].as_array_mut().unwrap() {
        class["name"] = json!(format!("{}-next", class["name"].as_str().unwrap()));
        class["aliases"] = json!([]);
    }
    install(&node, &second_release)?;

    for (name, config, variant) in [
        ("kata", "qemu/configuration.toml", ""),
        ("kata-next", "qemu/configuration.toml", ""),
        ("kata-nvidia-gpu", "gpu/configuration.toml", "-no-shared-fs"),
        ("kata-nvidia-gpu-cc", "gpu/configuration-snp.toml", "-snp-experimental"),
        ("kata-nvidia-gpu-cc", "gpu/configuration-tdx.toml", "-tdx-experimental"),
    ] {
        // The last line shows that QEMU without root can be started, and can read its guest.
        node.sh(&format!(
            r#"cd -P /usr/local/lib/shimwright/{name}/current
            qemu=$PWD/bin/qemu-system-x86_64{variant}
            grep -F "$qemu-relocated" etc/{config}
            grep -F "$PWD/share/kata-qemu{variant}/qemu" "$qemu-relocated"
            grep -F "/{name}/current/etc/{config}" {CONFIG}
            setpriv --reuid=65534 --regid=65534 --clear-groups \
                sh -ec '"$0"; cat "$1"/*.img' "$qemu-relocated" "$PWD/share/kata-containers""#
        ))?;
    }
    node.installer_json(&["remove", "--all"]).map(drop)
}

fn a_node_with_only_mshv_gets_only_cloud_hypervisor(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V2_1)?;
    node.sh("touch /dev/mshv")?;
    install(&node, &without_sandbox(entry(scene, "kata")?))?;
    let config = node.read(CONFIG)?;
    let has_handler =
        ["kata-clh", "kata-qemu", "kata-dragonball"].map(|name| config.contains(name));
    assert_eq!(has_handler, [true, false, false], "{config}");
    Ok(())
}

fn under_crio_opt_kata_stays_until_its_pods_have_ended(scene: &Scene<'_>) -> Result {
    let node = crio_node(scene)?;
    node.sh("touch /dev/kvm")?;
    let mut linked = without_sandbox(entry(scene, "kata-confidential")?);
    linked.spec["links"] = json!([{"path": "/opt/kata", "target": "."}]);
    install(&node, &linked)?;
    add_pod(&node, "guest", json!({"handler": "kata-qemu-coco-dev"}))?;

    let unlinked = without_sandbox(entry(scene, "kata-confidential")?);
    let refusal = String::from_utf8(apply(&node, &unlinked)?.stderr)?;
    assert!(refusal.contains("in use by default/guest"), "{refusal}");
    node.sh("test -x /opt/kata/bin/qemu-system-x86_64")?;

    add_pod(&node, "guest", json!({"handler": "kata-qemu-coco-dev", "stopped": true}))?;
    install(&node, &unlinked)?;
    node.sh("test ! -L /opt/kata").map(drop)
}
