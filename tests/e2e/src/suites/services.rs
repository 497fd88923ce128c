//! A runtime's own services and checks.

use serde_json::{Value, json};
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::{Containerd, Node, eventually};

use super::snapshotters::property;
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::Runtime;
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    services_from_start_to_end_on_containerd_2_1,
    a_failed_service_or_check_is_undone;
    Slow: services_from_start_to_end_on_containerd_1_7,
    an_upgrade_adds_services_only_once_no_pod_can_meet_them,
    an_undo_leaves_a_container_its_gpu,
];

/// The file to which each service adds a line as it starts.
const STARTS: &str = "/root/starts";
/// The file to which the check adds a line each time that it runs.
const CHECKS: &str = "/root/checks";
/// A value that a careless unit file would change.
const WORD: &str = r#"100% "a" $B"#;

fn shell(script: &str) -> Value {
    json!(["/bin/sh", "-ec", script])
}

/// Gives the runtime three services and a check. The first two services are slow, so the lines in
/// [`STARTS`] are in order only if each start is waited for.
fn add_services(runtime: &mut Runtime<'_>) {
    let prepare = format!("sleep 0.4; echo prepare >> {STARTS}");
    let manager =
        format!("sleep 0.2; echo manager >> {STARTS}; systemd-notify --ready; exec sleep infinity");
    let worker = format!(r#"echo "worker $WORD" >> {STARTS}; exec sleep infinity"#);
    runtime.spec["services"] = json!([
        {"name": "prepare", "command": shell(&prepare), "type": "Oneshot"},
        {"name": "manager", "command": shell(&manager), "type": "Notify", "after": ["prepare"],
         "beforeDaemon": true, "startTimeout": "45s", "stopTimeout": "5s",
         "oomScoreAdjust": 500, "unlimited": true},
        {"name": "worker", "command": shell(&worker), "env": {"WORD": WORD}, "after": ["manager"]},
    ]);
    let check = format!("grep worker {STARTS}; echo ran >> {CHECKS}");
    runtime.spec["checks"] = json!([{"command": shell(&check)}]);
}

fn unit(runtime: &Runtime<'_>, service: &str) -> String {
    format!("shimwright-service-{}.{service}.service", runtime.name)
}

/// Waits until these are all the starts since the last call.
fn expect_starts(node: &Node<'_>, lines: &[&str]) -> Result {
    eventually("the services to start", || -> Result {
        let starts = node.read(STARTS)?;
        expect(starts.lines().eq(lines.iter().copied()), &starts)
    })?;
    Ok(node.write(STARTS, "")?)
}

fn assert_is_gone(node: &Node<'_>, before: &[String]) -> Result {
    node.sh(
        "! systemctl list-units --state=active,activating,failed | grep shimwright-service- >&2",
    )?;
    node.sh("! ls -d /run/shimwright-service-* >&2")?;
    node.assert_is_clean(before)
}

fn services_from_start_to_end_on_containerd_1_7(scene: &Scene<'_>) -> Result {
    from_start_to_end(scene, V1_7)
}

fn services_from_start_to_end_on_containerd_2_1(scene: &Scene<'_>) -> Result {
    from_start_to_end(scene, V2_1)
}

fn from_start_to_end(scene: &Scene<'_>, containerd: Containerd) -> Result {
    let node = scene.node(containerd)?;
    let before = node.files()?;
    let mut runtime = scene.wrapper("services", "")?;
    add_services(&mut runtime);
    let manager = unit(&runtime, "manager");
    let worker = unit(&runtime, "worker");
    let workers_line = format!("worker {WORD}");
    let all = ["prepare", "manager", workers_line.as_str()];
    runtime.install()?;
    expect_starts(&node, &all)?;
    let score = format!("/proc/{}/oom_score_adj", property(&node, &manager, "MainPID")?);
    assert_eq!(node.run(&["cat", &score])?.trim(), "500");

    scene.reboot(&node)?;
    runtime.wait_until_ready_on(&node)?;
    expect_starts(&node, &all)?;
    let was_up = property(&node, &manager, "ActiveEnterTimestampMonotonic")?;
    let daemon_began = property(&node, "containerd", "ExecMainStartTimestampMonotonic")?;
    assert!((1..=daemon_began).contains(&was_up), "{was_up} is not before {daemon_began}");

    // The repair runs neither the one-shot nor the check.
    let pod = scene.pod(&node, Some(&runtime.name))?;
    node.run(&["systemctl", "stop", &worker])?;
    expect_starts(&node, &[workers_line.as_str()])?;
    runtime.wait_until_ready_on(&node)?;
    assert_eq!(node.read(CHECKS)?.trim(), "ran");

    let old_worker = property(&node, &worker, "MainPID")?;
    runtime.spec["services"][2]["env"]["WORD"] = json!("new");
    runtime.apply()?;
    runtime.wait_for_report(&node, |report| {
        report["reason"] == "PodsRunning" && report["message"].to_string().contains(&pod.name)
    })?;
    assert_eq!(property(&node, &worker, "MainPID")?, old_worker);
    pod.assert_undisturbed()?;
    pod.delete()?;
    runtime.wait_until_ready_on(&node)?;
    expect_starts(&node, &["worker new"])?;

    runtime.delete()?;
    assert_is_gone(&node, &before)
}

fn an_upgrade_adds_services_only_once_no_pod_can_meet_them(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let mut runtime = scene.wrapper("added", "")?;
    runtime.install()?;
    let pod = scene.pod(&node, Some(&runtime.name))?;
    add_services(&mut runtime);
    runtime.apply()?;
    runtime.wait_until_it_says(&pod.name)?;
    node.sh(&format!("! test -e {STARTS}"))?;
    pod.assert_undisturbed()?;
    pod.delete()?;
    runtime.wait_until_ready_on(&node)?;
    expect_starts(&node, &["prepare", "manager", &format!("worker {WORD}")])
}

fn a_failed_service_or_check_is_undone(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V2_1)?;
    let before = node.files()?;
    let daemon = node.containerd_pid()?;
    let mut runtime = scene.runtime("services", json!({}));
    add_services(&mut runtime);
    let working = runtime.spec.clone();
    // printf puts "no licence" together as it runs. So a refusal with those words has quoted the
    // output, and not just the command.
    let complain = "printf 'no %s\\n' licence >&2";
    let dies = json!({"command": shell(&format!("{complain}; exit 3"))});
    let hangs = shell(&format!("{complain}; exec sleep infinity"));
    let refuse = |runtime: &mut Runtime<'_>, part: &str, fields: &Value, words: &str| -> Result {
        runtime.spec = working.clone();
        let part = runtime.spec.pointer_mut(part).unwrap().as_object_mut().unwrap();
        part.extend(fields.as_object().unwrap().clone());
        let refusal = node.refusal_of(runtime)?;
        expect(refusal.contains(words) && refusal.contains("no licence"), refusal)
    };
    refuse(&mut runtime, "/services/0", &dies, "the service prepare did not start")?;
    assert_is_gone(&node, &before)?;
    refuse(&mut runtime, "/checks/0", &dies, "a check failed")?;
    assert_is_gone(&node, &before)?;

    runtime.spec = working.clone();
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    let installed = node.files()?;
    let never_ready = json!({"command": hangs, "startTimeout": "1s"});
    refuse(&mut runtime, "/services/1", &never_ready, "the service manager did not start")?;
    refuse(&mut runtime, "/services/2", &dies, "the service worker ended as soon as")?;
    let never_ends = json!({"command": hangs, "timeout": "1s"});
    refuse(&mut runtime, "/checks/0", &never_ends, "was killed after 1 s")?;
    node.assert_files_are(&installed)?;
    for service in ["prepare", "manager", "worker"] {
        node.run(&["systemctl", "is-active", &unit(&runtime, service)])?;
    }

    node.installer_json(&["remove", "--all"])?;
    assert_eq!(node.containerd_pid()?, daemon);
    assert_is_gone(&node, &before)
}

/// The GPU is `/dev/null` under NVIDIA's name, in a scope whose unit lists no device.
fn an_undo_leaves_a_container_its_gpu(scene: &Scene<'_>) -> Result {
    const CONTAINER: &str = "mount -t tmpfs none /dev; mknod /dev/nvidia0 c 1 3
        touch /run/has-gpu; exec sleep infinity";
    // A service starts the scope, so that the end of the check does not end it.
    const START: &str = "systemd-run --collect systemd-run --scope --unit=gpu \
        --property=DevicePolicy=closed unshare --mount sh -e /root/container
        until [ -e /run/has-gpu ]; do sleep 0.1; done; rm /run/has-gpu";
    let node = scene.bare_node(V2_1)?;
    node.sh("mount -t tmpfs none /proc/driver; mkdir /proc/driver/nvidia")?;
    node.write("/root/container", CONTAINER)?;
    let before = node.files()?;
    let mut runtime = scene.runtime("gpu", json!({}));
    add_services(&mut runtime);
    let worker = unit(&runtime, "worker");
    let loaded = || node.run(&["systemctl", "show", "--property=Environment", &worker]);
    let working = runtime.spec.clone();
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;

    // The installer undoes the first failure, and the guard the second.
    for ending in ["exit 1", "read pid < /run/installer.pid; kill -KILL $pid"] {
        runtime.spec["services"][2]["env"]["WORD"] = json!("failed");
        runtime.spec["checks"] = json!([{"command": shell(&format!("{START}; {ending}"))}]);
        let manifest = node.save(&runtime)?;
        let apply =
            format!("echo $$ > /run/installer.pid; exec shimwright-installer apply -f {manifest}");
        assert!(node.sh(&apply).is_err());
        node.wait_until_settled()?;
        // With a reload, systemd would have the old unit again.
        assert!(loaded()?.contains("WORD=failed"));
        node.sh(&format!("! systemctl is-active {worker}"))?;

        runtime.spec = working.clone();
        let refusal = node.refusal_of(&runtime)?;
        assert!(refusal.contains("gpu.scope"), "{refusal}");
        node.sh("systemctl stop gpu.scope")?;
        node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
        assert!(!loaded()?.contains("WORD=failed"));
        node.run(&["systemctl", "is-active", &worker])?;
    }
    node.installer_json(&["remove", "--all"])?;
    assert_is_gone(&node, &before)
}
