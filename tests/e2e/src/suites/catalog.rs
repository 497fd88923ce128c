//! The catalog's entries, with artifacts that are laid out as their upstream projects publish them.
//!
//! The runc shim stands in for each shim, and refuses the options that containerd gives any other
//! type of shim. So an entry is installed twice. For the snapshot it is installed as written, but
//! with no Pod in its proof. To run pods it is then given the runc shim's type.

use serde_json::{Value, json};
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::Driver::{Cgroupfs, Systemd};
use shimwright_lab::{BUSYBOX_IMAGE, Node, REGISTRY, Run, eventually};

use super::crio::{OURS, crio_node};
use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::{Runtime, assert_mentions, find, nodes_in};
use crate::scene::Scene;
use crate::{Result, expect, payloads};

tests![
    kata_installs_from_its_image_and_from_its_tarball,
    the_api_server_accepts_every_entry;
    Slow: gvisor_the_wasm_shims_and_crun_take_the_cgroup_driver,
    one_pool_holds_snp_and_tdx_nodes_and_runs_peer_pods,
    crio_is_served_where_the_runtime_allows_it,
];

/// A catalog entry whose artifacts are served by the lab. It loads no modules, since a node in
/// namespaces cannot.
pub(super) fn entry<'a>(scene: &'a Scene<'_>, name: &str) -> Result<Runtime<'a>> {
    let mut runtime = scene.catalog_entry(name)?;
    runtime.spec.as_object_mut().unwrap().remove("kernelModules");
    for artifact in runtime.spec["artifacts"].as_array_mut().unwrap() {
        match artifact["url"].as_str() {
            Some(url) if artifact["arch"] == shimwright_image::ARCHITECTURE => {
                let served =
                    scene.lab.serve(&scene.name(name), &payloads::download(scene.lab, url)?)?;
                artifact["url"] = json!(served.url);
                artifact["digest"] = json!(served.digest);
            }
            Some(_) => {}
            None => payloads::mirror_kata(scene.lab, artifact["image"].as_str().unwrap())?,
        }
    }
    Ok(runtime)
}

fn shim_classes<'a>(runtime: &'a mut Runtime<'_>) -> impl Iterator<Item = &'a mut Value> {
    runtime.spec["classes"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .filter(|class| class["shim"].is_object())
}

pub(super) fn without_sandbox(mut runtime: Runtime<'_>) -> Runtime<'_> {
    shim_classes(&mut runtime).for_each(|class| class["verify"] = json!("Handler"));
    runtime
}

pub(super) fn as_runc_shim(runtime: &mut Runtime<'_>) {
    for class in shim_classes(runtime) {
        class["verify"] = json!("Sandbox");
        class["shim"]["type"] = json!("io.containerd.runc.v2");
    }
}

fn snapshot(name: &str, text: &str) {
    insta::with_settings!({omit_expression => true, prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!(name, text);
    });
}

/// Snapshots the runtime's RuntimeClasses, its part of each node's config, and its files.
fn assert_snapshot(
    name: &str,
    scene: &Scene<'_>,
    runtime: &Runtime<'_>,
    nodes: &[Node<'_>],
) -> Result {
    let mut text = String::new();
    let own = format!("--selector=shimwright.dev/runtime={}", runtime.name);
    for class in scene.lab.get(&["runtimeclasses", &own])?["items"].as_array().unwrap() {
        let shown = json!({"handler": class["handler"], "overhead": class["overhead"], "scheduling": class["scheduling"]});
        text += &format!("RuntimeClass {}\n{shown}\n", class["metadata"]["name"]);
    }
    for node in nodes {
        let config = node.read(CONFIG)?;
        let ours = &config[config.find("# Added by Shimwright").unwrap()..];
        text +=
            &format!("\n--- containerd {}, {}\n{ours}\n", node.spec.containerd, node.spec.driver);
    }
    let in_directory = |script: &str| {
        nodes[0].sh(&format!("cd /opt/shimwright/{}/current; {script}", runtime.name))
    };
    text += "--- files\n";
    text += &in_directory("find * ! -type d -printf '%p %m %l\\n' | sed 's/ $//' | LC_ALL=C sort")?;
    let files = runtime.spec["files"].as_array().into_iter().flatten();
    for file in
        files.filter(|file| file["content"].is_string()).filter_map(|file| file["path"].as_str())
    {
        text += &format!("\n--- {file}\n{}", in_directory(&format!("cat {file}"))?);
    }
    snapshot(name, &text.replace(in_directory("basename $(pwd -P)")?.trim(), "<revision>"));
    Ok(())
}

fn label(scene: &Scene<'_>, node: &Node<'_>, key: &str) -> Result<Value> {
    Ok(scene.node_object(node)?["metadata"]["labels"][key].take())
}

fn kata_installs_from_its_image_and_from_its_tarball(scene: &Scene<'_>) -> Result {
    let nodes = scene.fleet(1)?;
    let node = &nodes[0];
    let before = nodes[0].files()?;
    let mut kata = without_sandbox(entry(scene, "kata")?);
    kata.apply()?;
    let status = kata.wait_until("Ineligible", |status| {
        *nodes_in(status, "Ineligible") == json!([node.name()])
    })?;
    assert_mentions(&find(&status["phases"], "phase", "Ineligible")["message"], "/dev/mshv");
    // The installer keeps checking an ineligible node, and takes the node's lock each time.
    eventually("the lock to go", || node.assert_is_clean(&before))?;

    node.sh("touch /dev/kvm")?;
    kata.wait_for("Ready", "Proven")?;
    assert_snapshot("kata", scene, &kata, &nodes)?;
    assert_eq!(label(scene, node, "katacontainers.io/kata-runtime")?, "true");
    node.sh(r#"cd /opt/shimwright/kata/current; test ! -e /opt/kata
        grep -F "$(pwd -P)/bin/cloud-hypervisor" etc/clh/configuration.toml"#)?;

    let daemon = node.containerd_pid()?;
    kata = without_sandbox(entry(scene, "kata-tarball")?);
    kata.spec["debug"] = json!(true);
    kata.install()?;
    assert_snapshot("kata-tarball", scene, &kata, &nodes)?;
    assert_eq!(node.containerd_pid()?, daemon);

    as_runc_shim(&mut kata);
    kata.install()?;
    let pod = scene.pod(node, Some("kata"))?;
    assert!(pod.shim()?.ends_with("/bin/containerd-shim-kata-v2"));
    pod.delete()?;
    kata.delete()?;
    node.assert_is_clean(&before)
}

fn one_pool_holds_snp_and_tdx_nodes_and_runs_peer_pods(scene: &Scene<'_>) -> Result {
    let nodes = scene.nodes(&[(V1_7, Cgroupfs), (V2_1, Cgroupfs)])?;
    let peer_pods = entry(scene, "kata-peer-pods")?;
    peer_pods.install()?;
    assert_snapshot("kata-peer-pods", scene, &peer_pods, &nodes)?;
    assert_eq!(label(scene, &nodes[0], "node.kubernetes.io/worker")?, "");
    assert_pod_machines_are_limited(scene, &nodes[0])?;
    peer_pods.delete()?;

    let kinds = [("amd", "snp"), ("intel", "tdx")];
    for (node, (maker, kind)) in nodes.iter().zip(kinds) {
        node.sh("touch /dev/kvm")?;
        scene.kubectl(&[
            "label",
            "node",
            node.name(),
            &format!("{maker}.feature.node.kubernetes.io/{kind}=true"),
        ])?;
    }
    // This node gets the label for Secure Execution, but has no image for it. It must still get its
    // other classes.
    let can_run_se = "feature.node.kubernetes.io/cpu-security.se.enabled=true";
    scene.kubectl(&["label", "node", nodes[0].name(), can_run_se])?;
    let confidential = without_sandbox(entry(scene, "kata-confidential")?);
    confidential.install()?;
    assert_mentions(&confidential.report(&nodes[0])?["message"], "kata-containers-se.img");
    assert_snapshot("kata-confidential", scene, &confidential, &nodes)?;
    for (node, (_, own)) in nodes.iter().zip(kinds) {
        for kind in ["snp", "tdx", "se", "coco-dev"] {
            let is_ready =
                label(scene, node, &format!("class.shimwright.dev/kata-qemu-{kind}"))? == "ready";
            assert_eq!(is_ready, [own, "coco-dev"].contains(&kind), "{kind} on the {own} node");
        }
    }
    Ok(())
}

/// Checks that the scheduler admits only one peer pod after the test has advertised one machine, as
/// the cloud API adaptor would.
fn assert_pod_machines_are_limited(scene: &Scene<'_>, node: &Node<'_>) -> Result {
    let one = json!({"kata.peerpods.io/vm": "1"});
    let patch = json!({"status": {"capacity": one, "allocatable": one}}).to_string();
    scene.kubectl(&[
        "patch",
        "node",
        node.name(),
        "--subresource=status",
        "--type=merge",
        "--patch",
        &patch,
    ])?;
    let names = ["first", "second"].map(|short| scene.name(short));
    for (name, words) in names.iter().zip(["", "Insufficient kata.peerpods.io/vm"]) {
        let spec = json!({"runtimeClassName": "kata-remote", "containers": [{"name": "main", "image": BUSYBOX_IMAGE}]});
        scene.apply(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}),
        )?;
        eventually("the scheduler", || -> Result {
            let pod = scene.lab.get(&["pod", name])?;
            let scheduled = find(&pod["status"]["conditions"], "type", "PodScheduled");
            let is_refused =
                scheduled["message"].as_str().is_some_and(|message| message.contains(words));
            expect(
                if words.is_empty() { scheduled["status"] == "True" } else { is_refused },
                scheduled,
            )
        })?;
    }
    scene.kubectl(&["delete", "pod", "--force", &names[1], &names[0]]).map(drop)
}

fn gvisor_the_wasm_shims_and_crun_take_the_cgroup_driver(scene: &Scene<'_>) -> Result {
    let nodes = scene.nodes(&[(V2_1, Cgroupfs), (V2_1, Systemd)])?;
    let systemd = &nodes[1];
    let before = nodes[1].files()?;
    let is_v1 = has_cgroup_v1(systemd)?;
    for name in ["gvisor", "spin", "wasmtime", "crun"] {
        let mut runtime = without_sandbox(entry(scene, name)?);
        let daemon = systemd.containerd_pid()?;
        runtime.install()?;
        assert_snapshot(name, scene, &runtime, &nodes[..1])?;
        runtime.spec.as_object_mut().unwrap().remove("requires");
        if is_v1 && name != "crun" {
            let cause = "needs cgroup v2 with the systemd cgroup driver";
            let report =
                runtime.wait_for_report(systemd, |report| report["phase"] == "Ineligible")?;
            assert_mentions(&report["message"], cause);
            assert_mentions(&json!(systemd.refusal_of(&runtime)?), cause);
            assert_eq!(systemd.containerd_pid()?, daemon);
        }
        as_runc_shim(&mut runtime);
        runtime.install()?;
        runtime.wait_for_report(systemd, |report| report["phase"] == "Installed")?;
        let pod = scene.pod(systemd, runtime.spec["classes"][0]["name"].as_str())?;
        pod.assert_confined()?;
        pod.delete()?;
        runtime.delete()?;
    }
    systemd.assert_is_clean(&before)
}

fn has_cgroup_v1(node: &Node<'_>) -> Result<bool> {
    Ok(node.sh("stat -fc %T /sys/fs/cgroup")?.trim() != "cgroup2fs")
}

fn crio_is_served_where_the_runtime_allows_it(scene: &Scene<'_>) -> Result {
    let node = crio_node(scene)?;
    // Only with the cgroupfs driver is gVisor eligible on both versions of cgroups.
    node.write(
        "/etc/crio/crio.conf.d/20-driver.conf",
        "[crio.runtime]\ncgroup_manager = 'cgroupfs'\n",
    )?;
    node.sh("touch /dev/kvm /etc/crio/as-1.37")?;
    super::crio::restart(&node)?;
    let before = node.files()?;
    let mut text = String::new();
    let mirror = [
        format!("--registry-mirror=quay.io={REGISTRY}/quay"),
        format!("--plain-http-registry={REGISTRY}"),
    ];
    for name in ["kata", "kata-confidential", "kata-peer-pods", "gvisor", "crun"] {
        let runtime = without_sandbox(entry(scene, name)?);
        node.command(&["shimwright-installer", "apply", "-f", &node.save(&runtime)?])?
            .args(&mirror)
            .run()?;
        text += &format!("--- {name}\n{}\n", node.read(OURS)?);
        node.installer_json(&["remove", name])?;
    }
    snapshot("crio", &text);
    assert_mentions(&json!(node.refusal_of(&entry(scene, "spin")?)?), "needs containerd");
    node.assert_is_clean(&before)
}

fn the_api_server_accepts_every_entry(scene: &Scene<'_>) -> Result {
    for file in scene.product.source.join("deploy/catalog").read_dir()? {
        if let Some(name) = file?.file_name().to_string_lossy().strip_suffix(".yaml") {
            scene.catalog_entry(name).map_err(|error| format!("{name}: {error}"))?;
        }
    }
    Ok(())
}
