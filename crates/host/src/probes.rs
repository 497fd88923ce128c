//! Clears our probe sandboxes away before an undo. One that outlived its handler could never be
//! stopped, and one whose shim hangs would hang the daemon as it starts.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::timeout;

use crate::process::Process;
use crate::root::Root;
use crate::socket::Socket;

/// A hung shim must not hold up the way back.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) async fn clear(root: &Root, socket: &Socket) {
    let list = async {
        let client = socket.connect(root).await.ok()?;
        let probes = client.probes().await.ok()?;
        Some((client, probes))
    };
    let Ok(Some((client, probes))) = timeout(PATIENCE, list).await else { return };
    if probes.is_empty() || matches!(timeout(PATIENCE, client.remove_probes()).await, Ok(Ok(()))) {
        return;
    }
    let is_shim_of_probe = |process: Process| {
        let arguments = process.arguments();
        probes.iter().any(|probe| arguments.value(&["id"]) == Some(probe.as_str()))
    };
    let ours = Process::all().filter(|process| process.lineage().any(is_shim_of_probe));
    for process in Vec::from_iter(ours) {
        tracing::warn!(pid = process.pid, "killing a process of a probe that cannot be stopped");
        let _ = kill(Pid::from_raw(process.pid.cast_signed()), Signal::SIGKILL);
    }
}
