//! A removal ends from every state, and never under a pod.

use serde_json::json;
use shimwright_lab::eventually;

use super::lifecycle::assert_nothing_is_left;
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::{GATE, wrapper};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    it_waits_for_pods_and_names_them_while_other_work_goes_on,
    a_dropped_classs_pods_are_evicted_and_the_rest_stay;
    Slow: a_dead_node_is_released_at_the_timeout_and_cleaned_if_it_returns,
    it_ends_in_mid_install_and_with_a_deleted_node,
    orphan_leaves_the_node_alone,
];

fn it_waits_for_pods_and_names_them_while_other_work_goes_on(scene: &Scene<'_>) -> Result {
    let nodes = scene.fleet(2)?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.spec["removal"] = json!({"timeout": "2s"});
    runtime.install()?;
    let pod = scene.pod(&nodes[0], Some(&runtime.name))?;
    runtime.start_deleting()?;
    runtime.wait_for("Stalled", "PodsRunning")?;
    runtime.wait_until_it_says(&format!("in use by default/{}", pod.name))?;
    assert!(runtime.is_ready_on(&nodes[0])? && runtime.has_class()?);
    assert_nothing_is_left(scene, &nodes[1])?;
    scene.crun()?.install()?;

    pod.assert_undisturbed()?;
    pod.delete()?;
    runtime.wait_until_gone()?;
    assert_eq!(runtime.program_on(&nodes[0]), "");
    Ok(())
}

fn a_dropped_classs_pods_are_evicted_and_the_rest_stay(scene: &Scene<'_>) -> Result {
    let node = &scene.fleet(1)?[0];
    let mut runtime = scene.wrapper("runc", "")?;
    let second = scene.name("second");
    let first_only = runtime.spec["classes"].clone();
    runtime.spec["classes"] =
        json!([first_only[0], {"name": second, "ociRuntime": {"path": "program"}}]);
    runtime.spec["removal"] = json!({"pods": "Evict"});
    runtime.install()?;
    let kept = scene.pod(node, Some(&runtime.name))?;
    let dropped = scene.pod(node, Some(&second))?;
    runtime.spec["classes"] = first_only;
    runtime.install()?;
    assert!(!dropped.exists()? && !node.has_loaded(&second)?);
    kept.assert_undisturbed()?;
    runtime.delete()?;
    assert!(!kept.exists()?);
    Ok(())
}

fn it_ends_in_mid_install_and_with_a_deleted_node(scene: &Scene<'_>) -> Result {
    let mut nodes = scene.fleet(2)?;
    let runtime = scene.wrapper("gated", GATE)?;
    let before = nodes[1].files()?;
    nodes[0].write("/root/go", "")?;
    runtime.apply()?;
    nodes[1].wait_for_file("/root/waiting")?;
    nodes[0].power_off()?;
    runtime.start_deleting()?;
    runtime.wait_until_it_says("uninstalling from 2 nodes")?;
    nodes[1].write("/root/go", "")?;
    nodes.remove(0).remove()?;
    runtime.wait_until_gone()?;
    nodes[0].assert_files_are(&before)
}

fn a_dead_node_is_released_at_the_timeout_and_cleaned_if_it_returns(scene: &Scene<'_>) -> Result {
    let nodes = scene.fleet(2)?;
    let mut runtime = scene.wrapper("runc", "")?;
    let before = nodes[0].files()?;
    runtime.spec["removal"] = json!({"timeout": "5s"});
    runtime.install()?;
    // The dead node is still Ready, so it is the canary until it is seen to be dead.
    nodes[0].power_off()?;
    runtime.set_program(wrapper("# Newer.").as_bytes())?;
    runtime.apply()?;
    runtime.wait_until_it_says("proven on 1 node, and 1 not Ready")?;

    runtime.delete()?;
    assert!(!runtime.has_class()?);
    runtime.wait_for_event("NodesLeftBehind")?;
    scene.boot(&nodes[..1])?;
    assert_nothing_is_left(scene, &nodes[0])?;
    nodes[0].assert_files_are(&before)
}

fn orphan_leaves_the_node_alone(scene: &Scene<'_>) -> Result {
    let node = &scene.fleet(1)?[0];
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.spec["removal"] = json!({"policy": "Orphan"});
    runtime.install()?;
    let pod = scene.pod(node, Some(&runtime.name))?;
    let files = node.files()?;
    let daemon = node.containerd_pid()?;
    runtime.spec["classes"][0]["containerd"] = json!({"options": {"unreadable": [null]}});
    runtime.apply()?;
    runtime.wait_for("Stalled", "InvalidSpec")?;
    runtime.delete()?;
    eventually("the class to go", || expect(!runtime.has_class()?, "a class"))?;
    assert_eq!(node.containerd_pid()?, daemon);
    node.assert_files_are(&files)?;
    pod.assert_undisturbed()?;
    assert!(runtime.is_ready_on(node)?, "the label went before the pod that selects it");
    pod.delete()?;
    assert_nothing_is_left(scene, node)
}
