//! Which pods keep a runtime's files on a node.

use serde_json::json;
use shimwright_lab::Containerd::{V1_6, V1_7, V2_1};
use shimwright_lab::{Node, eventually};

use super::restarts::run_container;
use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::{Runtime, wrapper};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    a_removal_waits_for_whatever_runs_the_binary,
    a_long_lived_pod_keeps_one_revision,
    a_failed_clean_up_is_blamed_on_its_own_runtime,
];

fn a_removal_waits_for_whatever_runs_the_binary(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let before = node.files()?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.spec["links"] = json!([{"path": "/usr/local/bin/linked", "target": "program"}]);
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    let config = node.read(CONFIG)?;
    let registry = r#"  [plugins."io.containerd.grpc.v1.cri".registry]"#;
    let default = format!(
        "[plugins.'io.containerd.grpc.v1.cri'.containerd]\ndefault_runtime_name = '{}'\n{registry}",
        runtime.name
    );
    node.restart_with_config(&config.replace(registry, &default))?;
    let classless = scene.pod(&node, None)?;
    node.restart_with_config(&config)?;
    let refusal = || -> Result<String> {
        Ok(String::from_utf8(node.installer(&["remove", "--all"])?.stderr)?)
    };
    assert!(refusal()?.contains(&format!("in use by default/{};", classless.name)));
    classless.assert_undisturbed()?;

    let binary = format!("--runc-binary /opt/shimwright/{}/current/program", runtime.name);
    run_container(&node, "by-hand", &binary, "sleep 1d")?;
    classless.delete()?;
    eventually("only the container to be named", || {
        let refusal = refusal()?;
        expect(
            refusal.contains("in use by task by-hand in containerd's namespace default;"),
            refusal,
        )
    })?;
    run_container(&node, "by-name", "--runc-binary linked", "sleep 1d")?;
    assert!(refusal()?.contains("task by-name"));
    node.sh("for it in by-hand by-name; do ctr tasks kill --signal KILL $it; done")?;
    eventually("the removal", || node.installer_json(&["remove", "--all"]))?;
    node.assert_files_are(&before)
}

fn revisions(node: &Node<'_>, runtime: &Runtime<'_>) -> Result<usize> {
    let folders =
        node.sh(&format!("find /opt/shimwright/{}/* -maxdepth 0 -type d", runtime.name))?;
    Ok(folders.lines().count())
}

fn a_long_lived_pod_keeps_one_revision(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    let pod = scene.pod(&node, Some(&runtime.name))?;
    for release in 1..=3 {
        runtime.set_program(wrapper(&format!("# Release {release}.")).as_bytes())?;
        runtime.install()?;
    }
    // They are the pod's, the installed one and the one before that.
    assert_eq!(revisions(&node, &runtime)?, 3);
    pod.assert_undisturbed()?;
    pod.delete()?;
    Ok(eventually("the old revision to go", || {
        expect(revisions(&node, &runtime)? == 2, "it stays")
    })?)
}

fn a_failed_clean_up_is_blamed_on_its_own_runtime(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_6)?;
    let before = node.files()?;
    let first = scene.wrapper("a", "")?;
    let second = scene.wrapper("b", "")?;
    for runtime in [&first, &second] {
        node.installer_json(&["apply", "-f", &node.save(runtime)?])?;
    }
    let busy = format!("/opt/shimwright/{}/busy", second.name);
    node.sh(&format!("mkdir {busy}; mount -t tmpfs busy {busy}"))?;
    let output = node.installer(&["remove", &first.name, &second.name])?;
    let done = String::from_utf8(output.stdout)?;
    let failed = String::from_utf8(output.stderr)?;
    assert!(done.contains(&format!("{}: removed", first.name)), "{done}");
    assert!(failed.contains(&format!("error: {}: cannot remove", second.name)), "{failed}");
    node.sh(&format!("umount {busy}"))?;
    node.installer_json(&["remove", "--all"])?;
    node.assert_files_are(&before)
}
