//! Changes to containerd itself, on nodes that run.

use serde_json::json;
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{REGISTRY, eventually};

use super::repairs::replace_installer;
use crate::Result;
use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::pod::Pod;
use crate::runtime::{nodes_in, wrapper};
use crate::scene::{LABEL, Scene};

tests![
    a_setting_outlasts_a_reboot_and_a_misspelt_one_restarts_nothing,
    a_patched_runc_reaches_new_pods_and_goes_with_the_last_of_them,
    a_pods_image_comes_through_a_mirror;
    Slow: a_mirror_is_asked_by_the_change_that_brings_it,
];

fn a_setting_outlasts_a_reboot_and_a_misspelt_one_restarts_nothing(scene: &Scene<'_>) -> Result {
    let setting = |key: &str| {
        let config =
            format!("version = 3\n[plugins.'io.containerd.cri.v1.runtime']\n{key} = 54321\n");
        scene.runtime("setting", json!({"containerd": {"config": config}}))
    };
    for release in [V1_7, V2_1] {
        let node = scene.bare_node(release)?;
        let before = node.files()?;
        let daemon = node.containerd_pid()?;
        let refusal = node.refusal_of(&setting("max_container_log_line_sise"))?;
        for words in ["rehearsal", "max_container_log_line_sise", "max_container_log_line_size"] {
            assert!(refusal.contains(words), "{refusal}");
        }
        assert_eq!(node.containerd_pid()?, daemon);
        node.assert_is_clean(&before)?;

        let manifest = node.save(&setting("max_container_log_line_size"))?;
        node.installer_json(&["apply", "-f", &manifest])?;
        node.power_off()?;
        node.power_on()?;
        node.wait_until_settled()?;
        // containerd logs CRI's settings as it starts.
        eventually("the setting in containerd's log", || {
            node.sh("journalctl --output=cat _PID=$(systemctl show --property=MainPID --value containerd) | grep -i 'maxContainerLog[a-z]*Size[^,]*54321'")
        })?;
        node.installer_json(&["remove", "--all"])?;
        node.assert_is_clean(&before)?;
    }
    Ok(())
}

fn a_pods_image_comes_through_a_mirror(scene: &Scene<'_>) -> Result {
    let nodes = scene.nodes(&[(V1_7, Cgroupfs), (V2_1, Cgroupfs)])?;
    let before = nodes.iter().map(OnNode::files).collect::<Result<Vec<_>>>()?;
    let daemons = || nodes.iter().map(OnNode::containerd_pid).collect::<Result<Vec<_>>>();
    let first_daemons = daemons()?;
    let registry = json!({"host": "mirrored.invalid", "mirrors": [format!("http://{REGISTRY}")]});
    // No node trusts the lab's CA for its images, so this mirror works only through `caBundle`.
    let secured = json!({
        "host": "secured.invalid",
        "mirrors": [scene.lab.tls_mirror()?],
        "caBundle": std::fs::read_to_string(scene.lab.authority())?,
    });
    let runtime =
        scene.runtime("mirror", json!({"containerd": {"registries": [registry, secured]}}));
    runtime.install()?;
    for node in &nodes {
        let name = format!("{}-mirrored", node.name());
        scene.apply(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": node.name()},
                "terminationGracePeriodSeconds": 0,
                "containers": [
                    {"name": "main", "image": "mirrored.invalid/busybox:1"},
                    {"name": "secured", "image": "secured.invalid/busybox:1"},
                ],
            },
        }))?;
        scene.kubectl(&["wait", "--for=condition=Ready", "pod", &name, "--timeout=3m"])?;
        scene.kubectl(&["delete", "pod", &name])?;
    }
    runtime.delete()?;
    assert_eq!(daemons()?, first_daemons);
    nodes.iter().zip(&before).try_for_each(|(node, files)| node.assert_is_clean(files))
}

fn a_mirror_is_asked_by_the_change_that_brings_it(scene: &Scene<'_>) -> Result {
    const HOSTS: &str = "/etc/containerd/certs.d/mirrored.invalid/hosts.toml";
    const LOCAL: &str = "http://127.0.0.1:30021";
    let node = scene.bare_node(V2_1)?;
    let before = node.files()?;
    let with_mirrors = |mirrors: &[&str]| {
        let registry = json!({"host": "mirrored.invalid", "mirrors": mirrors});
        scene.runtime("mirror", json!({"containerd": {"registries": [registry]}}))
    };
    let working = format!("http://{REGISTRY}");
    for (mirror, words) in [
        (LOCAL.to_owned(), "does not answer"),
        (format!("{working}/typo"), "404"),
        (scene.lab.tls_mirror()?, "check caBundle"),
    ] {
        let refusal = node.refusal_of(&with_mirrors(&[mirror.as_str()]))?;
        assert!(refusal.contains(&mirror) && refusal.contains(words), "{refusal}");
        node.assert_is_clean(&before)?;
    }
    node.installer_json(&["apply", "-f", &node.save(&with_mirrors(&[LOCAL, working.as_str()]))?])?;

    // The runtime's own service is the mirror, and at first listens on another port.
    let served_at = |port: u16| {
        let listen = format!("--listen=127.0.0.1:{port}");
        let forward = "/usr/lib/systemd/systemd-socket-proxyd";
        let command = json!(["/usr/bin/systemd-socket-activate", listen, forward, REGISTRY]);
        let mut runtime = with_mirrors(&[LOCAL]);
        runtime.spec["services"] = json!([{"name": "mirror", "command": command}]);
        runtime
    };
    // No service mends a mirror on another machine, so that one is refused before the proof.
    let mut elsewhere = served_at(30021);
    elsewhere.spec["containerd"]["registries"][0]["mirrors"] = json!([format!("{working}/typo")]);
    let refusal = node.refusal_of(&elsewhere)?;
    assert!(refusal.contains("404") && !refusal.contains("a check failed"), "{refusal}");
    let refusal = node.refusal_of(&served_at(30022))?;
    assert!(refusal.contains("does not answer"), "{refusal}");
    assert!(node.read(HOSTS)?.contains(&working));
    node.installer_json(&["apply", "-f", &node.save(&served_at(30021))?])?;
    node.installer_json(&["remove", "--all"])?;

    // A damaged file is put back during an outage.
    let socket = "--socket-property=ListenStream=127.0.0.1:30021";
    node.run(&[
        "systemd-run",
        "--unit=mirror",
        socket,
        "/usr/lib/systemd/systemd-socket-proxyd",
        REGISTRY,
    ])?;
    let manifest = node.save(&with_mirrors(&[LOCAL]))?;
    node.installer_json(&["apply", "-f", &manifest])?;
    node.sh(&format!("systemctl stop mirror.socket mirror.service; rm {HOSTS}"))?;
    node.installer_json(&["apply", "-f", &manifest])?;
    assert!(node.read(HOSTS)?.contains(LOCAL));
    node.installer_json(&["remove", "--all"])?;
    node.assert_is_clean(&before)
}

/// The nodes get Debian 12's runc, and Debian 13's stands in for the patched one.
fn a_patched_runc_reaches_new_pods_and_goes_with_the_last_of_them(scene: &Scene<'_>) -> Result {
    const PATCHED: &str = "/opt/shimwright/runc/current/program";
    let mut nodes = Vec::new();
    for containerd in [V1_7, V2_1, V2_1] {
        let node = scene.create_node(containerd, Cgroupfs)?;
        node.write_program("/usr/sbin/runc", scene.lab.older_runc()?)?;
        nodes.push(node);
    }
    scene.boot(&nodes)?;
    let binary_name = "[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]\n\
        runtime_type = 'io.containerd.runc.v2'\noptions.BinaryName = '/usr/sbin/runc'\n";
    nodes[1].restart_with_config(&(nodes[1].read(CONFIG)? + binary_name))?;
    let start_pods = |short: &str| {
        nodes
            .iter()
            .map(|node| scene.pod_with(node, short, None, json!({})))
            .collect::<Result<Vec<_>>>()
    };
    let earlier = start_pods("earlier")?;
    let before = nodes.iter().map(OnNode::files).collect::<Result<Vec<_>>>()?;

    let mut runtime = scene.catalog_entry("runc")?;
    runtime.spec["classes"][0]["ociRuntime"]["path"] = json!("program");
    runtime.spec["classes"][0]["requires"]["runc"] = json!("<1.1.15");
    runtime.set_program(wrapper("exit 1").as_bytes())?;
    runtime.apply()?;
    let status = runtime
        .wait_until("FailedToInstall", |status| nodes_in(status, "FailedToInstall").is_array())?;
    assert_eq!(nodes_in(&status, "FailedToInstall").as_array().unwrap().len(), 1, "{status}");
    assert!(nodes.iter().all(|node| runtime.program_on(node).is_empty()));

    runtime.set_program(&scene.lab.runc()?)?;
    runtime.install()?;
    runtime.wait_until("on every node", |status| status["nodes"]["updated"] == 3)?;
    let patched = start_pods("patched")?;
    for pod in &patched {
        assert!(pod.is_run_by(PATCHED)?, "{}", pod.name);
    }

    for node in &nodes {
        runtime.wait_for_report(node, |report| report["olderPods"] == 1)?;
    }
    runtime.wait_until("covering no node", |status| status["nodes"]["covered"] == 0)?;
    // As after a reboot, these installers run under the patched runc, and so are in the removal's way.
    nodes[..2].iter().try_for_each(|node| replace_installer(scene, node))?;

    // A removal by hand is refused because of the patched pod, and changes nothing.
    let last = &nodes[2];
    let as_patched = (last.read(CONFIG)?, last.containerd_pid()?);
    let refusal = String::from_utf8(last.installer(&["remove", &runtime.name])?.stderr)?;
    assert!(refusal.contains(&patched[2].name), "{refusal}");
    assert_eq!((last.read(CONFIG)?, last.containerd_pid()?), as_patched);

    // The node leaves the selector, and comes back while its removal waits.
    scene.kubectl(&["label", "node", last.name(), &format!("{LABEL}-")])?;
    runtime.wait_for_report(last, |report| report["podsToReplace"].is_array())?;
    assert!(!last.read(CONFIG)?.contains("default_runtime_name"));
    scene.kubectl(&["label", "node", last.name(), &format!("{LABEL}={}", scene.id)])?;
    runtime.wait_for_report(last, |report| report["phase"] == "Installed")?;
    assert!(last.read(CONFIG)?.contains("default_runtime_name"));

    // The first node's own runc is upgraded to the patched version, so the node no longer needs
    // ours.
    let version_of = |program: &str| nodes[0].run(&[program, "--version"]);
    assert_ne!(version_of("runc")?, version_of(PATCHED)?);
    nodes[0].sh(&format!("cd /usr/sbin; cp {PATCHED} new; mv new runc"))?;
    runtime.wait_for_report(&nodes[0], |report| {
        let message = report["message"].as_str().unwrap_or_default();
        report["phase"] == "Installed" && message.contains("own runc is")
    })?;
    assert!(!nodes[0].read(CONFIG)?.contains("default_runtime_name"));
    runtime.wait_until("covering one node", |status| status["nodes"]["covered"] == 1)?;

    // Each node gives the default back at once, and then waits for its patched pod.
    runtime.start_deleting()?;
    for (node, pod) in nodes.iter().zip(&patched) {
        runtime.wait_for_report(node, |report| {
            report["message"].as_str().is_some_and(|message| message.contains(&pod.name))
        })?;
    }
    for pod in start_pods("later")? {
        assert!(!pod.is_run_by(PATCHED)?, "{}", pod.name);
    }
    for pod in patched {
        pod.assert_undisturbed()?;
        pod.delete()?;
    }
    runtime.wait_until_gone()?;
    earlier.iter().try_for_each(Pod::assert_undisturbed)?;
    nodes.iter().zip(&before).try_for_each(|(node, files)| node.assert_is_clean(files))
}
