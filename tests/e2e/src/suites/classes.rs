//! RuntimeClasses are kept as the spec says, and someone else's class is taken over only on
//! request.

use serde_json::{Value, json};
use shimwright_lab::eventually;

use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    a_class_is_repaired_and_follows_its_handler;
    Slow: someone_elses_class_is_a_conflict_unless_adopted,
];

fn wait_for_class(scene: &Scene<'_>, name: &str, holds: impl Fn(&Value) -> bool) -> Result {
    Ok(eventually(&format!("the class {name}"), || {
        let class = scene.lab.get(&["runtimeclass", name])?;
        expect(holds(&class), class)
    })?)
}

fn a_class_is_repaired_and_follows_its_handler(scene: &Scene<'_>) -> Result {
    let node = &scene.fleet(1)?[0];
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    let wanted = scene.lab.get(&["runtimeclass", &runtime.name])?["scheduling"].take();
    let edit = json!({"scheduling": null}).to_string();
    for damage in [&["delete", "--wait=false"][..], &["patch", "--type=merge", "--patch", &edit]] {
        scene.kubectl(&[damage, &["runtimeclass", &runtime.name]].concat())?;
        wait_for_class(scene, &runtime.name, |class| class["scheduling"] == wanted)?;
    }
    let handler = scene.name("renamed");
    let pod = scene.pod(node, Some(&runtime.name))?;
    let artifacts = runtime.spec["artifacts"].clone();
    runtime.spec["classes"][0]["handler"] = json!(handler);
    runtime.spec["removal"] = json!({"timeout": "1s"});
    runtime.spec["artifacts"][0]["digest"] = json!(shimwright_image::sha256(b""));
    runtime.apply()?;
    runtime.wait_for("Stalled", "PodsRunning")?;
    pod.delete()?;
    runtime.wait_for("Stalled", "FailedToInstall")?;
    eventually("the old handler to serve again", || {
        expect(runtime.is_ready_on(node)?, "no label")
    })?;
    runtime.spec["artifacts"] = artifacts;
    runtime.install()?;
    wait_for_class(scene, &runtime.name, |class| class["handler"] == handler)?;
    scene.pod(node, Some(&runtime.name)).map(drop)
}

fn someone_elses_class_is_a_conflict_unless_adopted(scene: &Scene<'_>) -> Result {
    let node = &scene.fleet(1)?[0];
    let mut runtime = scene.wrapper("runc", "")?;
    let name = runtime.name.clone();
    let entry = |name: &str| {
        format!(
            "[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.{name}]\nruntime_type = 'io.containerd.runc.v2'\n"
        )
    };
    node.write(CONFIG, node.read(CONFIG)? + &entry("runc") + &entry(&name))?;
    node.sh("systemctl restart containerd")?;
    scene.apply(json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": name}))?;
    let pod = scene.pod(node, Some(&name))?;
    let before = node.files()?;
    runtime.apply()?;
    runtime.wait_for("Stalled", "Conflict")?;
    node.assert_files_are(&before)?;

    runtime.spec["classes"][0]["adopt"] = json!(true);
    runtime.install()?;
    wait_for_class(scene, &name, |class| {
        class["metadata"]["labels"]["shimwright.dev/runtime"] == name
    })?;
    pod.assert_undisturbed()?;

    let mut rival = scene.wrapper("rival", "")?;
    rival.spec["classes"] = json!([{"name": name, "handler": rival.name, "adopt": true, "ociRuntime": {"path": "program"}}]);
    rival.apply()?;
    rival.wait_until_it_says(&format!("belongs to the NodeRuntime {name}"))?;
    runtime.spec["classes"][0]["adopt"] = json!(false);
    runtime.apply()?;
    rival.wait_for("Ready", "Proven")?;
    runtime.wait_for("Stalled", "Conflict")?;
    wait_for_class(scene, &name, |class| class["handler"] == rival.name)
}
