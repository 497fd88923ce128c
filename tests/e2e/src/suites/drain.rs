//! Draining a node before it is changed.

use serde_json::json;
use shimwright_lab::eventually;

use crate::harness::tests;
use crate::runtime::wrapper;
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    a_disruption_budget_is_honoured_and_named;
    Slow: someone_elses_cordon_stays,
];

fn a_disruption_budget_is_honoured_and_named(scene: &Scene<'_>) -> Result {
    let node = &scene.fleet(1)?[0];
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.spec["rollout"] = json!({"drain": "RuntimePods", "timeout": "1h"});
    runtime.install()?;
    let ours = scene.pod(node, Some(&runtime.name))?;
    let plain = scene.pod(node, None)?;
    ours.protect(true)?;
    runtime.set_program(wrapper("# Newer.").as_bytes())?;
    runtime.apply()?;
    runtime.wait_until_it_says(&format!(
        "default/{} cannot be evicted: The disruption budget",
        ours.name
    ))?;
    assert_eq!(scene.node_object(node)?["spec"]["unschedulable"], true);
    assert_eq!(runtime.program_on(node), wrapper(""));

    runtime.spec["rollout"]["timeout"] = json!("1s");
    runtime.apply()?;
    runtime.wait_for("Stalled", "FailedToInstall")?;
    ours.assert_undisturbed()?;
    ours.protect(false)?;
    runtime.wait_for("Ready", "Proven")?;
    assert!(!ours.exists()?);
    eventually("the uncordon", || {
        expect(scene.node_object(node)?["spec"]["unschedulable"].is_null(), "a cordon")
    })?;
    plain.assert_undisturbed()
}

fn someone_elses_cordon_stays(scene: &Scene<'_>) -> Result {
    let node = &scene.fleet(1)?[0];
    let plain = scene.pod(node, None)?;
    scene.kubectl(&["cordon", node.name()])?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.spec["rollout"] = json!({"drain": "Node"});
    runtime.install()?;
    assert!(!plain.exists()?);
    runtime.delete()?;
    assert_eq!(scene.node_object(node)?["spec"]["unschedulable"], true);
    Ok(())
}
