//! The objects of a large cluster.

use serde_json::{Value, json};
use shimwright_api::NodeRuntime;

use crate::error::Result;
use crate::product::Product;

pub(crate) const BOOT: &str = "3f2b8c1e-5d4a-4e6f-9a7b-0c1d2e3f4a5b";

pub(crate) fn node_name(number: usize) -> String {
    format!("ip-10-0-{}-{}.eu-west-1.compute.internal", number / 250, number % 250)
}

/// A Node of about 10 KB, with 25 labels and 50 images.
pub(crate) fn node(number: usize) -> Value {
    let name = node_name(number);
    let mut labels = json!({"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "kubernetes.io/hostname": name});
    for label in 0..22 {
        labels[format!("feature.node.example.com/property-{label}")] =
            json!(format!("value-{}", number % (label + 1)));
    }
    let image = |index: usize| {
        let names = [
            format!("registry.example.com/app-{index}@sha256:{index:064x}"),
            format!("registry.example.com/app-{index}:1"),
        ];
        json!({"names": names, "sizeBytes": 100_000_000})
    };
    let condition = |kind: &str| {
        let status = if kind == "Ready" { "True" } else { "False" };
        json!({"type": kind, "status": status, "reason": "KubeletSaysSo", "lastHeartbeatTime": "2026-01-01T00:00:00Z"})
    };
    let resources = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
    json!({
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": (["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(condition)),
            "images": Vec::from_iter((0..50).map(image)),
            "nodeInfo": {"bootID": BOOT, "kernelVersion": "6.12.0", "containerRuntimeVersion": "containerd://2.1.0"},
        },
    })
}

pub(crate) fn pod(number: usize) -> Value {
    json!({
        "metadata": {"name": format!("app-{number}"), "labels": {"app": "app"}},
        "spec": {"nodeName": node_name(number / 10), "containers": [{"name": "app", "image": "registry.example.com/app:1"}]},
    })
}

/// The catalog's Kata under another name, with nothing left to resolve.
pub(crate) fn kata(product: &Product, name: &str) -> Result<NodeRuntime> {
    let mut runtime: Value = serde_saphyr::from_str(&std::fs::read_to_string(
        product.source.join("deploy/catalog/kata.yaml"),
    )?)?;
    runtime["metadata"]["name"] = json!(name);
    let spec = &mut runtime["spec"];
    // The figures are for one artifact, two classes and one alias, which every node gets.
    let mut artifact = spec["artifacts"][0].take();
    artifact["arch"].take();
    artifact["digest"] = json!(format!("sha256:{:064}", 0));
    spec["artifacts"] = json!([artifact]);
    let mut classes = [spec["classes"][0].take(), spec["classes"][1].take()];
    for (class, hypervisor) in classes.iter_mut().zip(["qemu", "clh"]) {
        class["name"] = json!(format!("{name}-{hypervisor}"));
        class["aliases"] = json!([]);
        class["requires"] = json!({});
        class["nodeSelector"] = json!({});
    }
    classes[0]["aliases"] = json!([name]);
    spec["classes"] = json!(classes);
    spec["rollout"] = json!({"maxUnavailable": "100%"});
    Ok(serde_json::from_value(runtime)?)
}
