//! Downloads that fail, crawl or do not fit.

use std::process::Command;

use serde_json::json;
use shimwright_lab::Containerd::V1_7;
use shimwright_lab::Run;

use crate::Result;
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::{assert_mentions, wrapper};
use crate::scene::Scene;

tests![
    what_would_cause_disk_pressure_is_refused_and_installs_once_there_is_room,
    a_new_url_with_the_old_digest_is_refused_unless_it_is_a_mirror;
    Slow: the_revision_before_gives_way_to_one_that_does_not_fit_beside_it,
];

const KUBELET_CONFIG: &str = "/etc/kubernetes/config.yaml";

fn what_would_cause_disk_pressure_is_refused_and_installs_once_there_is_room(
    scene: &Scene<'_>,
) -> Result {
    let node = scene.node(V1_7)?;
    let before = node.files()?;
    let large = wrapper("") + &"#".repeat(12 << 20);
    let runtime = scene.oci_runtime("large", large.as_bytes())?;

    // The lab shares the machine's disk, so the test moves the threshold instead of filling the
    // disk. The kubelet reads its config only as it starts, and so evicts nothing.
    let kubelet = node.read(KUBELET_CONFIG)?;
    node.set_kubelet("evictionHard", json!({"nodefs.available": "99.99%"}))?;
    let refusal = node.refusal_of(&runtime)?;
    assert!(
        refusal.contains("/var/cache/shimwright") && refusal.contains("room for 0 B"),
        "{refusal}"
    );
    node.write(KUBELET_CONFIG, kubelet)?;
    node.assert_is_clean(&before)?;

    // This download is small, but unpacks to more than the install root holds.
    let scratch = tempfile::tempdir()?;
    let program = scratch.path().join("program");
    std::fs::write(&program, &large)?;
    Command::new("gzip").arg(&program).run()?;
    let packed = scene.oci_runtime("packed", &std::fs::read(program.with_extension("gz"))?)?;
    node.sh("mkdir /opt/shimwright; mount -t tmpfs -o size=8m small /opt/shimwright")?;
    let refusal = node.refusal_of(&packed)?;
    assert!(refusal.contains("No space for it in /opt/shimwright/"), "{refusal}");
    node.sh("[ -z \"$(ls -A /opt/shimwright)\" ]; umount /opt/shimwright; rmdir /opt/shimwright")?;
    node.assert_is_clean(&before)?;

    node.sh("mount -t tmpfs -o size=8m small /var/cache")?;
    runtime.apply()?;
    let message = runtime.wait_for_failure(&node, "NodeError")?;
    assert_mentions(&message, "/var/cache/shimwright: it needs at least 12.0 MiB more");
    shimwright_lab::eventually("nothing to be left", || node.assert_is_clean(&before))?;
    node.sh("mount -o remount,size=32m /var/cache")?;
    runtime.wait_for("Ready", "Proven").map(drop)
}

fn a_new_url_with_the_old_digest_is_refused_unless_it_is_a_mirror(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    let program = runtime.program_on(&node);

    let next = scene.lab.serve(&scene.name("next"), wrapper("# Newer.").as_bytes())?;
    runtime.spec["artifacts"][0]["url"] = json!(next.url);
    runtime.apply()?;
    assert_mentions(&runtime.wait_for_failure(&node, "DigestMismatch")?, &next.digest);
    assert_eq!(runtime.program_on(&node), program);

    let mirror = scene.lab.serve(&scene.name("mirror"), program.as_bytes())?;
    runtime.spec["artifacts"][0]["url"] = json!(mirror.url);
    runtime.install()
}

fn the_revision_before_gives_way_to_one_that_does_not_fit_beside_it(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_7)?;
    let large = |release: u8| wrapper(&format!("# {release}")) + &"#".repeat(12 << 20);
    let mut runtime = scene.oci_runtime("large", large(1).as_bytes())?;
    // The runtime's directory has room for two revisions, and not for three.
    let directory = format!("/opt/shimwright/{}", runtime.name);
    node.sh(&format!("mkdir -p {directory}; mount -t tmpfs -o size=32m small {directory}"))?;
    for release in 1..=3 {
        runtime.set_program(large(release).as_bytes())?;
        node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    }
    let releases =
        node.sh(&format!("grep -h '^# ' {directory}/????????????????/program | sort"))?;
    assert_eq!(releases, "# 2\n# 3\n");
    Ok(())
}
