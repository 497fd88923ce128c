//! The real nydus snapshotter, as a service of the node.

use serde_json::json;
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{Containerd, Node, REGISTRY, eventually};

use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::Runtime;
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    nydus_serves_pods_survives_a_reboot_and_is_removed,
    a_snapshotter_that_does_not_serve_is_undone;
    Slow: a_snapshotter_that_lost_its_socket_is_restarted_only_once_its_pods_are_gone,
    a_class_that_is_only_listed_gets_the_layers_of_the_pause_image,
    discarded_layers_come_back_on_containerd_1_7,
    discarded_layers_come_back_on_containerd_2_1,
];

const UNIT: &str = "shimwright-snapshotter-nydus.service";
const SOCKET: &str = "/run/nydus/grpc.sock";
/// The snapshotter's data is under containerd's store. The rest of a lab node's disk is an overlay,
/// which cannot hold another overlay's upper layer.
const DATA: &str = "/var/lib/containerd/nydus";

/// A runtime with the nydus snapshotter. With no nydus daemon and no guest, the snapshotter keeps
/// ordinary layers, from which runc can run a pod.
fn with_nydus<'a>(scene: &'a Scene<'_>) -> Result<Runtime<'a>> {
    let mut runtime = scene.wrapper("nydus", "")?;
    let served =
        scene.lab.serve(&scene.name("nydus"), &scene.lab.nydus("containerd-nydus-grpc")?)?;
    runtime.spec["artifacts"]
        .as_array_mut()
        .unwrap()
        .push(json!({"url": served.url, "digest": served.digest, "to": "nydus"}));
    let command = [
        "nydus",
        "--root",
        DATA,
        "--address",
        SOCKET,
        "--daemon-mode=none",
        "--fs-driver=nodev",
        "--log-to-stdout",
    ];
    runtime.spec["snapshotters"] =
        json!([{"name": "nydus", "command": command, "socket": SOCKET, "dataDirectory": DATA}]);
    runtime.spec["classes"][0]["containerd"] = json!({"snapshotter": "nydus"});
    Ok(runtime)
}

/// A node that discards unpacked layers, as on EKS and kind. The layers of its pause image are
/// already gone.
fn node_that_discards_layers<'a>(scene: &Scene<'a>, version: Containerd) -> Result<Node<'a>> {
    let node = scene.create_node(version, Cgroupfs)?;
    let discard =
        "[plugins.'io.containerd.grpc.v1.cri'.containerd]\ndiscard_unpacked_layers = true\n";
    node.write(CONFIG, node.read(CONFIG)? + discard)?;
    if matches!(version, V2_1) {
        // containerd 2 reads that setting only from a config that has a `runtimes` table.
        let runc = "runtimes.runc.runtime_type = 'io.containerd.runc.v2'\n";
        node.write(CONFIG, node.read(CONFIG)? + runc)?;
    }
    scene.boot(std::slice::from_ref(&node))?;
    scene.pod(&node, None)?.delete()?;
    eventually("the layers to go", || {
        node.sh("ctr -n k8s.io images check | grep 'busybox.*incomplete'")
    })?;
    Ok(node)
}

pub(super) fn property(node: &Node<'_>, unit: &str, name: &str) -> Result<u64> {
    Ok(node.run(&["systemctl", "show", "--value", "--property", name, unit])?.trim().parse()?)
}

fn nydus_serves_pods_survives_a_reboot_and_is_removed(scene: &Scene<'_>) -> Result {
    let node = node_that_discards_layers(scene, V1_7)?;
    let before = node.files()?;
    let runtime = with_nydus(scene)?;
    runtime.install()?;
    let run_pod = || {
        let pod = scene.pod(&node, Some(&runtime.name))?;
        node.sh(&format!("grep 'rootfs overlay.*upperdir={DATA}/' /proc/mounts"))?;
        pod.delete()
    };
    run_pod()?;

    let first = property(&node, UNIT, "MainPID")?;
    node.run(&["kill", "-KILL", &first.to_string()])?;
    eventually("systemd to start it again", || -> Result {
        let now = property(&node, UNIT, "MainPID")?;
        expect(now != 0 && now != first, now)
    })?;

    scene.reboot(&node)?;
    runtime.wait_until_ready_on(&node)?;
    let was_up = property(&node, UNIT, "ActiveEnterTimestampMonotonic")?;
    assert!(
        (1..=property(&node, "containerd", "ExecMainStartTimestampMonotonic")?).contains(&was_up)
    );
    run_pod()?;

    runtime.delete()?;
    node.sh("! journalctl --output=cat _PID=1 | grep -i reload >&2")?;
    node.sh(&format!("! pgrep -x nydus && test -s {DATA}/metadata.db"))?;
    node.assert_is_clean(&before)?;
    // containerd remembers the snapshots, so a second install works only if their data stayed.
    runtime.install()?;
    run_pod()?;
    an_upgrade_waits_only_for_its_pods(scene, &node, runtime)
}

fn a_class_that_is_only_listed_gets_the_layers_of_the_pause_image(scene: &Scene<'_>) -> Result {
    let node = node_that_discards_layers(scene, V1_7)?;
    let mut runtime = with_nydus(scene)?;
    runtime.spec["classes"][0]["verify"] = json!("Handler");
    runtime.install()?;
    node.sh("ctr -n k8s.io images check | grep 'busybox.* complete'")?;
    scene.pod(&node, Some(&runtime.name))?.delete()
}

fn discarded_layers_come_back_on_containerd_1_7(scene: &Scene<'_>) -> Result {
    discarded_layers_come_back(scene, V1_7)
}

fn discarded_layers_come_back_on_containerd_2_1(scene: &Scene<'_>) -> Result {
    discarded_layers_come_back(scene, V2_1)
}

/// Three images have lost their layers: one is in use, one is idle, and no registry has the third.
fn discarded_layers_come_back(scene: &Scene<'_>, version: Containerd) -> Result {
    let node = node_that_discards_layers(scene, version)?;
    let push = |short: &str| -> Result<String> {
        // The layer takes several requests to write.
        let filler = short.repeat(1 << 20).into_bytes();
        let image = scene.lab.busybox()?.layer().file("filler", 0o644, filler).uncompressed();
        Ok(scene.lab.push_images(&[image], &format!("{}:1", scene.name(short)))?)
    };
    let (used, idle, lost) = (push("used")?, push("idle")?, push("lost")?);
    let bystander = scene.pod_of(&node, "bystander", None, json!({"image": used}))?;
    for (short, image) in [("idle", &idle), ("lost", &lost)] {
        scene.pod_of(&node, short, None, json!({"image": image}))?.delete()?;
    }
    let ctr = "ctr -n k8s.io images";
    let preloaded = format!("{REGISTRY}/{}:1", scene.name("preloaded"));
    node.sh(&format!("{ctr} tag {lost} {preloaded}"))?;
    node.sh(&format!("{ctr} rm --sync $({ctr} ls -q | grep '/{}[:@]')", scene.name("lost")))?;
    for image in [&used, &idle, &preloaded] {
        eventually("the layers to go", || {
            node.sh(&format!("{ctr} check | grep '^{image} .*incomplete'"))
        })?;
    }

    let runtime = with_nydus(scene)?;
    runtime.install()?;
    // This collects the garbage, which must leave the layers alone.
    node.sh("ctr -n k8s.io leases create --id sweep; ctr -n k8s.io leases rm --sync sweep")?;
    for (short, image) in [("used-again", &used), ("idle-again", &idle)] {
        let container = json!({"image": image, "imagePullPolicy": "Never"});
        scene.pod_of(&node, short, Some(&runtime.name), container)?.delete()?;
    }
    let mut logs = String::new();
    for pod in scene.our_pods(node.name())? {
        logs += &scene.log_of(pod["metadata"]["name"].as_str().unwrap())?;
    }
    expect(logs.contains(&format!("the image {preloaded} lacks its layers")), logs)?;
    let container = json!({"image": preloaded, "imagePullPolicy": "Never"});
    scene.pod_of(&node, "preloaded", None, container)?.delete()?;
    bystander.assert_undisturbed()
}

fn an_upgrade_waits_only_for_its_pods(
    scene: &Scene<'_>,
    node: &Node<'_>,
    mut runtime: Runtime<'_>,
) -> Result {
    let bystander = scene.pod_with(node, "bystander", None, json!({}))?;
    let pod = scene.pod_with(node, "user", Some(&runtime.name), json!({}))?;
    let old = property(node, UNIT, "MainPID")?;
    runtime.spec["snapshotters"][0]["env"] = json!({"RELEASE": "2"});
    runtime.apply()?;
    runtime.wait_until_it_says(&format!("may be needed by default/{};", pod.name))?;
    assert_eq!(property(node, UNIT, "MainPID")?, old);
    pod.assert_undisturbed()?;
    pod.delete()?;
    runtime.wait_until_ready_on(node)?;
    assert_ne!(property(node, UNIT, "MainPID")?, old);
    bystander.assert_undisturbed()
}

fn a_snapshotter_that_does_not_serve_is_undone(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V2_1)?;
    let before = node.files()?;
    let daemon = node.containerd_pid()?;
    let mut runtime = with_nydus(scene)?;
    let working = runtime.spec.clone();
    let refuse = |runtime: &mut Runtime<'_>| -> Result {
        runtime.spec["snapshotters"][0]["command"][1] = json!("--no-such-flag");
        let refusal = node.refusal_of(runtime)?;
        expect(refusal.contains(&format!("journalctl -u {UNIT}")), refusal)
    };
    refuse(&mut runtime)?;
    node.assert_is_clean(&before)?;
    assert_eq!(node.containerd_pid()?, daemon);

    runtime.spec = working;
    let manifest = node.save(&runtime)?;
    node.installer_json(&["apply", "-f", &manifest])?;
    // The snapshotter keeps running without its socket, so only a restart repairs it.
    node.run(&["rm", SOCKET])?;
    node.installer_json(&["apply", "-f", &manifest])?;
    node.run(&["test", "-S", SOCKET])?;
    let installed = node.files()?;
    refuse(&mut runtime)?;
    node.assert_files_are(&installed)?;
    let snapshots = "ctr snapshots --snapshotter nydus";
    eventually("the old one to serve", || node.sh(&format!("{snapshots} prepare test")))?;
    node.sh(&format!("{snapshots} delete test"))?;
    node.installer_json(&["remove", "--all"])?;
    node.assert_is_clean(&before)
}

fn a_snapshotter_that_lost_its_socket_is_restarted_only_once_its_pods_are_gone(
    scene: &Scene<'_>,
) -> Result {
    let node = scene.node(V2_1)?;
    let runtime = with_nydus(scene)?;
    runtime.install()?;
    let pod = scene.pod(&node, Some(&runtime.name))?;
    let old = property(&node, UNIT, "MainPID")?;
    node.run(&["rm", SOCKET])?;
    runtime.wait_for_report(&node, |report| {
        report["message"].as_str().is_some_and(|message| message.contains("has lost its socket"))
    })?;
    assert_eq!(property(&node, UNIT, "MainPID")?, old);
    pod.assert_undisturbed()?;
    pod.delete()?;
    runtime.wait_until_ready_on(&node)?;
    node.run(&["test", "-S", SOCKET])?;
    runtime.delete()
}
