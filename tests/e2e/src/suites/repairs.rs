//! Repairs and new assignments, beside downloads and within the disruption budget.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};
use shimwright_lab::Containerd::V1_7;
use shimwright_lab::{NAMESPACE, Node, eventually};

use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::{GATE, Runtime, assert_mentions, find, wrapper};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    a_new_installer_changes_nothing_and_replaces_an_unreadable_status;
    Slow: a_crawling_download_holds_up_nothing_and_yields_to_new_orders,
    restarts_for_repairs_wait_for_the_budget_but_not_under_a_waiting_pod,
];

/// A CGI script that sends a byte a second for as long as anyone listens. Meanwhile it keeps a
/// marker file beside itself.
const CRAWL: &str = r#"#!/bin/sh
mark=$(basename "$0").open
trap '' PIPE
touch "$mark"
printf 'Content-Type: application/octet-stream\r\n\r\n'
while printf x 2>/dev/null; do sleep 1; done
rm "$mark"
"#;

/// Returns the URL of a download that never ends, and the file that exists while the download goes
/// on.
fn crawling_download(scene: &Scene<'_>) -> Result<(String, PathBuf)> {
    let name = format!("cgi-bin/{}", scene.name("crawl"));
    let script = scene.lab.dir().join("www").join(&name);
    fs::create_dir_all(scene.lab.dir().join("www/cgi-bin"))?;
    let served = scene.lab.serve(&name, CRAWL.as_bytes())?;
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755))?;
    Ok((served.url, script.with_extension("open")))
}

fn installer_pod(scene: &Scene<'_>, node: &Node<'_>) -> Result<String> {
    let pods = scene.our_pods(node.name())?;
    let name = pods.first().and_then(|pod| pod["metadata"]["name"].as_str());
    Ok(name.ok_or("no installer pod")?.to_owned())
}

/// Replaces a node's installer pod, and waits until the new one has checked what the node has.
pub(super) fn replace_installer(scene: &Scene<'_>, node: &Node<'_>) -> Result {
    scene.kubectl(&["delete", "pod", "--namespace", NAMESPACE, &installer_pod(scene, node)?])?;
    wait_for_installers_check(scene, node)
}

/// Waits until a node's installer has found a runtime in place.
pub(super) fn wait_for_installers_check(scene: &Scene<'_>, node: &Node<'_>) -> Result {
    Ok(eventually("the installer to check the node", || {
        let log = scene.log_of(&installer_pod(scene, node)?)?;
        expect(log.contains("in place"), log)
    })?)
}

fn assignment(scene: &Scene<'_>, node: &Node<'_>, runtime: &Runtime<'_>) -> Result<Value> {
    let object = scene.lab.get(&["nodeinstallation", node.name()])?;
    Ok(find(&object["spec"]["runtimes"], "name", &runtime.name).clone())
}

fn a_crawling_download_holds_up_nothing_and_yields_to_new_orders(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    let good = runtime.spec.clone();
    let program = runtime.program_on(&node);
    let (url, is_open) = crawling_download(scene)?;
    runtime.set_program(wrapper("# next").as_bytes())?;
    runtime.spec["artifacts"][0]["url"] = json!(url);
    runtime.apply()?;
    runtime.wait_until_it_says("downloading")?;
    eventually("the download", || expect(is_open.exists(), "no request"))?;

    node.sh("rm /opt/shimwright/*/current/program")?;
    eventually("the repair", || expect(runtime.program_on(&node) == program, "no program"))?;
    scene.crun()?.install()?;
    assert!(is_open.exists(), "the download was to go on meanwhile");

    runtime.spec = good;
    runtime.install()?;
    Ok(eventually("the download to be cancelled", || expect(!is_open.exists(), "it goes on"))?)
}

fn a_new_installer_changes_nothing_and_replaces_an_unreadable_status(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let mut runtime = scene.wrapper("runc", "")?;
    let late = scene.name("late");
    let class = json!({"name": late, "ociRuntime": {"path": "program"}, "requires": {"devices": ["/dev/late"]}});
    runtime.spec["classes"].as_array_mut().unwrap().push(class);
    runtime.apply()?;
    runtime.wait_until_ready_on(&node)?;
    runtime.spec["rollout"] = json!({"paused": true});
    runtime.apply()?;
    runtime.wait_until("paused", |_| true)?;
    let daemon = node.containerd_pid()?;
    let config = node.read(CONFIG)?;

    node.sh("touch /dev/late")?;
    replace_installer(scene, &node)?;
    let report = runtime.wait_for_report(&node, |report| report["wantsTurn"] == true)?;
    assert_mentions(&report["message"], "the node has no /dev/late");

    assert_eq!((node.containerd_pid()?, node.read(CONFIG)?), (daemon, config));

    let damage = json!([{"op": "add", "path": "/status/runtimes/0/revision", "value": "x"}]);
    let patch = format!("--patch={damage}");
    let object = format!("nodeinstallation/{}", node.name());
    scene.kubectl(&["patch", &object, "--subresource=status", "--type=json", &patch])?;
    runtime.wait_for_report(&node, |now| *now == report)?;

    runtime.spec["rollout"] = json!({"paused": false});
    runtime.apply()?;
    runtime.wait_for_report(&node, |report| report["proven"]["handlers"][1].is_string())?;
    assert!(node.has_loaded(&late)?);
    Ok(())
}

fn restarts_for_repairs_wait_for_the_budget_but_not_under_a_waiting_pod(
    scene: &Scene<'_>,
) -> Result {
    let nodes = scene.fleet(2)?;
    let mut runtime = scene.wrapper("runc", GATE)?;
    let stock = nodes[0].read(CONFIG)?;
    nodes.iter().try_for_each(|node| node.write("/root/go", ""))?;
    runtime.spec["rollout"] = json!({"maxUnavailable": 1});
    runtime.install()?;
    runtime.spec["rollout"]["paused"] = json!(true);
    runtime.install()?;

    let mut daemons = Vec::new();
    for node in &nodes {
        node.write("/root/stock", &stock)?;
        node.sh(&format!(
            "rm /root/go; flock /var/lib/shimwright sh -c 'cp /root/stock {CONFIG}; systemctl restart containerd'"
        ))?;
        daemons.push(node.containerd_pid()?);
    }
    for node in &nodes {
        runtime.wait_for_report(node, |report| report["wantsRepair"] == true)?;
    }
    runtime.wait_until("taking no pods", |status| status["nodes"]["ready"] == 0)?;
    for (node, daemon) in nodes.iter().zip(&daemons) {
        assert_eq!(assignment(scene, node, &runtime)?["repairTurn"], Value::Null);
        assert_eq!(node.containerd_pid()?, *daemon);
    }

    runtime.spec["rollout"]["paused"] = json!(false);
    runtime.apply()?;
    let first = eventually("one node to be in its proof", || {
        nodes.iter().position(|node| node.path("/root/waiting").exists()).ok_or("none is")
    })?;
    let second = 1 - first;
    assert_eq!(assignment(scene, &nodes[second], &runtime)?["repairTurn"], Value::Null);
    assert_eq!(nodes[second].containerd_pid()?, daemons[second]);
    nodes.iter().try_for_each(|node| node.write("/root/go", ""))?;
    runtime.wait_for("Ready", "Proven")?;

    // A boot rewrites the config while a removal waits for the pod, and the rollout is paused.
    let mut pod = scene.pod(&nodes[0], Some(&runtime.name))?;
    runtime.spec["rollout"]["paused"] = json!(true);
    runtime.install()?;
    runtime.start_deleting()?;
    runtime.wait_until_it_says(&pod.name)?;
    nodes[0].power_off()?;
    nodes[0].write(CONFIG, &stock)?;
    nodes[0].power_on()?;
    pod.wait_until_it_runs_again()?;
    pod.delete()?;
    runtime.wait_until_gone()?;
    assert_eq!(nodes[0].read(CONFIG)?, stock);
    Ok(())
}
