//! Nodes come and go.

use serde_json::{Value, json};
use shimwright_lab::Containerd::V1_7;
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{NodeSpec, eventually};

use super::lifecycle::assert_nothing_is_left;
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::{GATE, find, wrapper};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    a_pool_grows_from_zero_behind_a_startup_taint;
    Slow: a_new_node_gets_the_proven_revision_while_a_rollout_is_stalled,
];

fn a_new_node_gets_the_proven_revision_while_a_rollout_is_stalled(scene: &Scene<'_>) -> Result {
    let _old = scene.fleet(1)?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    runtime.set_program(wrapper("exit 1").as_bytes())?;
    runtime.apply()?;
    runtime.wait_for("Stalled", "FailedToInstall")?;
    // This name is too long for a label's value. The second node replaces the first under the same
    // name.
    let name = [scene.name("long"), "a".repeat(63), "b".repeat(63), "c".repeat(63)].join(".");
    for _ in 0..2 {
        let node = scene.create_node_as(NodeSpec::new(&name, V1_7, Cgroupfs))?;
        // The test registers the Node itself, because the kubelet would put the long name in a
        // label.
        node.set_kubelet("registerNode", json!(false))?;
        scene.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"kubernetes.io/os": "linux"}}}))?;
        scene.boot(std::slice::from_ref(&node))?;
        runtime.wait_until_ready_on(&node)?;
        assert_eq!(runtime.program_on(&node), wrapper(""));
        node.remove()?;
    }
    Ok(())
}

fn a_pool_grows_from_zero_behind_a_startup_taint(scene: &Scene<'_>) -> Result {
    let mut runtime = scene.wrapper("gated", GATE)?;
    runtime.spec["scheduling"] = json!({
        "mode": "NodeSelector",
        "startupTaints": ["example.com/starting"],
        "nodeLabels": {"example.com/runtime": "ready", "example.com/theirs": "ours"},
    });
    runtime.apply()?;
    eventually("a class with no node", || expect(runtime.has_class()?, "none"))?;
    let class = scene.lab.get(&["runtimeclass", &runtime.name])?;
    assert_eq!(class["scheduling"]["nodeSelector"], runtime.spec["nodeSelector"]["matchLabels"]);

    let node = scene.create_node(V1_7, Cgroupfs)?;
    let taints = json!([{"key": "example.com/starting", "effect": "NoSchedule"}, {"key": "pool", "effect": "PreferNoSchedule"}]);
    node.set_kubelet("registerWithTaints", taints)?;
    scene.boot(std::slice::from_ref(&node))?;
    scene.kubectl(&["label", "node", node.name(), "example.com/theirs=theirs"])?;
    let state = || -> Result<_> {
        let object = scene.node_object(&node)?;
        let has_taint = |key| !find(&object["spec"]["taints"], "key", key).is_null();
        let label = |key| object["metadata"]["labels"][key].clone();
        assert!(has_taint("pool") && label("example.com/theirs") == "theirs");
        Ok((has_taint("example.com/starting"), label("example.com/runtime")))
    };
    node.wait_for_file("/root/waiting")?;
    assert_eq!(state()?, (true, json!(null)));
    node.write("/root/go", "")?;
    let pod = scene.pod(&node, Some(&runtime.name))?;
    assert_eq!(state()?, (false, json!("ready")));

    // A selector that matches no node takes nothing away, not even from new pods.
    let pool = runtime.spec["nodeSelector"].take();
    runtime.spec["nodeSelector"] = json!({"matchLabels": {"nmae": "typo"}});
    runtime.apply()?;
    runtime.wait_for("Stalled", "NoNodes")?;
    scene.pod_with(&node, "new", Some(&runtime.name), json!({}))?.delete()?;
    runtime.spec["nodeSelector"] = pool;
    runtime.apply()?;

    let other = scene.name("other");
    let labels = json!({"kubernetes.io/os": "linux"});
    scene.apply(
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": other, "labels": labels}}),
    )?;
    scene.kubectl(&["label", "node", node.name(), "scene-"])?;
    let wait_for_steering = |effect: Value| {
        eventually("our taint", || {
            let taints = scene.node_object(&node)?["spec"]["taints"].take();
            expect(find(&taints, "key", "shimwright.dev/unavailable")["effect"] == effect, taints)
        })
    };
    wait_for_steering(json!("PreferNoSchedule"))?;
    runtime.wait_until_it_says(&pod.name)?;
    assert_eq!(state()?, (false, json!("ready")), "it went before the runtime's pods");
    pod.delete()?;
    assert_nothing_is_left(scene, &node)?;
    assert_eq!((state()?, runtime.program_on(&node)), ((false, json!(null)), String::new()));
    wait_for_steering(Value::Null)?;
    scene.kubectl(&["delete", "node", &other]).map(drop)
}
