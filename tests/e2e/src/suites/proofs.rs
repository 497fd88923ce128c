//! Ready means that a real Pod ran: what it shows, what it catches, and what it leaves.

use serde_json::{Value, json};
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::Driver::{Cgroupfs, Systemd};
use shimwright_lab::{BUSYBOX_IMAGE, NAMESPACE, Node, Run, eventually};

use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::{POD_GATE, Runtime, assert_mentions, wrapper};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    the_status_says_what_a_pod_showed_and_a_reboot_starts_none,
    no_runtime_is_given_the_nodes_network,
    an_upgrade_that_only_a_pod_trips_over_is_undone,
    a_change_that_breaks_only_pods_of_the_default_handler_is_undone,
    a_users_own_probe_decides,
    a_pod_that_started_during_a_failed_proof_keeps_its_shim,
    a_cordoned_and_tainted_node_gets_its_pod_and_a_full_one_is_not_held,
    a_probe_passes_pod_security_and_outlives_its_installer_and_its_deletion,
];

/// A line of shell for a wrapper, which runs `action` when the kubelet creates a container whose
/// OCI spec matches `pattern`. The spec's path is in `$spec`.
fn for_pods_with(pattern: &str, action: &str) -> String {
    format!(
        r#"case "$*" in *k8s.io*create*) {FIND_SPEC}; if grep -q '{pattern}' $spec; then {action}; fi; esac"#
    )
}

const FIND_SPEC: &str = r#"spec=$(echo "$*" | sed 's/.*--bundle \([^ ]*\).*/\1/')/config.json"#;
const APP_CONTAINER: &str = r#"container-type":"container""#;

fn probe_pods(scene: &Scene<'_>, node: &Node<'_>) -> Result<Vec<Value>> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=shimwright.dev/probe");
    let mut pods: Vec<Value> = serde_json::from_value(scene.lab.read(&path)?["items"].take())?;
    pods.retain(|pod| pod["metadata"]["ownerReferences"][0]["name"] == node.name());
    Ok(pods)
}

/// Checks that the probes have left no Pod, no RuntimeClass, no request, no answer and no process.
pub(super) fn assert_no_probe_is_left(scene: &Scene<'_>, node: &Node<'_>) -> Result {
    Ok(eventually("the probes to go", || {
        expect(probe_pods(scene, node)?.is_empty(), "a Pod")?;
        let classes = scene.lab.read_text("/apis/node.k8s.io/v1/runtimeclasses")?;
        expect(!classes.contains(&format!("shimwright-probe.{}", scene.name(""))), classes)?;
        let object = scene.lab.get(&["nodeinstallation", node.name()])?;
        let is_quiet = object["spec"]["probes"].is_null() && object["status"]["probes"].is_null();
        expect(is_quiet, &object)?;
        node.sh("! pgrep -af 'installer [p]robe' >&2").map(drop)
    })?)
}

fn proven_handlers(runtime: &Runtime<'_>, node: &Node<'_>) -> Result<Value> {
    Ok(runtime.report(node)?["proof"]["handlers"].take())
}

/// Applies the runtime, and returns the node's message once this very revision has failed its
/// proof.
fn failure_of(runtime: &Runtime<'_>, node: &Node<'_>) -> Result<Value> {
    runtime.apply()?;
    runtime.wait_for_failure(node, "ProofFailed")
}

fn the_status_says_what_a_pod_showed_and_a_reboot_starts_none(scene: &Scene<'_>) -> Result {
    let node = &scene.nodes(&[(V2_1, Systemd)])?[0];
    let runtime = scene.wrapper("runc", r#"case "$*" in *create*) touch /root/created; esac"#)?;
    runtime.install()?;
    let report = runtime.report(node)?;
    let expected = json!([
        {"handler": runtime.name, "method": "Pod", "checks": ["Start", "Binary", "Exec", "MemoryLimit"]},
        {"method": "Pod", "checks": ["Start", "Exec", "MemoryLimit"]},
    ]);
    assert_eq!(report["proof"]["handlers"], expected);
    assert_eq!(report["proof"]["revision"], report["revision"]);
    assert_no_probe_is_left(scene, node)?;

    node.sh("rm /root/created")?;
    scene.reboot(node)?;
    runtime.wait_until_ready_on(node)?;
    assert!(!node.path("/root/created").exists());
    assert_eq!(runtime.report(node)?["proof"], report["proof"]);
    Ok(())
}

fn no_runtime_is_given_the_nodes_network(scene: &Scene<'_>) -> Result {
    let keep = format!(r#"case "$*" in *create*) {FIND_SPEC}; cp $spec /root/specs/$$; esac"#);
    let runtime = scene.wrapper("runc", &keep)?;
    let member = scene.node(V1_7)?;
    let alone = scene.bare_node(V2_1)?;
    [&member, &alone].iter().try_for_each(|node| node.sh("mkdir /root/specs").map(drop))?;
    runtime.install()?;
    alone.installer_json(&["apply", "-f", &alone.save(&runtime)?])?;
    for node in [&member, &alone] {
        let files = Vec::from_iter(std::fs::read_dir(node.path("/root/specs"))?);
        assert!(!files.is_empty());
        for file in files {
            let spec: Value = serde_json::from_slice(&std::fs::read(file?.path())?)?;
            let network = crate::runtime::find(&spec["linux"]["namespaces"], "type", "network");
            assert!(network.is_object() && network["path"] != "/proc/1/ns/net", "{spec}");
        }
    }
    Ok(())
}

fn an_upgrade_that_only_a_pod_trips_over_is_undone(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    let pod = scene.pod(&node, Some(&runtime.name))?;
    // When `create` fails, containerd reads the OCI runtime's log file, and not its output.
    let log = |words: &str| {
        format!(r#"echo '{{"level":"error","msg":"{words}"}}' > ${{spec%/*}}/log.json; exit 1"#)
    };
    let escape = r#"sed -i 's|"cgroupsPath":"[^"]*/|"cgroupsPath":"/outside/|' $spec"#;
    for (fault, words) in [
        (for_pods_with("netns/cni-", &log("no such network")), "no such network"),
        (for_pods_with(APP_CONTAINER, &log("no such app")), "no such app"),
        (r#"case "$*" in *k8s.io*" exec "*) exit 1; esac"#.to_owned(), "no command can be run"),
        (for_pods_with(APP_CONTAINER, escape), "outside its pod's"),
    ] {
        runtime.set_program(wrapper(&fault).as_bytes())?;
        assert_mentions(&failure_of(&runtime, &node)?, words);
        assert_eq!(runtime.program_on(&node), wrapper(""));
        assert!(runtime.is_ready_on(&node)?);
        assert_no_probe_is_left(scene, &node)?;
    }
    pod.assert_undisturbed()
}

fn a_change_that_breaks_only_pods_of_the_default_handler_is_undone(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.spec["classes"] = json!([]);
    runtime.spec["links"] = json!([{"path": "/usr/local/sbin/runc", "target": "program"}]);
    runtime.install()?;
    assert_eq!(proven_handlers(&runtime, &node)?[0]["method"], "Pod");
    runtime.set_program(wrapper(&for_pods_with(APP_CONTAINER, "exit 1")).as_bytes())?;
    assert_mentions(&failure_of(&runtime, &node)?, "default handler");
    scene.pod(&node, None).map(drop)
}

fn a_users_own_probe_decides(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let mut runtime = scene.wrapper("runc", "")?;
    let script = |script: &str| json!({"image": BUSYBOX_IMAGE, "command": ["sh", "-c", script]});
    runtime.spec["classes"][0]["probe"] = script("[ $(id -u) = 65532 ]");
    runtime.install()?;
    assert_mentions(&json!(proven_handlers(&runtime, &node)?[0]["checks"].to_string()), "Command");

    let daemon = node.containerd_pid()?;
    let mut endless = script("sleep 1000");
    endless["timeout"] = json!("3s");
    let invalid = json!({"annotations": {"controller.kubernetes.io/pod-deletion-cost": "much"}});
    for (probe, words) in [
        (script("echo no GPU found; exit 3"), "no GPU found"),
        (json!({"image": format!("{BUSYBOX_IMAGE}-typo")}), "not found"),
        (invalid, "is invalid"),
        (endless, "within 3 s"),
    ] {
        runtime.spec["classes"][0]["probe"] = probe;
        assert_mentions(&failure_of(&runtime, &node)?, words);
    }
    assert_eq!(node.containerd_pid()?, daemon);
    assert_no_probe_is_left(scene, &node)
}

fn a_pod_that_started_during_a_failed_proof_keeps_its_shim(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let mut shim = scene.shim(V2_1)?;
    shim.install()?;
    let file = shim.spec["artifacts"][0]["to"].take();
    shim.set_program(&[scene.lab.runc_shim(V2_1)?, b"newer".to_vec()].concat())?;
    shim.spec["artifacts"][0]["to"] = file;
    shim.spec["classes"][0]["probe"] =
        json!({"image": BUSYBOX_IMAGE, "command": ["sh", "-c", "sleep 4321; exit 3"]});
    shim.apply()?;
    eventually("the probe", || node.run(&["pgrep", "-fx", "sleep 4321"]))?;
    let pod = scene.pod(&node, Some(&shim.name))?;
    let failed = pod.shim()?;
    node.run(&["pkill", "-fx", "sleep 4321"])?;
    shim.wait_for_failure(&node, "ProofFailed")?;
    assert!(node.path(&failed).exists());
    pod.assert_undisturbed()?;
    pod.delete()?;
    Ok(eventually("the revision to go", || expect(!node.path(&failed).exists(), &failed))?)
}

fn a_cordoned_and_tainted_node_gets_its_pod_and_a_full_one_is_not_held(
    scene: &Scene<'_>,
) -> Result {
    let node = scene.create_node(V1_7, Cgroupfs)?;
    // The node has room for the installer and one more pod, so the two probes of a change must run
    // one after the other.
    node.set_kubelet("maxPods", json!(2))?;
    scene.boot(std::slice::from_ref(&node))?;
    scene.kubectl(&["cordon", node.name()])?;
    scene.kubectl(&["taint", "node", node.name(), "dedicated=other:NoExecute"])?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    let proofs = proven_handlers(&runtime, &node)?;
    assert_eq!([&proofs[0]["method"], &proofs[1]["method"]], ["Pod", "Pod"], "{proofs}");

    scene.kubectl(&["uncordon", node.name()])?;
    scene.kubectl(&["taint", "node", node.name(), "dedicated-"])?;
    let pod = scene.pod(&node, Some(&runtime.name))?;
    runtime.set_program(wrapper("# Newer.").as_bytes())?;
    runtime.install()?;
    let proof = proven_handlers(&runtime, &node)?[0].take();
    assert_eq!(proof["method"], "Container");
    assert_mentions(&proof["message"], "Too many pods");
    runtime.wait_until_it_says("1 without a Pod")?;
    assert_no_probe_is_left(scene, &node)?;
    pod.assert_undisturbed()
}

fn a_probe_passes_pod_security_and_outlives_its_installer_and_its_deletion(
    scene: &Scene<'_>,
) -> Result {
    let node = scene.node(V2_1)?;
    let runtime = scene.wrapper("gated", POD_GATE)?;
    let gated_pod = |other_than: &Value| -> Result<Value> {
        Ok(eventually("a probe Pod", || -> Result<Value> {
            let mut pods = probe_pods(scene, &node)?.into_iter();
            let is_new = |pod: &Value| pod["metadata"]["uid"] != other_than["metadata"]["uid"];
            let found = pods.find(|pod| pod["spec"]["runtimeClassName"].is_string() && is_new(pod));
            found.ok_or("none".into())
        })?)
    };
    runtime.apply()?;
    node.wait_for_file("/root/waiting")?;
    let first = gated_pod(&Value::Null)?;
    assert!(node.path("/var/lib/shimwright/journal.json").exists());
    assert_eq!(first["spec"]["preemptionPolicy"], "Never");
    assert_is_restricted(scene, &first)?;

    let name = first["metadata"]["name"].as_str().unwrap();
    scene.kubectl(&["delete", "pod", "--namespace", NAMESPACE, name, "--wait=false"])?;
    let second = gated_pod(&first)?;
    node.sh("pkill -KILL -f 'shimwright-installer [a]gent'")?;
    gated_pod(&second)?;
    node.write("/root/go", "")?;
    runtime.wait_for("Ready", "Proven")?;
    assert_eq!(proven_handlers(&runtime, &node)?[0]["method"], "Pod");
    assert_no_probe_is_left(scene, &node)
}

/// Checks that the API server admits the same Pod to a namespace that enforces the `restricted`
/// level of Pod Security.
fn assert_is_restricted(scene: &Scene<'_>, pod: &Value) -> Result {
    let namespace = scene.name("restricted");
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let metadata = json!({"name": namespace, "labels": labels});
    scene.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))?;
    let metadata = json!({"name": "shimwright-probe", "namespace": namespace});
    scene.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))?;
    let copy =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]});
    scene.validate(&copy.to_string())?;
    Ok(scene.lab.kubectl(&["delete", "namespace", &namespace, "--wait=false"]).run()?)
}
