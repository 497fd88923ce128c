//! Nodes that another installer has set up, and the NodeRuntimes that `import` makes for them.

use serde_json::{Value, json};
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{Containerd, Node, Run, eventually};

use super::catalog::as_runc_shim;
use super::snapshotters::property;
use crate::harness::tests;
use crate::layouts::{self, Init, VERSION_3};
use crate::node::{CONFIG, OnNode};
use crate::pod::Pod;
use crate::runtime::Runtime;
use crate::scene::Scene;
use crate::{Result, expect, payloads};

tests![
    kata_deploys_node_is_taken_over_under_its_pods,
    runtime_class_managers_node_is_taken_over_under_its_pods,
    the_api_server_accepts_every_import;
    Slow: kata_deploys_drop_in_on_k3s_is_taken_over,
    kata_deploys_template_on_rke2_is_taken_over,
    a_pod_on_kata_deploys_nydus_outlives_the_takeover,
    a_container_that_shares_its_sandboxs_shim_is_taken_over_too,
];

/// The table of handlers, in config version 2.
const RUNTIMES: &str = "plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes";
const KATA_SHIM: &str = "/opt/kata/bin/containerd-shim-kata-v2";
const KATA_LABEL: &str = "katacontainers.io/kata-runtime";
/// From 4.1, kata-deploy's classes select this label too.
const INSTANCE_LABEL: &str = "kata-deploy.katacontainers.io/default";

fn import(scene: &Scene<'_>, source: &[u8], flags: &[&str]) -> Result<Value> {
    let mut command = scene.lab.client(&scene.product.cli, &["import", "-o", "json", "-f", "-"]);
    Ok(serde_json::from_str(&command.args(flags).feed(source)?)?)
}

fn imported<'a>(scene: &'a Scene<'_>, source: &Value) -> Result<Runtime<'a>> {
    Ok(scene.runtime("imported", import(scene, source.to_string().as_bytes(), &[])?["spec"].take()))
}

/// Has a running node use another installer's shim and config.
fn set_up(scene: &Scene<'_>, node: &Node<'_>, shim: &str, config: &str) -> Result {
    node.write_program(shim, scene.lab.runc_shim(node.spec.containerd)?)?;
    node.write(&format!("{CONFIG}.bak"), node.read(CONFIG)?)?;
    node.write(CONFIG, config)?;
    node.sh("systemctl restart containerd").map(drop)
}

/// A RuntimeClass whose handler has the same name.
fn runtime_class(name: &str) -> Value {
    json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": name})
}

/// kata-deploy's handler, in the table `runtimes`. No program on the node is named after its type.
fn kata_deploys_handler(runtimes: &str, class: &str) -> String {
    format!(
        "[{runtimes}.{class}]\nruntime_type = 'io.containerd.kata-qemu.v2'\nruntime_path = '{KATA_SHIM}'\n"
    )
}

/// Labels the node and makes a RuntimeClass as kata-deploy does, and starts a pod of that class.
fn kata_deploys_pod<'a>(scene: &'a Scene<'a>, node: &'a Node<'a>, class: &str) -> Result<Pod<'a>> {
    node.sh("touch /dev/kvm")?;
    let mut object = runtime_class(class);
    for label in [KATA_LABEL, INSTANCE_LABEL] {
        scene.kubectl(&["label", "node", node.name(), &format!("{label}=true")])?;
        object["scheduling"]["nodeSelector"][label] = json!("true");
    }
    scene.apply(object)?;
    let pod = scene.pod(node, Some(class))?;
    assert_eq!(pod.shim()?, KATA_SHIM);
    Ok(pod)
}

fn imported_kata<'a>(scene: &'a Scene<'_>, class: &str) -> Result<Runtime<'a>> {
    let mut runtime = imported(
        scene,
        &json!({"shims": {"disableAll": true, "qemu": {"enabled": true}, "qemu-se": {"enabled": true}}}),
    )?;
    payloads::mirror_kata(scene.lab, runtime.spec["artifacts"][0]["image"].as_str().unwrap())?;
    runtime.spec["classes"][0]["name"] = json!(class);
    runtime.spec["classes"][1]["name"] = json!(scene.name("elsewhere"));
    runtime.spec["snapshotters"] = json!([]);
    Ok(runtime)
}

/// Includes kata-deploy's own clean-up, which a plain `helm uninstall` runs.
fn kata_deploys_node_is_taken_over_under_its_pods(scene: &Scene<'_>) -> Result {
    const DROP_IN: &str = "/opt/kata/containerd/config.d/kata-deploy.toml";
    let node = scene.node(V2_1)?;
    let class = scene.name("kata-qemu");
    node.write(DROP_IN, format!("version = 2\n{}", kata_deploys_handler(RUNTIMES, &class)))?;
    node.write("/opt/kata/share/defaults/theirs", "")?;
    set_up(scene, &node, KATA_SHIM, &format!("imports = ['{DROP_IN}']\n{}", node.read(CONFIG)?))?;
    let old = kata_deploys_pod(scene, &node, &class)?;
    let before = node.files()?;

    // The runc shim starts no sandbox with Kata's options, so this try is undone. Its restarts find
    // the old container with no note of its shim, as on containerd 2.0.5 under Kata's own shim.
    let mut runtime = imported_kata(scene, &class)?;
    runtime.apply()?;
    runtime.wait_for_failure(&node, "ProofFailed")?;
    node.assert_files_are(&before)?;
    old.assert_undisturbed()?;

    as_runc_shim(&mut runtime);
    runtime.install()?;
    old.assert_undisturbed()?;
    node.sh("test -L /opt/kata/bin -a -e /opt/kata/share.before-shimwright/defaults/theirs")?;
    let new = scene.pod_with(&node, "new", Some(&class), json!({}))?;
    assert!(new.shim()?.starts_with("/opt/shimwright/"));

    // The test now does what kata-deploy does as it is uninstalled, in its order. The installer
    // is held meanwhile, so that no repair brings the old pod's shim back in time.
    for label in [KATA_LABEL, INSTANCE_LABEL] {
        scene.kubectl(&["label", "node", node.name(), &format!("{label}-")])?;
    }
    node.sh("pkill -STOP -x shimwright-inst")?;
    node.sh(&format!("cp {CONFIG}.bak {CONFIG}; rm -rf /opt/kata; systemctl restart containerd"))?;
    node.sh("pkill -CONT -x shimwright-inst")?;
    scene.kubectl(&["delete", "runtimeclass", &class])?;
    eventually("a repair", || node.sh(&format!("test -e {KATA_SHIM}; grep -q {class} {CONFIG}")))?;
    runtime.wait_for("Ready", "Proven")?;
    scene.pod_with(&node, "last", Some(&class), json!({}))?;
    // kata-deploy's classes gave their pods a selector for these labels, so they must come back.
    eventually("the labels to be back", || -> Result {
        let labels = scene.node_object(&node)?["metadata"]["labels"].take();
        expect(labels[KATA_LABEL] == "true" && labels[INSTANCE_LABEL] == "true", &labels)
    })?;
    new.assert_undisturbed()?;
    old.assert_undisturbed()?;
    old.delete()
}

/// Follows the guide, under which kata-deploy's clean-up does not run: of all that the pods use,
/// Helm deletes only the RuntimeClass. Then `units` are restarted, and the kubelet with them.
fn take_over_and_retire(scene: &Scene<'_>, node: &Node<'_>, old: &Pod<'_>, units: &str) -> Result {
    let class = scene.name("kata-qemu");
    let mut runtime = imported_kata(scene, &class)?;
    as_runc_shim(&mut runtime);
    runtime.install()?;
    scene.kubectl(&["delete", "runtimeclass", &class])?;
    old.assert_undisturbed()?;
    eventually("the class to be back", || scene.kubectl(&["get", "runtimeclass", &class]))?;

    node.sh(&format!("systemctl restart {units}"))?;
    // Once this pod runs, the new kubelet has admitted or failed the old one.
    let new = scene.pod_with(node, "new", Some(&class), json!({}))?;
    assert!(new.shim()?.starts_with("/opt/shimwright/"));
    old.assert_undisturbed()
}

/// From 3.28, kata-deploy writes a drop-in where k3s imports one.
fn kata_deploys_drop_in_on_k3s_is_taken_over(scene: &Scene<'_>) -> Result {
    let folder = "/var/lib/rancher/k3s/agent/etc/containerd/config-v3.toml.d";
    let node = scene.create_node(V2_1, Cgroupfs)?;
    let class = scene.name("kata-qemu");
    let base = format!("imports = ['{folder}/*.toml']\n{VERSION_3}");
    layouts::k3s(&node, "k3s", Init::Systemd("k3s.service"), &base)?;
    let runtimes = "plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes";
    node.write(&format!("{folder}/kata-deploy.toml"), kata_deploys_handler(runtimes, &class))?;
    node.write_program(KATA_SHIM, scene.lab.runc_shim(V2_1)?)?;
    scene.boot(std::slice::from_ref(&node))?;
    let old = kata_deploys_pod(scene, &node, &class)?;
    take_over_and_retire(scene, &node, &old, "k3s")?;
    old.delete()
}

/// Under containerd 1.x, an older kata-deploy copies the config to the template, and edits that.
fn kata_deploys_template_on_rke2_is_taken_over(scene: &Scene<'_>) -> Result {
    let template = "/var/lib/rancher/rke2/agent/etc/containerd/config.toml.tmpl";
    let node = scene.create_node(V1_7, Cgroupfs)?;
    let class = scene.name("kata-qemu");
    let base = with_runc(&node)?;
    layouts::k3s(&node, "rke2", Init::Systemd("rke2-agent.service"), &base)?;
    node.write(template, base + &kata_deploys_handler(RUNTIMES, &class))?;
    node.write_program(KATA_SHIM, scene.lab.runc_shim(V1_7)?)?;
    scene.boot(std::slice::from_ref(&node))?;
    let old = kata_deploys_pod(scene, &node, &class)?;
    take_over_and_retire(scene, &node, &old, "rke2-agent")?;
    old.delete()
}

fn a_pod_on_kata_deploys_nydus_outlives_the_takeover(scene: &Scene<'_>) -> Result {
    const NYDUS: &str = "nydus-for-kata-tee";
    // The rest of a lab node's disk is an overlay, which cannot hold another overlay's upper layer.
    const DATA: &str = "/var/lib/containerd/nydus";
    let node = scene.node(V1_7)?;
    let class = scene.name("kata-qemu");
    let program = format!("/opt/kata/{NYDUS}/containerd-nydus-grpc");
    let socket = format!("/run/{NYDUS}/containerd-nydus-grpc.sock");
    node.write_program(&program, scene.lab.nydus("containerd-nydus-grpc")?)?;
    // With no nydus daemon and no guest, the snapshotter keeps layers from which runc can run a pod.
    let flags = "--daemon-mode=none --fs-driver=nodev --log-to-stdout";
    let unit = format!("[Service]\nExecStart={program} --root {DATA} --address {socket} {flags}\n");
    node.enable(&format!("{NYDUS}.service"), &unit)?;
    node.sh(&format!("mkdir -p /run/{NYDUS}; systemctl daemon-reload; systemctl start {NYDUS}"))?;
    node.wait_for_file(&socket)?;
    let config = [
        with_runc(&node)?,
        kata_deploys_handler(RUNTIMES, &class),
        format!("snapshotter = '{NYDUS}'\n"),
        format!("[proxy_plugins.{NYDUS}]\ntype = 'snapshot'\naddress = '{socket}'\n"),
    ];
    set_up(scene, &node, KATA_SHIM, &config.concat())?;
    let old = kata_deploys_pod(scene, &node, &class)?;
    node.sh(&format!("grep 'rootfs overlay.*upperdir={DATA}/' /proc/mounts"))?;
    let snapshotter = property(&node, NYDUS, "MainPID")?;

    take_over_and_retire(scene, &node, &old, "containerd kubelet")?;
    assert_eq!(property(&node, NYDUS, "MainPID")?, snapshotter);
    node.sh(&format!("ctr -n k8s.io snapshots --snapshotter {NYDUS} list | grep Active"))?;
    old.delete()
}

/// The node's config with a runc handler, which containerd 1.x needs beside any other handler.
fn with_runc(node: &Node<'_>) -> Result<String> {
    Ok(format!("{}[{RUNTIMES}.runc]\nruntime_type = 'io.containerd.runc.v2'\n", node.read(CONFIG)?))
}

fn runtime_class_managers_node_is_taken_over_under_its_pods(scene: &Scene<'_>) -> Result {
    take_over_from_runtime_class_manager(scene, V1_7)
}

/// containerd 2 notes no shim for such a container, and would look for it at its `runtime_type`.
fn a_container_that_shares_its_sandboxs_shim_is_taken_over_too(scene: &Scene<'_>) -> Result {
    take_over_from_runtime_class_manager(scene, V2_1)
}

fn take_over_from_runtime_class_manager(scene: &Scene<'_>, containerd: Containerd) -> Result {
    let node = scene.node(containerd)?;
    let name = scene.name("spin-v2");
    let file = format!("containerd-shim-{name}");
    let theirs = format!(
        "\n# RCM runtime config for {name}\n[{RUNTIMES}.{name}]\nruntime_type = \"/opt/rcm/bin/{file}\"\n"
    );
    set_up(scene, &node, &format!("/opt/rcm/bin/{file}"), &(with_runc(&node)? + &theirs))?;
    scene.apply(runtime_class(&name))?;
    let old = scene.pod(&node, Some(&name))?;

    let url = scene.lab.serve(&file, &scene.lab.runc_shim(containerd)?)?.url;
    let spec = json!({"fetchStrategy": {"anonHttp": {"location": url}}, "runtimeClass": {"name": name, "handler": name}});
    let shim = json!({"apiVersion": "runtime.spinkube.dev/v1alpha1", "kind": "Shim", "metadata": {"name": name}, "spec": spec});
    let mut runtime = imported(scene, &shim)?;
    // The runc shim stands in for Spin's, and cannot read options under another type than its own.
    runtime.spec["classes"][0].as_object_mut().unwrap().remove("containerd");
    runtime.install()?;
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
