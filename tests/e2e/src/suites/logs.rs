//! `shimwright logs` shows what was printed at a failure, for as long as that failure stands.

use serde_json::Value;
use shimwright_lab::Containerd::V1_7;
use shimwright_lab::Node;

use super::repairs::replace_installer;
use crate::Result;
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::{Runtime, assert_mentions, wrapper};
use crate::scene::Scene;

tests![; Slow: a_failures_logs_outlast_its_installer_and_go_with_the_fix];

/// A line of shell for a [`wrapper`] that creates no container. Its cause is followed by more than a
/// message quotes, and by a secret.
const EXPLAINS_AT_LENGTH: &str = r#"case "$*" in *create*) { echo the flux capacitor is missing; seq 1000 1200; echo password=hunter2; } >&2; exit 1; esac"#;

/// Has containerd's unit fail, and print why, once the config has Shimwright's handler.
const FAILS_WITH_OUR_HANDLER: &str = "[Service]\nExecStartPre=/bin/sh -c 'if grep -rq /opt/shimwright /etc/containerd; then \
    echo level=debug msg=hunter2; echo the warp core is offline; sleep 1; exit 1; fi'\n";

/// How the command has ended.
struct Ended {
    code: Option<i32>,
    printed: String,
}

fn logs(scene: &Scene<'_>, runtime: &Runtime<'_>, flags: &[&str]) -> Result<Ended> {
    let arguments = [&["logs", runtime.name.as_str()][..], flags].concat();
    let output = scene.lab.client(&scene.product.cli, &arguments).output()?;
    Ok(Ended { code: output.status.code(), printed: String::from_utf8(output.stdout)? })
}

/// The one failure that the command shows for a node.
fn failure_on(scene: &Scene<'_>, runtime: &Runtime<'_>, node: &Node<'_>) -> Result<Value> {
    let Ended { code, printed } = logs(scene, runtime, &["--node", node.name(), "-o", "json"])?;
    assert!(code == Some(4) && !printed.contains("hunter2"), "{code:?}: {printed}");
    Ok(serde_json::from_str::<Value>(&printed)?["failures"][0].take())
}

fn assert_has_no_logs(scene: &Scene<'_>, runtime: &Runtime<'_>, node: &Node<'_>) -> Result {
    assert_eq!(runtime.report(node)?["logs"], Value::Null);
    let Ended { code, printed } = logs(scene, runtime, &[])?;
    assert!(code == Some(0) && printed.contains("kubectl logs"), "{code:?}: {printed}");
    Ok(())
}

fn a_failures_logs_outlast_its_installer_and_go_with_the_fix(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    node.amend_containerd(FAILS_WITH_OUR_HANDLER)?;
    let mut runtime = scene.wrapper("logs", "")?;
    runtime.apply()?;
    assert_mentions(&runtime.wait_for_failure(&node, "RestartFailed")?, "The change was undone");
    let failure = failure_on(scene, &runtime, &node)?;
    assert_mentions(&failure["logs"]["daemon"], "the warp core is offline");
    assert_mentions(&failure["logs"]["installer"], "undoing: restarting containerd.service");

    node.amend_containerd("")?;
    runtime.set_program(wrapper("# Another revision.").as_bytes())?;
    runtime.install()?;
    assert_has_no_logs(scene, &runtime, &node)?;

    runtime.set_program(wrapper(EXPLAINS_AT_LENGTH).as_bytes())?;
    runtime.apply()?;
    runtime.wait_for_failure(&node, "ProofFailed")?;
    assert_mentions(&runtime.report(&node)?["outlook"], "still works");
    let failure = failure_on(scene, &runtime, &node)?;
    assert_mentions(&failure["logs"]["runtime"], "the flux capacitor is missing");
    let of_runtime = scene.lab.get(&["noderuntime", &runtime.name])?["status"].to_string();
    assert!(!of_runtime.contains("flux capacitor"), "{of_runtime}");

    replace_installer(scene, &node)?;
    assert_eq!(failure_on(scene, &runtime, &node)?["logs"], failure["logs"]);
    let Ended { printed, .. } = logs(scene, &runtime, &[])?;
    assert!(printed.contains("the flux capacitor is missing"), "{printed}");
    assert_eq!(logs(scene, &runtime, &["--node", "no-such-node"])?.code, Some(1));

    runtime.set_program(wrapper("# Mended.").as_bytes())?;
    runtime.install()?;
    assert_has_no_logs(scene, &runtime, &node)
}
