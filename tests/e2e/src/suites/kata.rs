//! What Kata's entries need of a node. The runc shim stands in for Kata's, and no guest is booted.

use serde_json::{Value, json};
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::{BUSYBOX_IMAGE, NAMESPACE, Node, NodeSpec, REGISTRY, Run, eventually};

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

/// A stand-in for kata-monitor, which ends at once unless it has its two flags and its socket.
const MONITOR: &str = r#"#!/bin/sh -e
test "$1" = -listen-address=0.0.0.0:8090
test -S "${2#-runtime-endpoint=}"
trap exit TERM
sleep 2147483647 &
wait
"#;

/// Node Feature Discovery's kind for rules, with only the fields that the chart may set.
fn node_feature_rule_kind() -> Value {
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let list = |items: Value| json!({"type": "array", "items": items});
    let map = |values: Value| json!({"type": "object", "additionalProperties": values});
    let text = || json!({"type": "string"});
    let expression = object(json!({"op": {"type": "string", "enum": ["Exists"]}}));
    let rule = object(json!({
        "name": text(),
        "labels": map(text()),
        "extendedResources": map(text()),
        "matchFeatures": list(object(json!({"feature": text(), "matchExpressions": map(expression)}))),
    }));
    let schema = object(json!({"spec": object(json!({"rules": list(rule)}))}));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "nodefeaturerules.nfd.k8s-sigs.io"},
        "spec": {
            "group": "nfd.k8s-sigs.io",
            "scope": "Cluster",
            "names": {"kind": "NodeFeatureRule", "plural": "nodefeaturerules"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

/// Checks that the stored rule gives each confidential class the label and the key that it asks for.
fn assert_rule_serves_the_catalog(scene: &Scene<'_>) -> Result {
    let stored = scene.lab.get(&["nodefeaturerule", "shimwright-tee-keys"])?;
    let rules = stored["spec"]["rules"].as_array().unwrap();
    assert_eq!(rules.len(), 2);
    for name in ["kata-confidential", "kata-nvidia-gpu-cc"] {
        let runtime = scene.catalog_entry(name)?;
        let classes = runtime.spec["classes"].as_array().unwrap();
        for rule in rules {
            let is_selected =
                |class: &&Value| class["nodeSelector"]["matchLabels"] == rule["labels"];
            let class =
                classes.iter().find(is_selected).ok_or(format!("{name}: no class for {rule}"))?;
            let key = rule["extendedResources"].as_object().unwrap().keys().next().unwrap();
            assert_eq!(class["overhead"][key], "1", "{name}: {rule}");
        }
    }
    Ok(())
}

fn the_monitor_follows_kata_and_the_rule_for_keys_is_accepted(scene: &Scene<'_>) -> Result {
    scene.lab.apply(&node_feature_rule_kind())?;
    eventually("the rules' kind", || scene.kubectl(&["get", "nodefeaturerules"]))?;
    let stand_in = scene.lab.busybox()?.file("usr/bin/kata-monitor", 0o755, MONITOR.into());
    let image = scene.lab.push_images(&[stand_in], "kata-monitor:1")?;
    let values = format!("--set=kata.nodeFeatureRule=true,kata.monitorImage={image}");
    let mut helm = scene.lab.chart_command(&scene.product.chart, &scene.product.image)?;
    helm.args(["--reuse-values", &values]).run()?;
    assert_rule_serves_the_catalog(scene)?;

    let node = scene.node(V1_7)?;
    let mut runtime = scene.wrapper("kata", "")?;
    runtime.spec["scheduling"] = scene.catalog_entry("kata")?.spec["scheduling"].take();
    runtime.install()?;
    let in_monitor = |script: &str| {
        let monitor = "daemonset/shimwright-kata-monitor";
        scene.kubectl(&["exec", "--namespace", NAMESPACE, monitor, "--", "sh", "-ec", script])
    };
    eventually("the monitor to run", || in_monitor("true"))?;
    // The monitor must see the sandboxes that either shim starts later, and the daemon's next socket.
    node.sh("mkdir /run/vc/sbs/of-go /run/kata/of-rust; systemctl restart containerd")?;
    eventually("the monitor's mounts", || {
        in_monitor(
            "ls -d /run/vc/sbs/of-go /run/kata/of-rust; test -S /run/containerd/containerd.sock",
        )
    })?;

    runtime.delete()?;
    let selector = "--selector=app.kubernetes.io/name=kata-monitor";
    Ok(eventually("the monitor to leave", || -> Result {
        let pods =
            scene.kubectl(&["get", "pods", "--namespace", NAMESPACE, selector, "-o=name"])?;
        expect(pods.is_empty(), pods)
    })?)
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

fn the_gpu_entry_checks_mkfs_erofs_and_then_images_run_from_erofs(scene: &Scene<'_>) -> Result {
    let node = scene.create_node_as(NodeSpec::under_qemu(&scene.name("vm"), V2_1))?;
    scene.lab.add_erofs_tools(&node.path("/usr"))?;
    node.write("/etc/systemd/system/kubelet.service", "")?;
    node.power_on()?;
    node.wait_until_settled()?;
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
