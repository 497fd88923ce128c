//! Nodes that another installer has set up, and the NodeRuntimes that `import` makes for them.

use serde_json::{Value, json};
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::{Node, Run, eventually};

use super::catalog::as_runc_shim;
use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::Runtime;
use crate::scene::Scene;
use crate::{Result, expect, payloads};

tests![
    kata_deploys_node_is_taken_over_under_its_pods,
    runtime_class_managers_node_is_taken_over_under_its_pods,
    the_api_server_accepts_every_import
];

fn import(scene: &Scene<'_>, source: &[u8], flags: &[&str]) -> Result<Value> {
    let mut command = scene.lab.client(&scene.product.cli, &["import", "-o", "json", "-f", "-"]);
    Ok(serde_json::from_str(&command.args(flags).feed(source)?)?)
}

fn imported<'a>(scene: &'a Scene<'_>, source: &Value) -> Result<Runtime<'a>> {
    Ok(scene.runtime("imported", import(scene, source.to_string().as_bytes(), &[])?["spec"].take()))
}

/// Leaves a shim, a config and a RuntimeClass on the node and in the cluster, as another installer
/// does.
fn set_up(scene: &Scene<'_>, node: &Node<'_>, shim: &str, class: &str, config: &str) -> Result {
    node.write_program(shim, scene.lab.runc_shim(node.spec.containerd)?)?;
    node.write(&format!("{CONFIG}.bak"), node.read(CONFIG)?)?;
    node.write(CONFIG, config)?;
    node.sh("systemctl restart containerd")?;
    scene.apply(json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": class}, "handler": class}))
}

fn kata_deploys_node_is_taken_over_under_its_pods(scene: &Scene<'_>) -> Result {
    const SHIM: &str = "/opt/kata/bin/containerd-shim-kata-v2";
    const DROP_IN: &str = "/opt/kata/containerd/config.d/kata-deploy.toml";
    const LABEL: &str = "katacontainers.io/kata-runtime";
    let node = scene.node(V2_1)?;
    let class = scene.name("kata-qemu");
    let table = format!("[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.{class}]");
    node.write(DROP_IN, format!("version = 2\n{table}\nruntime_type = 'io.containerd.runc.v2'\nruntime_path = '{SHIM}'\n"))?;
    node.write("/opt/kata/share/defaults/theirs", "")?;
    set_up(
        scene,
        &node,
        SHIM,
        &class,
        &format!("imports = ['{DROP_IN}']\n{}", node.read(CONFIG)?),
    )?;
    node.sh("touch /dev/kvm")?;
    let node_object = format!("node/{}", node.name());
    scene.kubectl(&["label", &node_object, &format!("{LABEL}=true")])?;
    let old = scene.pod(&node, Some(&class))?;
    let before = node.files()?;

    let mut runtime = imported(
        scene,
        &json!({"shims": {"disableAll": true, "qemu": {"enabled": true}, "qemu-se": {"enabled": true}}}),
    )?;
    payloads::mirror_kata(scene.lab, runtime.spec["artifacts"][0]["image"].as_str().unwrap())?;
    runtime.spec["classes"][0]["name"] = json!(class);
    runtime.spec["classes"][1]["name"] = json!(scene.name("elsewhere"));
    runtime.spec["snapshotters"] = json!([]);
    // The runc shim starts no sandbox under Kata's type, so this try is undone.
    runtime.apply()?;
    runtime.wait_for_failure(&node, "ProofFailed")?;
    node.assert_files_are(&before)?;

    as_runc_shim(&mut runtime);
    runtime.install()?;
    old.assert_undisturbed()?;
    node.sh("test -L /opt/kata/bin -a -e /opt/kata/share.before-shimwright/defaults/theirs")?;
    let new = scene.pod_with(&node, "new", Some(&class), json!({}))?;
    assert!(new.shim()?.starts_with("/opt/shimwright/"));

    // The test now does what kata-deploy does as it is uninstalled, in its order. The installer
    // is held meanwhile, so that no repair brings the old pod's shim back in time.
    scene.kubectl(&["label", &node_object, &format!("{LABEL}-")])?;
    node.sh("pkill -STOP -x shimwright-inst")?;
    node.sh(&format!("cp {CONFIG}.bak {CONFIG}; rm -rf /opt/kata; systemctl restart containerd"))?;
    node.sh("pkill -CONT -x shimwright-inst")?;
    scene.kubectl(&["delete", "runtimeclass", &class])?;
    eventually("a repair", || node.sh(&format!("test -e {SHIM}; grep -q {class} {CONFIG}")))?;
    runtime.wait_for("Ready", "Proven")?;
    scene.pod_with(&node, "last", Some(&class), json!({}))?;
    // kata-deploy's classes gave their pods a selector for this label, so the label must come back.
    eventually("the label to be back", || -> Result {
        let labels = scene.node_object(&node)?["metadata"]["labels"].take();
        expect(labels[LABEL] == "true", &labels)
    })?;
    new.assert_undisturbed()?;
    old.assert_undisturbed()?;
    old.delete()
}

fn runtime_class_managers_node_is_taken_over_under_its_pods(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let name = scene.name("spin-v2");
    let file = format!("containerd-shim-{name}");
    let clean = node.read(CONFIG)?;
    let runtimes = "plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes";
    let theirs = format!(
        "\n# RCM runtime config for {name}\n[{runtimes}.{name}]\nruntime_type = \"/opt/rcm/bin/{file}\"\n"
    );
    let runc = if clean.contains(".runc]") {
        String::new()
    } else {
        format!("[{runtimes}.runc]\nruntime_type = 'io.containerd.runc.v2'\n")
    };
    set_up(scene, &node, &format!("/opt/rcm/bin/{file}"), &name, &[clean, runc, theirs].concat())?;
    let old = scene.pod(&node, Some(&name))?;

    let url = scene.lab.serve(&file, &scene.lab.runc_shim(V1_7)?)?.url;
    let spec = json!({"fetchStrategy": {"anonHttp": {"location": url}}, "runtimeClass": {"name": name, "handler": name}});
    let shim = json!({"apiVersion": "runtime.spinkube.dev/v1alpha1", "kind": "Shim", "metadata": {"name": name}, "spec": spec});
    imported(scene, &shim)?.install()?;
    assert!(!node.read(CONFIG)?.contains("/opt/rcm"));
    node.sh("rm -r /opt/rcm; systemctl restart containerd")?;
    let new = scene.pod_with(&node, "new", Some(&name), json!({}))?;
    assert!(new.shim()?.starts_with("/opt/shimwright/"));
    old.assert_undisturbed()?;
    old.delete()
}

fn the_api_server_accepts_every_import(scene: &Scene<'_>) -> Result {
    let mut sources = vec![b"{shims: {}, debug: true}".to_vec()];
    for entry in scene.product.source.join("crates/import/tests/sources").read_dir()? {
        sources.push(std::fs::read(entry?.path())?);
    }
    for source in sources {
        let mut objects = import(scene, &source, &["--offline"])?;
        // The Shim lunatic-v1 is left out. It has no digest in its source, and nothing is at its
        // URL.
        if let Some(items) = objects.get_mut("items").and_then(Value::as_array_mut) {
            items.retain(|item| item["metadata"]["name"] != "lunatic-v1");
        }
        scene.validate(&objects.to_string())?;
    }
    Ok(())
}
