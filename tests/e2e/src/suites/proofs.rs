//! Which runtimes get the probe sandbox, which is on the node's network.
//!
//! Each program here fails at once, so an install that succeeds has started no sandbox under it.

use serde_json::json;
use shimwright_lab::Containerd::V2_1;
use shimwright_lab::Node;

use super::crio::crio_node;
use crate::Result;
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::Runtime;
use crate::scene::Scene;

tests![katas_rust_shim_is_never_given_the_nodes_network, nor_is_gvisor_or_any_shim_under_crio];

/// A binary that fails, and has these words in it.
fn failing_binary(words: &str) -> Result<Vec<u8>> {
    Ok([std::fs::read("/usr/bin/false")?, words.into()].concat())
}

fn assert_is_probed(node: &Node<'_>, runtime: &Runtime<'_>) -> Result {
    let refusal = node.refusal_of(runtime)?;
    assert!(refusal.contains("no sandbox starts"), "{refusal}");
    Ok(())
}

/// Neither as its own class, nor as one that names its handler as `existing`.
fn assert_is_not_probed(scene: &Scene<'_>, node: &Node<'_>, runtime: &Runtime<'_>) -> Result {
    let class = json!({"name": scene.name("again"), "handler": runtime.name, "existing": {}});
    let existing = scene.runtime("again", json!({"classes": [class]}));
    for runtime in [runtime, &existing] {
        let output = node.installer(&["apply", "-f", &node.save(runtime)?])?;
        let log = String::from_utf8(output.stderr)?;
        assert!(output.status.success() && log.contains("no sandbox proves it"), "{log}");
    }
    node.installer_json(&["remove", "--all"]).map(drop)
}

fn katas_rust_shim_is_never_given_the_nodes_network(scene: &Scene<'_>) -> Result {
    let (node, mut runtime) = (scene.bare_node(V2_1)?, scene.wrapper("vm", "")?);
    runtime.spec["classes"] = json!([{"name": runtime.name, "shim": {"path": "program"}}]);
    runtime.set_program(&failing_binary("Kata Containers containerd shim (Golang): id:")?)?;
    assert_is_probed(&node, &runtime)?;
    runtime.set_program(&failing_binary("Kata Containers containerd shim (Rust): id:")?)?;
    assert_is_not_probed(scene, &node, &runtime)?;
    runtime.set_program(b"#!/bin/sh\nexec /opt/kata/bin/shim \"$@\"\n")?;
    assert_is_not_probed(scene, &node, &runtime)
}

fn nor_is_gvisor_or_any_shim_under_crio(scene: &Scene<'_>) -> Result {
    let (node, mut runtime) = (crio_node(scene)?, scene.wrapper("sandboxed", "")?);
    runtime.set_program(&failing_binary("gvisor.dev/gvisor/runsc/cmd")?)?;
    assert_is_not_probed(scene, &node, &runtime)?;
    runtime.set_program(&failing_binary("")?)?;
    assert_is_probed(&node, &runtime)?;
    let shim = "containerd-shim-any-v2";
    runtime.spec["artifacts"][0]["to"] = json!(shim);
    runtime.spec["classes"] = json!([{"name": runtime.name, "shim": {"path": shim}}]);
    assert_is_not_probed(scene, &node, &runtime)
}
