//! What an installer costs a node on which nothing changes.

use std::time::Duration;

use shimwright_lab::Containerd::V2_1;
use shimwright_lab::{Node, eventually, within};

use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::wrapper;
use crate::scene::Scene;
use crate::{Result, expect};

tests![; SlowInOwnCluster: a_check_for_drift_starts_no_process_and_makes_no_request];

const TRACE: &str = "/root/rest.trace";
/// The calls that start a process or a thread, and those that mark a check's start and its end.
const CALLS: &str = "?fork,?vfork,clone,clone3,execve,inotify_init1,madvise";

fn a_check_for_drift_starts_no_process_and_makes_no_request(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    let pod = scene.pod(&node, Some(&runtime.name))?;
    // A node keeps one revision to go back to, so after two upgrades only the pod keeps the first.
    for comment in ["# Second.", "# Third."] {
        runtime.set_program(wrapper(comment).as_bytes())?;
        runtime.install()?;
    }

    let pid = eventually("the installer alone", || -> Result<u32> {
        Ok(node.run(&["pgrep", "-f", "shimwright-installer agent"])?.trim().parse()?)
    })?;
    node.sh(&format!(
        "setsid --fork strace -f -o {TRACE} -e 'trace={CALLS}' -p {pid} > /dev/null 2>&1"
    ))?;
    eventually("strace", || node.sh(&format!("grep '^TracerPid:.[1-9]' /proc/{pid}/status")))?;
    // The first check may overlap with the end of the upgrade.
    trace_a_check(&node)?;
    let seen = scene.lab.requests()?.len();
    let trace = trace_a_check(&node)?;

    let starts_a_process = |line: &&str| {
        let is_start =
            ["fork(", "clone(", "clone3(", "execve("].iter().any(|call| line.contains(call));
        is_start && !line.contains("CLONE_THREAD")
    };
    assert_eq!(trace.lines().find(starts_a_process), None);
    let mut requests = scene.lab.requests()?.split_off(seen);
    requests.retain(|request| {
        let user = request["user"]["username"].as_str().unwrap_or_default();
        user.ends_with("shimwright-installer") && request["verb"] != "watch"
    });
    assert!(requests.is_empty(), "{requests:#?}");

    within(Duration::from_secs(10), "most of the memory to be given back", || -> Result {
        let status = node.run(&["cat", &format!("/proc/{pid}/status")])?;
        expect(kibibytes(&status, "VmRSS:") < kibibytes(&status, "VmHWM:") / 2, &status)
    })?;
    let programs = node.sh(&format!("find /opt/shimwright/{} -name program", runtime.name))?;
    assert_eq!(programs.lines().count(), 3, "{programs}");
    pod.assert_undisturbed()
}

/// Has the installer check for drift, and returns its calls until it has given its memory back.
fn trace_a_check(node: &Node<'_>) -> Result<String> {
    let earlier = node.run(&["cat", TRACE])?.len();
    // inotify reports the record's new times, which are no drift.
    node.run(&["touch", "/var/lib/shimwright/record.json"])?;
    // The limit is below the five minutes after which a check would come anyway.
    Ok(within(Duration::from_secs(120), "a check, and then rest", || -> Result<String> {
        let trace = node.run(&["cat", TRACE])?.split_off(earlier);
        let check = trace.rsplit_once("inotify_init1(");
        let is_over = check.is_some_and(|(_, calls)| calls.contains("MADV_COLD"));
        expect(is_over, &trace)?;
        Ok(trace)
    })?)
}

fn kibibytes(status: &str, field: &str) -> u64 {
    let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    value.trim_end_matches("kB").trim().parse().unwrap()
}
