//! What the API server itself accepts and refuses.

use serde_json::{Value, json};
use shimwright_lab::Run;

use crate::Result;
use crate::harness::tests;
use crate::runtime::condition;
use crate::scene::Scene;

tests![a_bad_spec_is_refused_at_once, a_runtime_that_selects_no_node_says_so];

fn a_bad_spec_is_refused_at_once(scene: &Scene<'_>) -> Result {
    let class = |more: Value| {
        let mut class = json!({"name": "a", "ociRuntime": {"path": "program"}});
        class.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        ("classes", json!([class]))
    };
    let mapping = |field: &str, value: Value| {
        let mut mapping = json!({"regexp": ".", "image": "a:1", "load": [{"name": "a"}]});
        mapping[field] = value;
        ("kernelModules", json!({"mappings": [mapping]}))
    };
    let cases = [
        (class(json!({"existing": {}})), "exactly one"),
        (class(json!({"ociRuntime": {"path": "../out"}})), "ociRuntime.path"),
        (class(json!({"name": "Not_A_Name"})), "classes[0].name"),
        (class(json!({"aliases": ["a"]})), "alias"),
        (class(json!({"ociRuntim": {}})), "ociRuntim"),
        (("artifacts", json!([{"url": "https://example.com/a"}])), "digest"),
        (("artifacts", json!([{"url": "https://example.com/a", "digest": "md5:00"}])), "digest"),
        (class(json!({"overhead": {"cpus": 1}})), "overhead takes"),
        (("artifacts", json!([])), "needs artifacts"),
        (("rollout", json!({"timeout": "10"})), "length of time"),
        (("rollout", json!({"maxFailures": 0})), "maxFailures"),
        (
            ("scheduling", json!({"nodeLabels": {"shimwright.dev/installer": "x"}})),
            "not under shimwright.dev",
        ),
        (("scheduling", json!({"nodeLabels": {"a b": "x"}})), "must be a label's"),
        (
            ("artifacts", json!([{"image": "a/b:1", "url": "https://example.com/a"}])),
            "exactly one of url and image",
        ),
        (("artifacts", json!([{"image": "https://example.com/a"}])), "artifacts[0].image"),
        (("artifacts", json!([{"image": "a/b:1", "signature": {"cosignKey": "a"}}])), "cosignKey"),
        (mapping("regexp", json!("(")), "regular expression"),
        (mapping("image", json!("a:$(root)")), "no variable but"),
        (mapping("load", json!([{"name": "a.ko"}])), "no '.ko'"),
        (mapping("build", json!({"dockerfileConfigMap": "a"})), "needs $(kernel)"),
        (("devicePlugin", json!({"resource": "onload", "count": 1})), "a domain and a name"),
        (("devicePlugin", json!({"resource": "a.b/c", "count": 0})), "devicePlugin.count"),
        (("files", json!([{"path": "a"}])), "content and copyFrom"),
        (("links", json!([{"path": "a", "target": "."}])), "links[0].path"),
        (("requires", json!({"kernel": "("})), "regular expression"),
        (("requires", json!({"containerd": "new"})), "requires.containerd"),
        (("requires", json!({"cgroupVersion": 3})), "requires.cgroupVersion"),
        (("requires", json!({"cgroupVersionFor": "systemd"})), "needs requires.cgroupVersion"),
        (("replaceContainerd", json!({"path": "bin"})), "needs requires.containerd"),
        (("hooks", json!({"preInstall": {"command": ["a"], "env": {"a=b": "c"}}})), "a key"),
        (("scheduling", json!({"startupTaints": ["a b"]})), "label's key"),
        (("rollout", json!({"maxUnavailable": 0})), "maxUnavailable"),
    ];
    for ((field, value), words) in cases {
        let mut runtime = scene.oci_runtime("bad", b"")?;
        runtime.spec[field] = value;
        let refusal = runtime.apply().expect_err(&runtime.spec.to_string()).to_string();
        assert!(refusal.contains(words), "{refusal} does not say {words:?}");
    }
    Ok(())
}

fn a_runtime_that_selects_no_node_says_so(scene: &Scene<'_>) -> Result {
    let runtime = scene.crun()?;
    runtime.apply()?;
    runtime.wait_until("reported", |status| condition(status, "Ready")["reason"] == "NoNodes")?;
    assert!(!runtime.has_class()?);

    let mut manifest = runtime.manifest();
    manifest["metadata"]["labels"] = json!({"scene": scene.id});
    // It fails if the stored object differs from what was applied.
    scene.lab.kubectl(&["diff", "--filename=-"]).feed(manifest.to_string().as_bytes())?;
    runtime.delete()
}
