//! The labels that pods select, and how new pods are kept off a node.

use serde_json::json;
use shimwright_lab::{BUSYBOX_IMAGE, eventually};

use super::lifecycle::assert_nothing_is_left;
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::{assert_mentions, condition, wrapper};
use crate::scene::Scene;
use crate::{Result, expect};

tests![a_bound_pod_keeps_its_label_through_a_reboot_a_typo_and_a_removal];

/// Starts a pod that is bound, and gets no sandbox, since its volume does not exist.
fn bind_a_waiting_pod(scene: &Scene<'_>, class: &str) -> Result<String> {
    let name = scene.name("waiting");
    scene.apply(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {
            "runtimeClassName": class,
            "terminationGracePeriodSeconds": 0,
            "volumes": [{"name": "missing", "configMap": {"name": name}}],
            "containers": [{
                "name": "main",
                "image": BUSYBOX_IMAGE,
                "volumeMounts": [{"name": "missing", "mountPath": "/missing"}],
            }],
        },
    }))?;
    eventually("the pod to be bound", || {
        expect(scene.lab.get(&["pod", &name])?["spec"]["nodeName"].is_string(), "no node")
    })?;
    Ok(name)
}

fn a_bound_pod_keeps_its_label_through_a_reboot_a_typo_and_a_removal(scene: &Scene<'_>) -> Result {
    let node = &scene.fleet(1)?[0];
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    let mut pod = scene.pod(node, Some(&runtime.name))?;
    scene.reboot(node)?;
    pod.wait_until_it_runs_again()?;
    runtime.wait_until_ready_on(node)?;

    let selector = runtime.spec["nodeSelector"].take();
    runtime.spec["nodeSelector"] = json!({"matchLabels": {"sceen": scene.id}});
    runtime.apply()?;
    let status = runtime.wait_for("Stalled", "NoNodes")?;
    assert_mentions(&condition(&status, "Ready")["message"], "matches no Linux node");
    assert_eq!(status["nodes"], json!({"total": 1, "updated": 1, "ready": 1}));
    let waiting = bind_a_waiting_pod(scene, &runtime.name)?;
    runtime.spec["nodeSelector"] = selector;
    runtime.install()?;

    runtime.start_deleting()?;
    let status = runtime.wait_until_it_says(&pod.name)?;
    assert_eq!(status["nodes"]["ready"], 0);
    let class = scene.lab.get(&["runtimeclass", &runtime.name])?;
    assert_eq!(class["scheduling"]["nodeSelector"]["shimwright.dev/closed"], "true");
    node.sh("systemctl restart kubelet")?;
    // The kubelet has admitted the old pods again by the time that it starts a new pod.
    scene.pod(node, None)?;
    pod.assert_undisturbed()?;

    pod.delete()?;
    runtime.wait_until_it_says(&format!("in use by default/{waiting}"))?;
    assert!(runtime.is_ready_on(node)? && runtime.program_on(node) == wrapper(""));
    runtime.spec["removal"] = json!({"pods": "Evict"});
    runtime.apply()?;
    runtime.wait_until_gone()?;
    assert_eq!(scene.kubectl(&["get", "pod", &waiting, "--ignore-not-found"])?, "");
    assert_nothing_is_left(scene, node)
}
