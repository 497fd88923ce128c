//! The installer with no operator.

use serde_json::json;
use shimwright_lab::Containerd::V1_7;

use crate::Result;
use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::{FAILS_AFTER_TRIAL, assert_mentions};
use crate::scene::Scene;

tests![plan_apply_status_and_remove_work_on_a_running_node];

fn plan_apply_status_and_remove_work_on_a_running_node(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let crun = scene.crun()?;
    let manifest = node.save(&crun)?;
    let before = node.files()?;
    let config = node.read(CONFIG)?;

    let plan = node.installer_json(&["plan", "-f", &manifest])?;
    assert_eq!(plan["restart"], "containerd.service");
    node.assert_files_are(&before)?;

    let applied = &node.installer_json(&["apply", "-f", &manifest])?["runtimes"][0];
    assert_eq!([&applied["proven"], &applied["restarted"]], [true, true]);
    for line in node.read(CONFIG)?.lines().filter(|line| !config.contains(line)) {
        assert_mentions(&plan["files"][0]["diff"], &format!("\n+{line}\n"));
    }
    let status = node.installer_json(&["status"])?;
    assert_eq!(status["runtimes"][0]["handlers"], json!([{"name": crun.name, "loaded": true}]));

    let again = &node.installer_json(&["apply", "-f", &manifest])?["runtimes"][0];
    assert_eq!([&again["proven"], &again["restarted"]], [true, false]);

    let broken = node.save(&scene.wrapper("false", FAILS_AFTER_TRIAL)?)?;
    assert_eq!(node.installer(&["apply", "-f", &broken])?.status.code(), Some(1));

    node.installer_json(&["remove", "--all"])?;
    node.assert_files_are(&before)
}
