//! Whatever happens in mid-change, CRI comes back with no help.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;
use shimwright_lab::Containerd::{V1_6, V1_7, V2_1};
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{Node, Run, eventually};

use super::failures::assert_fails;
use super::faults::Live;
use crate::harness::tests;
use crate::layouts::{self, Init, VERSION_3};
use crate::node::{CONFIG, OnNode};
use crate::runtime::{FAILS_AFTER_TRIAL, GATE, assert_mentions, wrapper};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    a_shim_that_hangs_is_taken_off_again,
    kills_at_random_moments_leave_the_old_state_or_the_new,
    a_power_cut_in_mid_change_is_undone_before_containerd_starts,
    a_full_disk_stops_neither_the_node_nor_the_way_back,
    systemds_start_limit_does_not_stop_the_way_back,
    an_edit_in_mid_change_survives_the_undo,
    under_openrc_a_kill_and_a_power_cut_are_undone,
    two_installers_at_once_take_turns,
    a_restart_that_kills_the_installer_is_tried_only_three_times,
    a_broken_upgrade_with_a_restart_kills_none_of_its_pods;
    Quiet: cri_is_back_in_20_s_whatever_becomes_of_the_installer;
    Slow: an_undo_lets_a_starting_daemon_finish,
];

/// A drop-in with which containerd's unit is active but nothing listens, once the config has
/// Shimwright's handler.
const SILENT_WITH_OUR_HANDLER: &str = "[Service]\nType=simple\nExecStart=\nExecStart=/bin/sh -c \
    'grep -q /opt/shimwright /etc/containerd/config.toml && touch /run/down && exec sleep 1d; exec containerd'\n";

pub(super) fn start_apply(node: &Node<'_>, manifest: &str) -> Result<Child> {
    let script = "echo $$ > /run/installer.pid; exec shimwright-installer apply -f \"$0\"";
    Ok(node
        .command(&["sh", "-c", script, manifest])?
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .start()?)
}

fn cri_is_back_in_20_s_whatever_becomes_of_the_installer(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let bystander = scene.pod(&node, None)?;
    node.amend_containerd(SILENT_WITH_OUR_HANDLER)?;
    let manifest = node.save(&scene.crun()?)?;
    let before = node.files()?;
    // With this command the installer's working thread stops and cannot be killed, as on a disk
    // that never answers.
    let block = "setsid --fork strace -f -o /dev/null -e inject=connect:delay_enter=60s -p";
    for fate in ["kill -KILL", "kill -STOP", "kill -0", block] {
        let mut installer = start_apply(&node, &manifest)?;
        node.wait_for_file("/run/down")?;
        let down = Instant::now();
        node.sh(&format!("rm /run/down; {fate} $(cat /run/installer.pid) > /dev/null 2>&1"))?;
        eventually("CRI", || {
            node.sh("ctr --connect-timeout=1s plugins list | grep 'grpc.v1 *cri .* ok'")
        })?;
        let outage = down.elapsed();
        node.sh("pkill -KILL -x strace || true")?;
        node.wait_until_settled()?;
        eprintln!("CRI was down for {outage:.1?} after {fate}");
        assert!(outage < Duration::from_secs(20));
        // nsenter stops when its child is stopped, so it must be killed too.
        installer.kill().and_then(|()| installer.wait())?;
        node.assert_files_are(&before)?;
    }
    bystander.assert_undisturbed()
}

/// containerd loses the pods whose shims it has not reached if it is stopped while it starts.
fn an_undo_lets_a_starting_daemon_finish(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let slow_start = "#!/bin/bash
        if grep -q /opt/shimwright /etc/containerd/config.toml; then
            trap 'touch /run/interrupted; exit' TERM
            touch /run/starting
            while ((SECONDS < 8)); do :; done
        fi
        exec containerd";
    node.write_program("/root/slow-start", slow_start)?;
    node.amend_containerd("[Service]\nExecStart=\nExecStart=/root/slow-start\n")?;
    let manifest = node.save(&scene.crun()?)?;
    let before = node.files()?;
    let mut installer = start_apply(&node, &manifest)?;
    node.wait_for_file("/run/starting")?;
    node.sh("kill -KILL $(cat /run/installer.pid)")?;
    installer.wait()?;
    node.wait_until_settled()?;
    expect(node.run(&["test", "-e", "/run/interrupted"]).is_err(), "the start was interrupted")?;
    node.assert_files_are(&before)
}

fn kills_at_random_moments_leave_the_old_state_or_the_new(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let bystander = scene.pod(&node, None)?;
    let crun = scene.crun()?;
    let manifest = node.save(&crun)?;
    let old = Live::of(&node, &crun.name)?;
    let started = Instant::now();
    node.installer_json(&["apply", "-f", &manifest])?;
    let span = started.elapsed().as_secs_f64();
    let new = Live::of(&node, &crun.name)?;
    let mut is_new = true;
    for round in 1..=16 {
        // Multiples of the golden ratio spread the kills evenly over the install, in no particular
        // order.
        let moment = format!("{:.3}", span * (f64::from(round) * 0.618_034).fract());
        let command: &[&str] =
            if is_new { &["remove", "--all"] } else { &["apply", "-f", &manifest] };
        node.command(&["timeout", "--signal=KILL", &moment, "shimwright-installer"])?
            .args(command)
            .output()?;
        node.wait_until_settled()?;
        let now = Live::of(&node, &crun.name)?;
        is_new = now == new;
        assert!(is_new || now == old, "a kill after {moment} s left {now:#?}");
    }
    bystander.assert_undisturbed()
}

fn a_power_cut_in_mid_change_is_undone_before_containerd_starts(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_6)?;
    node.amend_containerd(SILENT_WITH_OUR_HANDLER)?;
    let before = node.files()?;
    let mut installer = start_apply(&node, &node.save(&scene.crun()?)?)?;
    node.wait_for_file("/run/down")?;
    node.power_off()?;
    installer.wait()?;
    assert!(node.read(CONFIG)?.contains("/opt/shimwright"));
    node.power_on()?;
    node.wait_until_settled()?;
    assert!(node.run(&["test", "-e", "/run/down"]).is_err());
    node.assert_files_are(&before)
}

fn a_full_disk_stops_neither_the_node_nor_the_way_back(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let bystander = scene.pod(&node, None)?;
    // The config, Shimwright's state and the runtimes' files share one small disk.
    node.sh("mkdir /mnt/disk /opt/shimwright; mkdir -m 700 /var/lib/shimwright
        mount -t tmpfs -o size=80m disk /mnt/disk
        for it in /etc/containerd /opt/shimwright /var/lib/shimwright; do
          copy=/mnt/disk/${it//\\//-}; cp -a $it $copy; mount --bind $copy $it
        done")?;
    let fill = "cat /dev/zero > /mnt/disk/filler";
    node.amend_containerd(&format!(
        "[Service]\nExecStartPre=/bin/sh -c '! grep -q /opt/shimwright {CONFIG} || {fill}'\n"
    ))?;
    let manifest = node.save(&scene.crun()?)?;
    let before = node.files()?;
    // The four sizes make the disk fill up before the install starts, at the download, at the copy
    // of the installer that is the guard, and in mid-change.
    for (free, words) in
        [("0", "No space"), ("100K", "No space"), ("5M", "No space"), ("80M", "did not come back")]
    {
        node.sh(&format!("{fill} || truncate --size=-{free} /mnt/disk/filler"))?;
        let refusal = String::from_utf8(node.installer(&["apply", "-f", &manifest])?.stderr)?;
        assert!(refusal.contains(words) && !refusal.contains("needs attention"), "{refusal}");
        node.wait_until_settled()?;
        node.assert_files_are(&before)?;
    }
    bystander.assert_undisturbed()
}

fn systemds_start_limit_does_not_stop_the_way_back(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let bystander = scene.pod(&node, None)?;
    node.amend_containerd(&format!(
        "[Unit]\nStartLimitIntervalSec=1h\nStartLimitBurst=1\n\
         [Service]\nRestartSec=0\nExecStartPre=/bin/sh -c '! grep /opt/shimwright {CONFIG}'\n"
    ))?;
    assert_fails(&scene.crun()?, &node, "RestartFailed", "containerd.service")?;
    bystander.assert_undisturbed()
}

fn a_shim_that_hangs_is_taken_off_again(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let bystander = scene.pod(&node, None)?;
    let mut hung =
        scene.oci_runtime("hung", b"#!/bin/sh\ncase \"$*\" in *start) exec sleep 1d; esac\n")?;
    hung.spec["classes"] = json!([{"name": hung.name, "shim": {"path": "program"}}]);
    hung.spec["classes"][0]["probe"] = json!({"timeout": "15s"});
    assert_fails(&hung, &node, "ProofFailed", "did not start within 15 s")?;
    eventually("the shim to end", || {
        expect(node.run(&["pgrep", "-f", "sleep 1d"]).is_err(), "it runs")
    })?;
    bystander.assert_undisturbed()
}

fn two_installers_at_once_take_turns(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_7)?;
    let slow = scene.wrapper("slow", GATE)?;
    let quick = scene.crun()?;
    let before = node.files()?;
    let mut first = start_apply(&node, &node.save(&slow)?)?;
    node.wait_for_file("/root/waiting")?;
    let mut second = start_apply(&node, &node.save(&quick)?)?;
    eventually("both installers", || node.sh("[ $(pgrep -cf 'installer [a]pply') = 2 ]"))?;
    node.write("/root/go", "")?;
    assert!(first.wait()?.success() && second.wait()?.success());
    assert!(node.has_loaded(&slow.name)? && node.has_loaded(&quick.name)?);
    node.installer_json(&["remove", "--all"])?;
    node.assert_files_are(&before)
}

fn a_restart_that_kills_the_installer_is_tried_only_three_times(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_7)?;
    node.amend_containerd(
        "[Service]\nExecStartPre=-/usr/bin/pkill -KILL --pidfile /run/installer.pid\n",
    )?;
    let manifest = node.save(&scene.crun()?)?;
    for _ in 0..3 {
        assert!(!start_apply(&node, &manifest)?.wait()?.success());
        node.wait_until_settled()?;
    }
    let daemon = node.containerd_pid()?;
    let refusal = String::from_utf8(node.installer(&["apply", "-f", &manifest])?.stderr)?;
    assert!(refusal.contains("died during 3 tries"), "{refusal}");
    assert_eq!(node.containerd_pid()?, daemon);
    Ok(())
}

fn a_broken_upgrade_with_a_restart_kills_none_of_its_pods(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    let pod = scene.pod(&node, Some(&runtime.name))?;
    runtime.set_program(wrapper(FAILS_AFTER_TRIAL).as_bytes())?;
    runtime.spec["classes"][0]["containerd"] = json!({"podAnnotations": ["example"]});
    runtime.apply()?;
    let report = runtime.wait_for_report(&node, |report| report["phase"] == "FailedToInstall")?;
    assert_mentions(&report["message"], "failed its proof");
    assert!(runtime.is_ready_on(&node)?);
    pod.assert_undisturbed()
}

fn an_edit_in_mid_change_survives_the_undo(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_6)?;
    node.amend_containerd(SILENT_WITH_OUR_HANDLER)?;
    let stock = node.read(CONFIG)?;
    let mut installer = start_apply(&node, &node.save(&scene.crun()?)?)?;
    node.wait_for_file("/run/down")?;
    node.sh(&format!("sed -i '1i # Mine.' {CONFIG}; kill -KILL $(cat /run/installer.pid)"))?;
    installer.wait()?;
    node.wait_until_settled()?;
    assert_eq!(node.read(CONFIG)?, format!("# Mine.\n{stock}"));
    Ok(())
}

fn under_openrc_a_kill_and_a_power_cut_are_undone(scene: &Scene<'_>) -> Result {
    let node = scene.create_node(V2_1, Cgroupfs)?;
    layouts::k3s(&node, "k3s", Init::OpenRc("k3s"), VERSION_3)?;
    scene.boot(std::slice::from_ref(&node))?;
    let gated = scene.wrapper("gated", GATE)?;
    let manifest = node.save(&gated)?;
    let before = node.files()?;
    for is_power_cut in [false, true] {
        let mut installer = start_apply(&node, &manifest)?;
        node.wait_for_file("/root/waiting")?;
        if is_power_cut {
            node.power_off()?;
            node.power_on()?;
        } else {
            node.sh("kill -KILL $(cat /run/installer.pid)")?;
        }
        installer.wait()?;
        eventually("the undo", || node.assert_files_are(&before))?;
        node.sh("pkill -f 'current/[p]rogram' || true; rm /root/waiting")?;
        eventually("the daemon", || {
            node.sh("ctr --address /run/k3s/containerd/containerd.sock version")
        })?;
    }
    Ok(())
}
