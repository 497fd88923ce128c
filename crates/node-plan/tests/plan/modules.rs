//! Kernel modules in a plan.

use serde_json::json;
use shimwright_node_plan::Change;
use shimwright_node_plan::record::Origin;

use crate::fake_node::{FakeNode, KERNEL, install, name, remove};

/// Stages a runtime whose image of this `build` has these modules.
pub(crate) fn stage_modules(
    node: &mut FakeNode,
    runtime: &str,
    build: &str,
    modules: &[&str],
) -> Change {
    let image = format!("example.com/modules:{build}");
    let load = Vec::from_iter(modules.iter().map(|module| json!({"name": module})));
    let change =
        install(runtime, json!({"kernelModules": [{"regexp": ".", "image": image, "load": load}]}));
    let found = modules.iter().map(|module| {
        json!({"name": module, "file": module, "sha256": build, "parameters": [], "role": "listed", "needs": [], "displaces": false})
    });
    let staged = json!({
        "kernel": KERNEL,
        "image": {"image": image, "digest": format!("sha256:{}", build.repeat(64))},
        "modules": Vec::from_iter(found),
    });
    node.stage(
        &change,
        Origin { modules: Some(serde_json::from_value(staged).unwrap()), ..Origin::default() },
    );
    change
}

#[test]
fn modules_are_loaded_with_no_restart_recorded_for_the_boot_and_unloaded_at_removal() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    let change = stage_modules(&mut node, "a", "1", &["onload"]);
    let journal = node.apply(&change);
    assert!(journal.loads_modules() && journal.restart().is_none());
    assert_eq!(node.record.modules[&name("a")].modules, node.state.modules[&name("a")]);
    assert!(!node.apply(&remove("a")).loads_modules());
    assert!(node.record.modules.is_empty() && node.state.modules.is_empty());
}

#[test]
fn a_change_of_modules_is_guarded_even_on_a_machine_with_no_daemon() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    let change = stage_modules(&mut node, "a", "1", &["onload"]);
    assert!(node.plan(&change).unwrap().needs_guard(false));
    let files_alone = install("b", json!({"files": [{"path": "note", "content": "1"}]}));
    assert!(!node.plan(&files_alone).unwrap().needs_guard(false));
}

#[test]
fn a_module_that_was_unloaded_is_drift() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    let change = stage_modules(&mut node, "a", "1", &["sfc", "onload"]);
    node.apply(&change);
    assert_eq!(node.drift(&change), None);
    node.state.modules.clear();
    assert_eq!(node.drift(&change).unwrap(), "not all of the modules sfc, onload are loaded");
}

#[test]
fn another_runtimes_module_is_refused() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    let first = stage_modules(&mut node, "a", "1", &["onload"]);
    node.apply(&first);
    let second = stage_modules(&mut node, "b", "1", &["onload"]);
    assert_eq!(node.refusal(&second), "the module onload belongs to the runtime a");
}

#[test]
fn a_module_that_someone_else_has_loaded_is_refused() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.foreign_modules.insert("sfc".to_owned());
    let change = stage_modules(&mut node, "a", "1", &["sfc"]);
    assert!(node.refusal(&change).contains("set replaceInTree"));
}
