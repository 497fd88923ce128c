//! Shimwright can pull any image that a pod on the node can pull, with no settings of its own.

use serde_json::{Value, json};
use shimwright_image::Image;
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{Node, PASSWORD, REGISTRY, USER, eventually};

use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::wrapper;
use crate::scene::Scene;
use crate::{Result, expect};

tests![a_mirror_on_the_nodes_loopback_is_used, the_nodes_names_certificates_and_logins_are_used];

/// An image that can run as a pod, and that has an OCI runtime in its folder `payload`.
fn payload(scene: &Scene<'_>) -> Result<Image> {
    Ok(scene.lab.busybox()?.file("payload/program", 0o755, wrapper("").into()))
}

fn assert_a_pod_and_a_runtime_both_get(scene: &Scene<'_>, node: &Node<'_>, image: &str) -> Result {
    let name = scene.name("puller");
    let container = json!({"name": "main", "image": image, "command": ["/bin/sh", "-c", ":"]});
    let spec =
        json!({"nodeName": node.name(), "restartPolicy": "Never", "containers": [container]});
    scene.apply(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}),
    )?;
    eventually("the pod to run", || {
        let status: Value = scene.lab.get(&["pod", &name])?["status"].take();
        expect(status["phase"] == "Succeeded", status)
    })?;
    let mut runtime = scene.wrapper("pulled", "")?;
    runtime.spec["artifacts"] = json!([{"image": image, "from": "payload"}]);
    runtime.install()
}

fn a_mirror_on_the_nodes_loopback_is_used(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let name = format!("{}:1", scene.name("mirrored"));
    scene.lab.push_images(&[payload(scene)?], &name)?;
    node.run(&[
        "systemd-run",
        "--unit=mirror",
        "--socket-property=ListenStream=127.0.0.1:30020",
        "/usr/lib/systemd/systemd-socket-proxyd",
        REGISTRY,
    ])?;
    node.sh("mkdir /etc/containerd/certs.d/_default")?;
    node.write("/etc/containerd/certs.d/_default/hosts.toml", "[host.'http://localhost:30020']")?;
    node.write("/etc/hosts", "127.0.0.1 localhost\n")?;
    assert_a_pod_and_a_runtime_both_get(scene, &node, &format!("unreachable.example/{name}"))
}

fn the_nodes_names_certificates_and_logins_are_used(scene: &Scene<'_>) -> Result {
    let registry = scene.lab.private_registry()?;
    let node = scene.create_node(V1_7, Cgroupfs)?;
    registry.push(&[payload(scene)?], "payload:1")?;
    let (strict, certificate) = registry.twin_that_wants_a_certificate("registry.example")?;
    let (address, port) = strict
        .host()
        .split_once(':')
        .map(|(address, port)| (address.to_owned(), port.to_owned()))
        .unwrap();
    let host = format!("registry.example:{port}");
    node.write("/etc/hosts", format!("{address} registry.example\n"))?;
    node.write("/etc/ssl/certs/registry.pem", certificate)?;
    node.write(
        &format!("/etc/containerd/certs.d/{host}/hosts.toml"),
        format!("[host.'https://{host}']\nclient = [['/etc/kubernetes/kubelet.crt', '/etc/kubernetes/kubelet.key']]"),
    )?;
    let login = |password: &str| json!({"username": USER, "password": password});
    let logins = json!({format!("{host}/payload"): login("expired"), &host: login(PASSWORD)});
    node.write("/.docker/config.json", json!({"auths": logins}).to_string())?;
    scene.boot(std::slice::from_ref(&node))?;
    assert_a_pod_and_a_runtime_both_get(scene, &node, &format!("{host}/payload:1"))
}
