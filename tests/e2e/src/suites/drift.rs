//! What is installed stays installed, and what is unchanged stays untouched.

use serde_json::json;
use shimwright_lab::Containerd::{V1_6, V1_7, V2_1};
use shimwright_lab::eventually;

use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::{assert_mentions, wrapper};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    what_is_removed_or_damaged_is_put_back_until_that_becomes_a_fight,
    a_prepared_node_is_adopted_and_then_left_alone,
    someone_elses_later_edit_survives_our_removal,
    a_lost_record_is_made_again,
    an_existing_class_is_withdrawn_when_its_handler_goes;
    Slow: the_last_good_revision_is_repaired_after_a_failed_upgrade,
];

fn what_is_removed_or_damaged_is_put_back_until_that_becomes_a_fight(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let stock = node.read(CONFIG)?;
    let crun = scene.crun()?;
    crun.install()?;
    let installed = node.files()?;
    let daemon = node.containerd_pid()?;
    let wait_for_repair = || -> Result {
        eventually("the repair", || node.assert_files_are(&installed))?;
        crun.wait_until_ready_on(&node)
    };

    node.write(CONFIG, &stock)?;
    wait_for_repair()?;
    // This damage keeps the file's size and mode, so only its content shows the drift.
    node.sh(
        "dd if=/dev/zero bs=4k count=1 conv=notrunc of=$(ls /opt/shimwright/*/current/program)",
    )?;
    wait_for_repair()?;
    assert_eq!(node.containerd_pid()?, daemon, "the daemon had lost nothing");

    node.write("/root/stock", &stock)?;
    node.sh(&format!(
        "flock /var/lib/shimwright sh -c 'cp /root/stock {CONFIG}; systemctl restart containerd'"
    ))?;
    wait_for_repair()?;
    scene.pod(&node, Some(&crun.name))?.delete()?;

    node.write(CONFIG, &stock)?;
    let report = crun.wait_for_report(&node, |report| report["phase"] == "WaitingToInstall")?;
    assert_mentions(&report["message"], "find what keeps undoing them");
    eventually("readiness to be withdrawn", || expect(!crun.is_ready_on(&node)?, "ready"))?;
    assert_eq!(node.read(CONFIG)?, stock);
    Ok(())
}

fn a_prepared_node_is_adopted_and_then_left_alone(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let crun = scene.crun()?;
    node.installer_json(&["apply", "-f", &node.save(&crun)?])?;
    let assert_untouched = |daemon: String| -> Result {
        let ours = "/etc/containerd /etc/systemd/system /opt/shimwright /var/lib/shimwright";
        assert_eq!(node.sh(&format!("find {ours} -cnewer /root/mark"))?, "");
        assert_eq!(node.containerd_pid()?, daemon);
        Ok(())
    };
    node.write("/root/mark", "")?;
    let daemon = node.containerd_pid()?;
    crun.install()?;
    super::repairs::replace_installer(scene, &node)?;
    assert_untouched(daemon)?;

    node.power_off()?;
    node.power_on()?;
    let daemon = eventually("containerd", || node.sh("pgrep -x containerd"))?;
    crun.wait_until_ready_on(&node)?;
    assert_untouched(daemon)
}

fn someone_elses_later_edit_survives_our_removal(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_6)?;
    let stock = node.read(CONFIG)?;
    let crun = scene.crun()?;
    crun.install()?;
    let above = "oom_score = 5\n";
    let below = "# Mine.\n[debug]\nlevel = 'warn'\n";
    node.write(CONFIG, format!("{above}{}{below}", node.read(CONFIG)?))?;
    crun.delete()?;
    assert_eq!(node.read(CONFIG)?, format!("{above}{stock}{below}"));
    Ok(())
}

fn the_last_good_revision_is_repaired_after_a_failed_upgrade(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let stock = node.read(CONFIG)?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    runtime.set_program(wrapper("exit 1").as_bytes())?;
    runtime.apply()?;
    runtime.wait_for_report(&node, |report| report["phase"] == "FailedToInstall")?;
    node.power_off()?;
    node.write(CONFIG, stock)?;
    node.power_on()?;
    runtime.wait_for_report(&node, |report| {
        report["phase"] == "FailedToInstall" && report["proven"].is_object()
    })?;
    scene.pod(&node, Some(&runtime.name)).map(drop)
}

fn an_existing_class_is_withdrawn_when_its_handler_goes(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let crun = scene.crun()?;
    crun.install()?;
    let mut borrower = scene.wrapper("borrower", "")?;
    borrower.spec["classes"] =
        json!([{"name": borrower.name, "handler": crun.name, "existing": {}}]);
    borrower.install()?;
    crun.delete()?;
    let report = borrower.wait_for_report(&node, |report| report["phase"] == "FailedToInstall")?;
    assert_mentions(&report["message"], "has not loaded it");
    Ok(eventually("readiness to be withdrawn", || expect(!borrower.is_ready_on(&node)?, "ready"))?)
}

fn a_lost_record_is_made_again(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V2_1)?;
    let crun = scene.crun()?;
    let stock = node.read(CONFIG)?;
    let manifest = node.save(&crun)?;
    node.installer_json(&["apply", "-f", &manifest])?;
    let refusal = node.installer(&["plan", "-f", &manifest, "--runtime-config=/etc/other.toml"])?;
    assert!(String::from_utf8(refusal.stderr)?.contains("the daemon reads"));
    node.sh("rm -r /var/lib/shimwright")?;
    node.installer_json(&["apply", "-f", &manifest])?;
    node.installer_json(&["remove", "--all"])?;
    assert_eq!(node.read(CONFIG)?, stock);
    Ok(())
}
