//! The pods that systemd would kill along with CRI-O.
//!
//! CRI-O's stock unit kills its whole cgroup. It leaves each shim in there and, with the cgroupfs
//! driver, each conmon too.

use std::time::Duration;

use shimwright_cri::Sandbox;
use tokio::time::{Instant, sleep};

use crate::keeper::Keeper;
use crate::process::Process;

/// A new container's conmon is in the daemon's cgroup for a moment.
const SETTLE: Duration = Duration::from_secs(3);
const LOOK_AGAIN: Duration = Duration::from_millis(200);

/// The live pods that rest on a process in the daemon's own cgroup.
pub(super) async fn pods(daemon: Process, sandboxes: &[Sandbox]) -> Vec<String> {
    let (home, deadline) = (unit_cgroup(daemon), Instant::now() + SETTLE);
    let mut keepers = Keeper::all();
    keepers.retain(|keeper| sandboxes.iter().any(|sandbox| keeper.keeps(sandbox)));
    loop {
        keepers.retain(|keeper| keeper.process.is_alive() && unit_cgroup(keeper.process) == home);
        if keepers.is_empty() || Instant::now() > deadline {
            break;
        }
        sleep(LOOK_AGAIN).await;
    }
    let is_sheltered = |sandbox: &&Sandbox| keepers.iter().any(|keeper| keeper.keeps(sandbox));
    sandboxes.iter().filter(is_sheltered).map(|sandbox| sandbox.pod.clone()).collect()
}

/// The line of its cgroups by which systemd tells what unit a process is in.
fn unit_cgroup(process: Process) -> Option<String> {
    let cgroups = process.text("cgroup");
    let line = |mark: &str| cgroups.lines().find(|line| line.contains(mark)).map(str::to_owned);
    line(":name=systemd:").or_else(|| line("0::"))
}
