//! The pods that systemd would kill along with CRI-O.
//!
//! CRI-O's stock unit kills its whole cgroup when it stops. CRI-O leaves each shim in that cgroup
//! and, with the cgroupfs driver, each conmon too.

use std::time::Duration;

use shimwright_cri::Sandbox;
use tokio::time::{Instant, sleep};

use crate::sys::keeper::Keeper;
use crate::sys::process::Process;

/// How long to wait for processes to leave the daemon's cgroup. A new container's conmon is in it
/// for a moment.
const SETTLE: Duration = Duration::from_secs(3);
const LOOK_AGAIN: Duration = Duration::from_millis(200);

/// The live pods whose shim or conmon is in the daemon's own cgroup.
pub(super) async fn pods(daemon: Process, sandboxes: &[Sandbox]) -> Vec<String> {
    let daemons_cgroup = unit_cgroup(daemon);
    let deadline = Instant::now() + SETTLE;
    let mut keepers = Keeper::all();
    keepers.retain(|keeper| sandboxes.iter().any(|sandbox| keeper.keeps(sandbox)));
    loop {
        keepers.retain(|keeper| {
            keeper.process.is_alive() && unit_cgroup(keeper.process) == daemons_cgroup
        });
        if keepers.is_empty() || Instant::now() > deadline {
            break;
        }
        sleep(LOOK_AGAIN).await;
    }
    let would_be_killed = |sandbox: &&Sandbox| keepers.iter().any(|keeper| keeper.keeps(sandbox));
    sandboxes.iter().filter(would_be_killed).map(|sandbox| sandbox.pod.clone()).collect()
}

/// The cgroup by which systemd tells what unit a process is in.
fn unit_cgroup(process: Process) -> Option<String> {
    let cgroups = process.cgroups();
    cgroups.v1_path("name=systemd").or(cgroups.v2_path()).map(str::to_owned)
}
