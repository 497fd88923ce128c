//! One bad node or object does not hold up, or take down, the rest of the fleet.

use serde_json::{Value, json};
use shimwright_lab::{NAMESPACE, Node, Run, eventually};

use super::operator::ask_leader;
use crate::harness::tests;
use crate::runtime::{Runtime, assert_mentions, condition, nodes_in, wrapper};
use crate::scene::{LABEL, Scene};
use crate::{Result, expect};

tests![;
    Slow: a_revision_that_cuts_its_node_off_reaches_no_other;
    SlowInOwnCluster: an_oversized_or_unreadable_object_holds_up_only_its_node_and_a_blind_leader_shows,
];

fn a_revision_that_cuts_its_node_off_reaches_no_other(scene: &Scene<'_>) -> Result {
    let mut nodes = scene.fleet(2)?;
    let mut runtime = scene.wrapper("runc", "")?;
    let hook = "#!/bin/sh\ntouch /root/tried\nip address flush dev eth0\n";
    runtime.spec["files"] = json!([{"path": "hook", "content": hook, "executable": true}]);
    runtime.spec["hooks"] = json!({"preInstall": {"command": ["hook"]}});
    runtime.spec["rollout"] = json!({"timeout": "30s", "maxUnavailable": 1, "maxFailures": 2});
    runtime.apply()?;
    runtime.wait_until_it_says("went silent in its turn")?;
    let status = runtime.wait_for("Stalled", "FailedToInstall")?;
    assert_eq!(*nodes_in(&status, "FailedToInstall"), json!([nodes[0].name()]));
    assert!(nodes[0].path("/root/tried").exists() && !nodes[1].path("/root/tried").exists());

    // The dead node is removed, as a cloud would do.
    runtime.spec["rollout"]["maxFailures"] = json!(1);
    runtime.apply()?;
    runtime.wait_for("Stalled", "FailedToInstall")?;
    nodes.remove(0).remove()?;
    runtime.wait_for("Stalled", "NodeSilent")?;
    assert!(!nodes[0].path("/root/tried").exists());

    runtime.spec["hooks"].take();
    runtime.apply()?;
    runtime.wait_for("Ready", "Proven").map(drop)
}

/// Creates four runtimes for one node. Only three fit in its NodeInstallation, since etcd stores at
/// most 1.5 MiB in one object.
fn create_heavy_runtimes<'a>(scene: &'a Scene<'a>, node: &Node<'_>) -> Result<Vec<Runtime<'a>>> {
    // JSON takes six bytes for a control character, so each runtime has 384 KiB.
    let files = json!([{"path": "file", "content": "\u{1}".repeat(65_536)}]);
    let mut runtimes = Vec::new();
    let mut items = Vec::new();
    for number in 0..4 {
        let short = format!("heavy-{number}");
        let class = json!({"name": scene.name(&short), "handler": "runc", "existing": {}, "verify": "Handler"});
        let mut runtime = scene.runtime(&short, json!({"files": files, "classes": [class]}));
        runtime.spec["nodeSelector"]["matchLabels"]["kubernetes.io/hostname"] = json!(node.name());
        let mut manifest = runtime.manifest();
        manifest["metadata"]["labels"][LABEL] = json!(scene.id);
        items.push(manifest);
        runtimes.push(runtime);
    }
    // `kubectl apply` would copy each runtime into an annotation, which is too small to hold it.
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    scene.lab.kubectl(&["create", "--filename=-"]).feed(list.to_string().as_bytes())?;
    Ok(runtimes)
}

fn restart_operator(scene: &Scene<'_>) -> Result {
    let selector = "--selector=app.kubernetes.io/component=operator";
    scene.kubectl(&["delete", "pods", "--namespace", NAMESPACE, selector]).map(drop)
}

fn wait_until_planning_is(scene: &Scene<'_>, value: u8) -> Result {
    Ok(eventually("the leader's metric", || {
        let metrics = ask_leader(scene, "metrics")?;
        let lines = ["shimwright_leader 1\n".to_owned(), format!("shimwright_planning {value}\n")];
        expect(lines.iter().all(|line| metrics.contains(line)), metrics)
    })?)
}

fn an_oversized_or_unreadable_object_holds_up_only_its_node_and_a_blind_leader_shows(
    scene: &Scene<'_>,
) -> Result {
    let nodes = scene.fleet(2)?;
    let heavy = create_heavy_runtimes(scene, &nodes[0])?;
    let refused = eventually("all that fit to be installed", || -> Result<Value> {
        let mut proven = 0;
        let mut refused = Vec::new();
        for runtime in &heavy {
            let object = scene.lab.get(&["noderuntime", &runtime.name])?;
            let ready = condition(&object["status"], "Ready");
            proven += usize::from(ready["reason"] == "Proven");
            if ready["reason"] == "WriteRefused" {
                refused.push(ready["message"].clone());
            }
        }
        let is_settled = proven >= 3 && proven + refused.len() == heavy.len();
        expect(is_settled, format!("{proven} proven, and {refused:?}"))?;
        Ok(refused.pop().ok_or("none is refused")?)
    })?;
    assert_mentions(
        &refused,
        &format!("{}: it stays as it is until the API server allows", nodes[0].name()),
    );
    let mut light = scene.wrapper("light", "")?;
    light.install()?;
    scene.kubectl(&["delete", "noderuntime", &heavy[3].name, "--timeout=8m"])?;

    // The node is powered off, because a live installer would overwrite the damaged status.
    nodes[0].power_off()?;
    let report = json!({"name": light.name, "phase": "Installed", "revision": "x"});
    let patch = json!({"status": {"runtimes": [report]}}).to_string();
    let target = ["patch", "nodeinstallation", nodes[0].name(), "--subresource=status"];
    scene.kubectl(&[&target[..], &["--type=merge", "--patch", &patch]].concat())?;

    let mut role = scene.lab.get(&["clusterrole", "shimwright-operator"])?;
    let set_rules = |rules: &Value| {
        let patch = json!({"rules": rules}).to_string();
        scene.kubectl(&["patch", "clusterrole", "shimwright-operator", "--patch", &patch])
    };
    let rules = role["rules"].take();
    let mut without_classes = rules.as_array().cloned().unwrap_or_default();
    without_classes.retain(|rule| rule["resources"] != json!(["runtimeclasses"]));
    set_rules(&json!(without_classes))?;
    restart_operator(scene)?;
    wait_until_planning_is(scene, 0)?;
    assert!(ask_leader(scene, "readyz").is_err());
    set_rules(&rules)?;
    wait_until_planning_is(scene, 1)?;
    ask_leader(scene, "readyz")?;

    light.set_program(wrapper("# Newer.").as_bytes())?;
    light.apply()?;
    let status = light.wait_for("Stalled", "NodeUnreadable")?;
    assert_mentions(&condition(&status, "Ready")["message"], nodes[0].name());
    assert_eq!(light.program_on(&nodes[1]), wrapper("# Newer."));
    assert!(light.is_ready_on(&nodes[0])?);
    Ok(())
}
