//! An install that cannot work says why, and leaves the node as it was.

use serde_json::json;
use shimwright_lab::Containerd::{V1_6, V1_7, V2_1};
use shimwright_lab::Node;

use crate::Result;
use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::{FAILS_AFTER_TRIAL, Runtime, assert_mentions, find};
use crate::scene::Scene;

tests![
    a_bad_download_changes_nothing,
    a_binary_that_starts_no_pod_is_taken_off_again,
    a_restart_never_loads_a_harmful_edit_of_someone_elses,
    a_config_that_would_break_cri_is_never_loaded,
    a_config_that_breaks_cri_only_on_the_live_daemon_is_undone,
];

pub(super) fn assert_fails(
    runtime: &Runtime<'_>,
    node: &Node<'_>,
    reason: &str,
    words: &str,
) -> Result {
    let before = node.files()?;
    runtime.apply()?;
    let status = runtime.wait_until("FailedToInstall", |status| {
        find(&status["phases"], "phase", "FailedToInstall")["nodes"] == json!([node.name()])
    })?;
    assert_mentions(&find(&status["phases"], "phase", "FailedToInstall")["message"], words);
    assert_eq!(runtime.report(node)?["reason"], reason);
    assert!(!runtime.has_class()? && !runtime.is_ready_on(node)?);
    runtime.delete()?;
    node.assert_is_clean(&before)
}

fn a_bad_download_changes_nothing(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let daemon = node.containerd_pid()?;
    let mut tampered = scene.oci_runtime("tampered", b"#!/bin/sh\n")?;
    tampered.spec["artifacts"][0]["digest"] = json!(shimwright_image::sha256(b"other"));
    assert_fails(&tampered, &node, "DigestMismatch", &shimwright_image::sha256(b"#!/bin/sh\n"))?;

    let mut unreachable = scene.oci_runtime("unreachable", b"#!/bin/sh\n")?;
    unreachable.spec["artifacts"][0]["url"] = json!("http://10.77.0.1:1/program");
    assert_fails(&unreachable, &node, "DownloadFailed", "refused")?;
    assert_eq!(node.containerd_pid()?, daemon);
    Ok(())
}

fn a_binary_that_starts_no_pod_is_taken_off_again(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_6)?;
    let bystander = scene.pod(&node, None)?;
    let runtime = scene.wrapper("false", FAILS_AFTER_TRIAL)?;
    assert_fails(&runtime, &node, "ProofFailed", "failed its proof")?;
    bystander.assert_undisturbed()
}

fn a_config_that_would_break_cri_is_never_loaded(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let daemon = node.containerd_pid()?;
    // This is someone else's edit, which the running daemon has not read.
    let fatal =
        "  [plugins.\"io.containerd.grpc.v1.cri\".containerd]\n    snapshotter = \"none\"\n";
    node.write(CONFIG, node.read(CONFIG)? + fatal)?;
    assert_fails(&scene.crun()?, &node, "RehearsalFailed", "snapshotter")?;
    assert_eq!(node.containerd_pid()?, daemon);
    Ok(())
}

fn a_config_that_breaks_cri_only_on_the_live_daemon_is_undone(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let bystander = scene.pod(&node, None)?;
    break_containerd_once_it_has_our_handler(&node)?;
    assert_fails(&scene.crun()?, &node, "RestartFailed", "containerd.service")?;
    bystander.assert_undisturbed()
}

/// Makes containerd's unit fail once the config has Shimwright's handler. No rehearsal can foresee
/// this failure.
pub(super) fn break_containerd_once_it_has_our_handler(node: &Node<'_>) -> Result {
    let check = "[Service]\nExecStartPre=/bin/sh -c '! grep -r /opt/shimwright /etc/containerd'\n";
    node.amend_containerd(check)
}

fn a_restart_never_loads_a_harmful_edit_of_someone_elses(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let daemon = node.containerd_pid()?;
    let config = node.read(CONFIG)?;
    for (from, to, words) in
        [("busybox:1", "nope:1", "pause image"), ("/opt/cni/bin", "/nope", "CNI")]
    {
        node.write(CONFIG, config.replace(from, to))?;
        assert_fails(&scene.crun()?, &node, "NodeError", words)?;
    }
    assert_eq!(node.containerd_pid()?, daemon);
    Ok(())
}
