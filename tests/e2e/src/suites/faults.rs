//! A failure at any step leaves either the old state or the new state.
//!
//! strace makes one system call of the real installer fail, or kills the installer there. Each
//! change to a file is followed by `fsync`, and each request to systemd or CRI starts with
//! `connect`.

use serde_json::{Value, json};
use shimwright_lab::Containerd::{V1_6, V1_7, V2_1};
use shimwright_lab::Node;

use crate::Result;
use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::wrapper;
use crate::scene::Scene;

// These tests are slow, and the default run can do without them: the plan's own tests crash every
// kind of change at every step.
tests![;
    Slow: at_any_step_of_an_install,
    at_any_step_of_a_removal,
    at_any_step_of_an_upgrade,
];

/// Each row is a system call, its fault, the number of the first call that gets the fault, and the
/// stride to the next. Every `fsync` gets one of the two faults. Only one `connect` in four gets a
/// fault, because most connections only ask whether CRI is back.
const FAULTS: [(&str, &str, usize, usize); 4] = [
    ("fsync", "error=EIO", 1, 2),
    ("fsync", "signal=KILL", 2, 2),
    ("connect", "error=EIO", 1, 8),
    ("connect", "signal=KILL", 5, 8),
];

/// The parts of a node's state that its pods could notice.
#[derive(Debug, PartialEq)]
pub(super) struct Live {
    config: String,
    binary: String,
    recorded: Value,
    loaded: [bool; 2],
    /// The sysctl that tests set, and the process of the service that they run.
    ports_and_service: String,
}

impl Live {
    pub(super) fn of(node: &Node<'_>, name: &str) -> Result<Self> {
        let config = node.read(CONFIG)?;
        // The link to a default class's files may outlive a dead installer, until unused revisions
        // are next deleted. The program counts only if the config names it, since no new pod gets
        // to it otherwise.
        let program = format!("/opt/shimwright/{name}/current/program");
        let binary = if config.contains(name) { node.read(&program).ok() } else { None };
        Ok(Self {
            config,
            binary: binary.unwrap_or_default(),
            recorded: node.installer_json(&["status"])?,
            loaded: [node.has_loaded(name)?, node.has_loaded("upgraded.example")?],
            ports_and_service: node.sh(
                "cat /proc/sys/net/ipv4/ip_local_port_range; pgrep --count --full --exact '/bin/sleep 86400' || true",
            )?,
        })
    }
}

fn at_any_step_of_an_install(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_6)?;
    let runtime = scene.wrapper("runc", "")?;
    fail_each_step(
        &node,
        &runtime.name,
        &["remove", "--all"],
        &["apply", "-f", &node.save(&runtime)?],
    )
}

fn at_any_step_of_an_upgrade(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_7)?;
    let mut runtime = scene.wrapper("runc", "")?;
    node.write("/root/old.json", runtime.manifest().to_string())?;
    runtime.set_program(wrapper("# Newer.").as_bytes())?;
    runtime.spec["classes"][0]["containerd"] = json!({"podAnnotations": ["upgraded.example"]});
    // Without the removal, the node would keep the new revision's files, and not stage them again.
    let back: [&[&str]; 2] = [&["remove", "--all"], &["apply", "-f", "/root/old.json"]];
    let forth = ["apply", "-f", &node.save(&runtime)?];
    fail_each_step_after(&node, &runtime.name, &back, &forth)
}

fn at_any_step_of_a_removal(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V2_1)?;
    let runtime = scene.wrapper("runc", "")?;
    fail_each_step(
        &node,
        &runtime.name,
        &["apply", "-f", &node.save(&runtime)?],
        &["remove", "--all"],
    )
}

pub(super) fn fail_each_step(node: &Node<'_>, name: &str, back: &[&str], forth: &[&str]) -> Result {
    fail_each_step_after(node, name, &[back], forth)
}

/// Like [`fail_each_step`], for a way `back` that takes several commands.
fn fail_each_step_after(node: &Node<'_>, name: &str, back: &[&[&str]], forth: &[&str]) -> Result {
    let go_back = || back.iter().try_for_each(|command| node.installer_json(command).map(drop));
    let state = || -> Result<_> { Ok((Live::of(node, name)?, node.files()?)) };
    go_back()?;
    let (old_live, old_files) = state()?;
    node.installer_json(forth)?;
    let (new_live, new_files) = state()?;
    assert_ne!(old_live, new_live);
    let mut is_new = true;
    let mut undone = 0;
    for (call, fault, first, stride) in FAULTS {
        for number in (first..).step_by(stride) {
            if is_new {
                go_back()?;
            }
            let trace = format!("trace={call}");
            let inject = format!("inject={call}:{fault}:when={number}");
            // strace follows threads, since the transaction has one of its own. It leaves the
            // programs that the installer starts alone.
            let strace = [
                "strace",
                "-f",
                "-b",
                "execve",
                "-o",
                "/run/trace",
                "-e",
                &trace,
                "-e",
                &inject,
                "shimwright-installer",
            ];
            let succeeded = node.command(&strace)?.args(forth).output()?.status.success();
            node.wait_until_settled()?;
            let now = Live::of(node, name)?;
            is_new = now == new_live;
            assert!(is_new || now == old_live && !succeeded, "{inject} left {now:#?}");
            undone += usize::from(!is_new);

            let trace =
                node.sh("shimwright-installer recover; find /run -maxdepth 1 -type f -name 'shimwright-*' -delete; cat /run/trace")?;
            let expected = if is_new { &new_files } else { &old_files };
            node.assert_files_are(expected).map_err(|error| format!("after {inject}: {error}"))?;
            if !trace.contains("INJECTED") && !trace.contains("killed by") {
                break;
            }
        }
    }
    assert!(undone > 5, "only {undone} faults came before the change was confirmed");
    Ok(())
}
