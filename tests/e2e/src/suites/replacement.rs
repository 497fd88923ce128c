//! A node whose containerd is too old runs the one that a runtime supplies.

use serde_json::json;
use shimwright_lab::Containerd::{V1_6, V2_1};
use shimwright_lab::{Node, eventually};

use super::failures::assert_fails;
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::{FAILS_AFTER_TRIAL, GATE, Runtime};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    a_node_moves_to_a_newer_containerd_and_back_with_its_pods,
    a_killed_installer_leaves_the_nodes_own_containerd
];

fn needing_containerd_2<'a>(scene: &'a Scene<'_>, first: &str) -> Result<Runtime<'a>> {
    let mut runtime = scene.wrapper("new", first)?;
    let served = scene.lab.serve(&scene.name("containerd"), &scene.lab.containerd(V2_1)?)?;
    let supplied = json!({"url": served.url, "digest": served.digest, "to": "bin/containerd"});
    runtime.spec["artifacts"].as_array_mut().unwrap().push(supplied);
    runtime.spec["requires"] = json!({"containerd": ">=2"});
    runtime.spec["replaceContainerd"] = json!({"path": "bin"});
    Ok(runtime)
}

fn assert_runs(node: &Node<'_>, series: &str) -> Result {
    let version = node.sh("ctr --connect-timeout=5s version | grep -A1 Server")?;
    expect(version.contains(&format!(" {series}.")), version)
}

fn a_node_moves_to_a_newer_containerd_and_back_with_its_pods(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_6)?;
    let old = scene.pod(&node, None)?;
    let before = node.files()?;
    assert_fails(
        &needing_containerd_2(scene, FAILS_AFTER_TRIAL)?,
        &node,
        "ProofFailed",
        "failed its proof",
    )?;
    assert_runs(&node, "1.6")?;
    old.assert_undisturbed()?;

    let runtime = needing_containerd_2(scene, "")?;
    runtime.install()?;
    assert_runs(&node, "2.1")?;
    old.assert_undisturbed()?;
    scene.pod(&node, Some(&runtime.name))?.delete()?;
    let plain = scene.name("plain");
    scene.apply(json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": plain}, "handler": "runc"}))?;
    let new = scene.pod(&node, Some(&plain))?;

    runtime.delete()?;
    assert_runs(&node, "1.6")?;
    node.assert_is_clean(&before)?;
    for pod in [old, new] {
        pod.assert_undisturbed()?;
        pod.delete()?;
    }
    Ok(())
}

fn a_killed_installer_leaves_the_nodes_own_containerd(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_6)?;
    let manifest = node.save(&needing_containerd_2(scene, GATE)?)?;
    let before = node.files()?;
    node.run(&["systemd-run", "--unit=by-hand", "shimwright-installer", "apply", "-f", &manifest])?;
    node.wait_for_file("/root/waiting")?;
    assert_runs(&node, "2.1")?;
    node.sh("systemctl kill --signal=KILL by-hand; touch /root/go")?;
    eventually("the node's own containerd", || assert_runs(&node, "1.6"))?;
    node.wait_until_settled()?;

    // Once the change is confirmed, the supplied containerd also survives a reboot.
    node.installer_json(&["apply", "-f", &manifest])?;
    node.power_off()?;
    node.power_on()?;
    eventually("the supplied containerd", || assert_runs(&node, "2.1"))?;
    node.wait_until_settled()?;
    node.installer_json(&["remove", "--all"])?;
    assert_runs(&node, "1.6")?;
    node.assert_is_clean(&before)
}
