//! A runtime's own jobs, under the real Job controller, garbage collector and admission policies.

use serde_json::{Value, json};
use shimwright_lab::{BUSYBOX_IMAGE, Containerd, NAMESPACE, eventually};

use crate::harness::tests;
use crate::runtime::wrapper;
use crate::scene::Scene;
use crate::{Result, expect};

tests![; Slow: jobs_run_before_the_first_node_and_after_the_last];

/// A job that exits with the code that its Secret has under `key`.
fn job(secret: &str, key: &str) -> Value {
    json!({
        "image": BUSYBOX_IMAGE,
        "command": ["/bin/sh", "-c", format!("exit $(echo ${key})")],
        "secretRef": secret,
        // The job runs on the operator's node, since any other node may be another test's.
        "nodeSelector": {"kubernetes.io/hostname": "operator"},
    })
}

fn jobs_run_before_the_first_node_and_after_the_last(scene: &Scene<'_>) -> Result {
    let node = scene.node(Containerd::V1_7)?;
    let secret = scene.name("cloud");
    let set_codes = |before: &str, after: &str| {
        scene.apply(json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret, "namespace": NAMESPACE},
            "stringData": {"BEFORE": before, "AFTER": after},
        }))
    };
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.spec["jobs"] =
        json!({"beforeFirstNode": job(&secret, "BEFORE"), "afterLastNode": job(&secret, "AFTER")});

    runtime.spec["jobs"]["beforeFirstNode"]["serviceAccountName"] = json!("shimwright-operator");
    runtime.apply()?;
    runtime.wait_until_it_says("a ServiceAccount of its own")?;

    set_codes("3", "4")?;
    runtime.spec["jobs"]["beforeFirstNode"] = job(&secret, "BEFORE");
    runtime.apply()?;
    runtime.wait_until_it_says("jobs.beforeFirstNode failed: it exited with 3")?;
    assert!(scene.lab.get(&["nodeinstallation", node.name()]).is_err());

    let name = runtime.name.as_str();
    let retry = |value: &str| {
        let patch = json!({"metadata": {"annotations": {"shimwright.dev/retry": value}}});
        scene.lab.patch(&format!("/apis/shimwright.dev/v1alpha1/noderuntimes/{name}"), &patch)
    };
    set_codes("0", "4")?;
    retry("1")?;
    assert!(runtime.wait_for("Ready", "Proven")?["preparedBy"].is_string());
    assert_eq!(runtime.program_on(&node), wrapper(""));

    scene.kubectl(&["delete", "noderuntime", name, "--cascade=foreground", "--wait=false"])?;
    runtime.wait_until_it_says("jobs.afterLastNode failed: it exited with 4")?;
    assert_eq!(runtime.program_on(&node), "");
    set_codes("0", "0")?;
    retry("2")?;
    runtime.wait_until_gone()?;

    let own = format!("--selector=shimwright.dev/runtime={name}");
    Ok(eventually("the Jobs to go", || {
        let left =
            scene.kubectl(&["get", "jobs", "--namespace", NAMESPACE, &own, "--output=name"])?;
        expect(left.is_empty(), left)
    })?)
}
