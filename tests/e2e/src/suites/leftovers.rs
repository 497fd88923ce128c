//! What Shimwright wrote on a node still works after the record is lost, or containerd or the
//! installer changes.

use serde_json::{Value, json};
use shimwright_lab::Containerd::{V1_6, V1_7, V2_1};
use shimwright_lab::{Driver, Node, Run, eventually};

use super::api::{assert_has_too_much_content, files_holding};
use crate::Result;
use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::{Runtime, condition};
use crate::scene::Scene;

tests![
    what_is_written_under_2_1_loads_under_1_7_and_1_6,
    with_the_record_lost_a_removal_waits_for_pods_and_leaves_nothing;
    LastRelease: what_the_last_release_wrote_is_mended_with_no_restart,
];

const CRI: &str = r#"plugins."io.containerd.grpc.v1.cri""#;

/// Restarts containerd from this binary, and returns its effective config once CRI has loaded.
fn run_containerd(node: &Node<'_>, binary: &str) -> Result<String> {
    node.sh(&format!(
        "systemctl stop containerd; rm -rf /var/lib/containerd/*; cp {binary} /usr/bin/containerd
         systemctl reset-failed; systemctl start containerd
         ctr plugins list | grep -q 'grpc.v1 *cri .* ok'; containerd config dump"
    ))
}

fn what_is_written_under_2_1_loads_under_1_7_and_1_6(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V2_1)?;
    node.sh("cp /usr/bin/containerd /root/2.1; mkdir /etc/containerd/conf.d")?;
    for release in [V1_7, V1_6] {
        node.write_program(&format!("/root/{release}"), scene.lab.containerd(release)?)?;
    }
    // Only the oldest shim starts the default handler's container under all three.
    node.write_program("/usr/bin/containerd-shim-runc-v2", scene.lab.runc_shim(V1_6)?)?;
    let mut runtime = scene.shim(V1_7)?;
    // These configs name no pause image that the lab has, so the proof only checks that the handler
    // is loaded.
    runtime.spec["classes"][0]["verify"] = json!("Handler");
    let manifest = node.save(&runtime)?;
    let setting = "max_container_log_line_size = 77";
    let importing =
        format!("version = 2\nimports = ['/etc/containerd/conf.d/*.toml']\n[{CRI}]\n{setting}\n");
    for own in [None, Some("version = 2\n"), Some(&importing)] {
        node.run(&["rm", "-f", CONFIG])?;
        if let Some(text) = own {
            node.write(CONFIG, text)?;
        }
        run_containerd(&node, "/root/2.1")?;
        let before = node.files()?;
        node.installer_json(&["apply", "-f", &manifest])?;
        for release in [V1_7, V1_6] {
            let loaded = run_containerd(&node, &format!("/root/{release}"))?;
            assert!(loaded.contains(&runtime.name), "{release} lost the handler from {own:?}");
            assert_eq!(loaded.contains(setting), own == Some(&importing), "{release}: {own:?}");
        }
        // 1.6 needs the shim's path in another key, and a second apply puts it there.
        node.installer_json(&["apply", "-f", &manifest])?;
        assert!(!node.read(CONFIG)?.contains("runtime_path"));
        assert!(run_containerd(&node, "/root/2.1")?.contains(&runtime.name));
        node.installer_json(&["remove", "--all"])?;
        node.assert_files_are(&before)?;
    }
    Ok(())
}

fn with_the_record_lost_a_removal_waits_for_pods_and_leaves_nothing(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let before = node.files()?;
    let mut going = scene.wrapper("going", "")?;
    going.spec["links"] = json!([{"path": "/usr/local/bin/going", "target": "program"}]);
    let staying = scene.wrapper("staying", "")?;
    going.install()?;
    staying.install()?;
    let leaving_pod = scene.pod(&node, Some(&going.name))?;
    let staying_pod = scene.pod(&node, Some(&staying.name))?;

    // The record's copy is deleted too, as on a node that only release 0.1.0 has seen.
    node.sh("flock /var/lib/shimwright rm -r /var/lib/shimwright /opt/shimwright/.record.json")?;
    let refusal = String::from_utf8(node.installer(&["remove", &going.name])?.stderr)?;
    assert!(refusal.contains(&leaving_pod.name), "{refusal}");
    leaving_pod.assert_undisturbed()?;
    leaving_pod.delete()?;
    going.delete()?;
    node.sh(&format!(
        "! grep -r {0} /etc/containerd && ! ls -d /usr/local/bin/going && ! ls /opt/shimwright/{0}",
        going.name
    ))?;
    staying_pod.assert_undisturbed()?;
    staying.wait_until_ready_on(&node)?;

    staying_pod.delete()?;
    node.sh("flock /var/lib/shimwright rm -r /var/lib/shimwright")?;
    staying.delete()?;
    node.assert_is_clean(&before)
}

fn what_the_last_release_wrote_is_mended_with_no_restart(scene: &Scene<'_>) -> Result {
    let node = scene.create_node(V2_1, Driver::Cgroupfs)?;
    let own = node.read(CONFIG)?;
    node.write(CONFIG, format!("imports = ['/etc/containerd/conf.d/*.toml']\n{own}"))?;
    scene.boot(std::slice::from_ref(&node))?;
    let before = node.files()?;
    let mut first = scene.wrapper("first", "")?;
    let second = scene.wrapper("second", "")?;
    // The last release accepted more content than a new NodeRuntime may have. This large runtime
    // selects no node.
    let mut large = scene.runtime("large", json!({"files": files_holding(80_000)}));
    large.spec["nodeSelector"]["matchLabels"]["kubernetes.io/hostname"] = json!("none");
    large.apply()?;
    first.install()?;
    let pod = scene.pod(&node, Some(&first.name))?;
    let daemon = node.containerd_pid()?;
    let drop_in = "/etc/containerd/conf.d/shimwright.toml";
    assert!(node.read(drop_in)?.contains(&first.name));

    scene
        .lab
        .chart_command(&scene.product.chart, &scene.product.image)?
        .arg("--reuse-values")
        .run()?;
    let is_mended = format!("grep -F 'runtimes.runc]' {CONFIG} && [ ! -e {drop_in} ]");
    eventually("the config to be mended", || node.sh(&is_mended))?;
    first.wait_until_ready_on(&node)?;
    assert_eq!(node.containerd_pid()?, daemon);

    // The repaired file must not count as an unloaded edit, which would hold up the next restart.
    second.install()?;
    super::history::assert_first_failure_rolls_back(scene, &mut first)?;
    pod.assert_undisturbed()?;
    pod.delete()?;
    first.delete()?;
    second.delete()?;
    assert_stays_editable_and_cannot_grow(large)?;
    node.assert_is_clean(&before)
}

/// Checks that a runtime which is over the limit on content can be edited and shrunk, but cannot
/// grow. `runtime` is stored with 80,000 characters of content, and selects no node.
fn assert_stays_editable_and_cannot_grow(mut runtime: Runtime<'_>) -> Result {
    let has_new_status = |status: &Value| condition(status, "Ready")["reason"] == "NoNodes";
    runtime.spec["debug"] = json!(true);
    runtime.apply()?;
    runtime.wait_until("reported", has_new_status)?;
    runtime.spec["files"] = files_holding(70_000);
    runtime.apply()?;
    runtime.spec["files"] = files_holding(70_001);
    assert_has_too_much_content(&runtime)?;
    runtime.delete()
}
