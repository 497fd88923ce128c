//! A change spreads slowly, stops at a failure, and restarts as little as it can.

use serde_json::json;
use shimwright_lab::Containerd::V2_1;
use shimwright_lab::eventually;

use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::{GATE, assert_mentions, condition, nodes_in, wrapper};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    a_new_binary_restarts_nothing_and_the_old_one_is_collected,
    runtimes_applied_together_share_a_restart_despite_a_bad_one;
    Slow: a_canary_goes_first_then_two_and_one_zone_at_a_time,
    a_node_must_stay_proven_and_must_answer_in_time,
    a_broken_revision_reaches_one_node_and_a_revert_heals,
];

fn a_canary_goes_first_then_two_and_one_zone_at_a_time(scene: &Scene<'_>) -> Result {
    let nodes = scene.fleet(4)?;
    scene.kubectl(&["label", "node", nodes[0].name(), "zone=west"])?;
    scene.kubectl(&[
        "label",
        "node",
        nodes[1].name(),
        nodes[2].name(),
        nodes[3].name(),
        "zone=east",
    ])?;
    let mut runtime = scene.wrapper("gated", GATE)?;
    runtime.spec["rollout"] =
        json!({"maxUnavailable": "100%", "topologyKey": "zone", "paused": true});
    runtime.apply()?;
    assert!(nodes_in(&runtime.wait_until_it_says("paused")?, "Installing").is_null());
    runtime.spec["rollout"]["paused"] = json!(false);
    runtime.apply()?;
    for wave in [&nodes[1..2], &nodes[2..4], &nodes[..1]] {
        let names = json!(wave.iter().map(|node| node.name()).collect::<Vec<_>>());
        runtime.wait_until(&format!("installing on {names}"), |status| {
            *nodes_in(status, "Installing") == names
        })?;
        wave.iter().try_for_each(|node| node.write("/root/go", ""))?;
    }
    runtime.wait_for("Ready", "Proven").map(drop)
}

fn a_broken_revision_reaches_one_node_and_a_revert_heals(scene: &Scene<'_>) -> Result {
    let nodes = scene.fleet(3)?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.spec["rollout"] = json!({"maxUnavailable": 3});
    runtime.install()?;
    let pod = scene.pod(&nodes[0], Some(&runtime.name))?;
    let good = runtime.spec.clone();
    let fickle = wrapper("touch /root/tried; [ -e /root/works ] || exit 1");
    let were_tried =
        || nodes.iter().map(|node| node.path("/root/tried").exists()).collect::<Vec<_>>();

    runtime.set_program(fickle.as_bytes())?;
    for (max_failures, tried) in [(1, [true, false, false]), (2, [true, true, false])] {
        runtime.spec["rollout"]["maxFailures"] = json!(max_failures);
        runtime.apply()?;
        let status = runtime.wait_for("Stalled", "FailedToInstall")?;
        assert_mentions(&condition(&status, "Ready")["message"], "failed its trial");
        assert_eq!((were_tried(), &status["nodes"]["ready"]), (tried.to_vec(), &json!(3)));
        assert!(nodes.iter().all(|node| runtime.program_on(node) == wrapper("")));
    }
    runtime.wait_for_event("FailedToInstall")?;
    pod.assert_undisturbed()?;
    let broken = std::mem::replace(&mut runtime.spec, good);
    runtime.install()?;

    runtime.spec = broken;
    runtime.apply()?;
    runtime.wait_for("Stalled", "FailedToInstall")?;
    nodes.iter().try_for_each(|node| node.write("/root/works", ""))?;
    scene.kubectl(&["annotate", "noderuntime", &runtime.name, "shimwright.dev/retry=1"])?;
    runtime.wait_for("Ready", "Proven")?;
    assert!(nodes.iter().all(|node| runtime.program_on(node) == fickle));
    Ok(())
}

fn a_node_must_stay_proven_and_must_answer_in_time(scene: &Scene<'_>) -> Result {
    let nodes = scene.fleet(2)?;
    let mut decaying = scene.wrapper("decaying", "[ -e /root/decayed ] && exit 1")?;
    decaying.spec["rollout"] = json!({"minReadySeconds": 8});
    decaying.apply()?;
    decaying.wait_for_report(&nodes[0], |report| report["proven"].is_object())?;
    nodes[0].write("/root/decayed", "")?;
    decaying.wait_for("Stalled", "FailedToInstall")?;
    assert_eq!(decaying.program_on(&nodes[1]), "");
    decaying.delete()?;

    let mut slow = scene.wrapper("slow", GATE)?;
    slow.spec["rollout"] = json!({"timeout": "5s"});
    slow.apply()?;
    slow.wait_until_it_says("has not finished within rollout.timeout")?;
    assert_eq!(slow.program_on(&nodes[1]), "");
    nodes.iter().try_for_each(|node| node.write("/root/go", ""))?;
    slow.wait_for("Ready", "Proven").map(drop)
}

fn a_new_binary_restarts_nothing_and_the_old_one_is_collected(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let mut shim = scene.shim(V2_1)?;
    shim.install()?;
    let pod = scene.pod(&node, Some(&shim.name))?;
    let daemon = node.containerd_pid()?;
    let old = pod.shim()?;
    let name = shim.spec["artifacts"][0]["to"].take();
    // After two upgrades, only the pod keeps the first revision.
    for release in ["newer", "newest"] {
        shim.set_program(&[scene.lab.runc_shim(V2_1)?, release.into()].concat())?;
        shim.spec["artifacts"][0]["to"] = name.clone();
        shim.install()?;
    }
    pod.assert_undisturbed()?;
    assert_eq!(node.containerd_pid()?, daemon);
    assert!(node.path(&old).exists());

    pod.delete()?;
    assert_ne!(scene.pod(&node, Some(&shim.name))?.shim()?, old);
    Ok(eventually("the old revision to go", || expect(!node.path(&old).exists(), &old))?)
}

fn runtimes_applied_together_share_a_restart_despite_a_bad_one(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let one = scene.crun()?;
    let other = scene.wrapper("runc", "")?;
    let mut bad = scene.wrapper("bad", "")?;
    bad.spec["artifacts"][0]["digest"] = json!(shimwright_image::sha256(b""));
    // A first runtime gets the installer running, so that only the operator can group the next
    // three.
    let first = scene.wrapper("first", "")?;
    first.install()?;
    let starts = || node.sh("journalctl --boot --unit=containerd | grep -c 'Started containerd'");
    let before: u32 = starts()?.trim().parse()?;
    let items = [&bad, &one, &other].map(|runtime| {
        let mut manifest = runtime.manifest();
        manifest["metadata"]["labels"] = json!({"scene": scene.id});
        manifest
    });
    scene.lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}))?;
    one.wait_for("Ready", "Proven")?;
    other.wait_for("Ready", "Proven")?;
    bad.wait_for("Stalled", "FailedToInstall")?;
    assert_eq!(starts()?.trim().parse(), Ok(before + 1));
    Ok(())
}
