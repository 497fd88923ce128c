//! `shimwright plan --diff`, held against what the nodes then do.

use serde_json::{Value, json};
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{NAMESPACE, Node, Run, eventually};

use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::{Runtime, assert_mentions, find};
use crate::scene::Scene;
use crate::{Result, expect};

tests![; Slow: the_diff_that_is_shown_is_the_change_that_is_made];

/// A registry's login, at the end of the config, where a handler is added.
const LOGIN: &str = r#"  [plugins."io.containerd.grpc.v1.cri".registry.configs."example.com".auth]
    username = "bob"
    password = "hunter2"
"#;

fn the_diff_that_is_shown_is_the_change_that_is_made(scene: &Scene<'_>) -> Result {
    let nodes = [scene.create_node(V1_7, Cgroupfs)?, scene.create_node(V2_1, Cgroupfs)?];
    for node in &nodes {
        node.write(CONFIG, node.read(CONFIG)? + LOGIN)?;
    }
    scene.boot(&nodes)?;
    let mut runtime = scene.wrapper("runc", "")?;
    let extra = scene.name("extra");
    let kept = runtime.spec["classes"][0].clone();
    runtime.spec["classes"] = json!([kept, {"name": extra, "ociRuntime": {"path": "program"}}]);

    // No installer runs on these nodes yet.
    let diff = plan(scene, &runtime, &nodes)?;
    assert!(diff["spec"].is_null() && diff["pods"] == json!([]), "{diff}");
    let expected = configs_after(&diff, &nodes)?;
    runtime.install()?;
    assert_configs_are(&expected, &nodes)?;

    let pod = scene.pod(&nodes[1], Some(&extra))?;
    runtime.spec["classes"] = json!([kept]);
    let diff = plan(scene, &runtime, &nodes)?;
    assert_mentions(&diff["spec"], &extra);
    let blocking = json!({
        "pod": format!("default/{}", pod.name),
        "node": nodes[1].name(),
        "cause": "handlerGoes",
        "message": format!("the handler {extra} is removed"),
        "outcome": "waitedFor",
    });
    assert_eq!(diff["pods"], json!([blocking]));
    let expected = configs_after(&diff, &nodes)?;
    runtime.apply()?;
    runtime.wait_until_it_says(&pod.name)?;
    pod.assert_undisturbed()?;
    pod.delete()?;
    runtime.wait_for("Ready", "Proven")?;
    assert_configs_are(&expected, &nodes)
}

/// Runs the command, checks that it has changed and left nothing, and returns the runtime's diff.
fn plan(scene: &Scene<'_>, runtime: &Runtime<'_>, nodes: &[Node<'_>]) -> Result<Value> {
    let state = |node: &Node<'_>| -> Result<_> { Ok((node.files()?, node.containerd_pid()?)) };
    let before = nodes.iter().map(state).collect::<Result<Vec<_>>>()?;
    let args = ["plan", "--diff", "--timeout=5m", "-o", "json", "-f", "-"];
    let manifest = runtime.manifest().to_string();
    let printed = scene.lab.client(&scene.product.cli, &args).feed(manifest.as_bytes())?;
    assert!(!printed.contains("hunter2"), "{printed}");
    for (node, (files, pid)) in nodes.iter().zip(before) {
        node.assert_files_are(&files)?;
        assert_eq!(node.containerd_pid()?, pid);
    }
    let left = |kind: &str| {
        let selector = "--selector=app.kubernetes.io/component=plan";
        scene.kubectl(&["get", kind, "--namespace", NAMESPACE, selector, "--output=name"])
    };
    assert_eq!(left("jobs")?, "");
    eventually("the dry runs' pods to go", || {
        let pods = left("pods")?;
        expect(pods.is_empty(), pods)
    })?;
    let mut plan: Value = serde_json::from_str(&printed)?;
    Ok(plan["runtimes"][0]["diff"].take())
}

/// Each node's config as it would be with the diff that was shown for the node.
fn configs_after(diff: &Value, nodes: &[Node<'_>]) -> Result<Vec<String>> {
    let mut configs = Vec::new();
    for node in nodes {
        let shown = find(&diff["configs"], "node", node.name());
        let files = shown["files"].as_array().map(Vec::as_slice);
        let Some([file]) = files else { return Err(format!("not one file: {diff}").into()) };
        assert_eq!(file["path"], CONFIG);
        assert_eq!(shown["restart"], "containerd.service");
        configs.push(patched(&node.read(CONFIG)?, file["diff"].as_str().unwrap()));
    }
    Ok(configs)
}

fn assert_configs_are(expected: &[String], nodes: &[Node<'_>]) -> Result {
    for (config, node) in expected.iter().zip(nodes) {
        assert_eq!(node.read(CONFIG)?, *config);
    }
    Ok(())
}

/// Applies a unified diff that has no context lines. Each line that it removes must be there.
fn patched(text: &str, diff: &str) -> String {
    let old = Vec::from_iter(text.lines());
    let mut new = Vec::new();
    let mut position = 0;
    for line in diff.lines().skip(2) {
        if let Some(header) = line.strip_prefix("@@ -") {
            let (first, count) = header.split(' ').next().unwrap().split_once(',').unwrap();
            // A hunk that removes nothing is numbered by the line before it.
            let start = first.parse::<usize>().unwrap() - usize::from(count != "0");
            new.extend_from_slice(&old[position..start]);
            position = start;
        } else if let Some(removed) = line.strip_prefix('-') {
            assert_eq!(old[position], removed);
            position += 1;
        } else {
            new.push(line.strip_prefix('+').unwrap());
        }
    }
    new.extend_from_slice(&old[position..]);
    new.join("\n") + "\n"
}
