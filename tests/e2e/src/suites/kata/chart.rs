//! What the chart adds for Kata: the monitor, and Node Feature Discovery's rule.

use serde_json::{Value, json};
use shimwright_lab::Containerd::V1_7;
use shimwright_lab::{NAMESPACE, Run, eventually};

use crate::node::OnNode;
use crate::scene::Scene;
use crate::{Result, expect};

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

pub(super) fn the_monitor_follows_kata_and_the_rule_for_keys_is_accepted(
    scene: &Scene<'_>,
) -> Result {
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
