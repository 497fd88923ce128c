//! Clears probe Pods away before a switch or an undo. A Pod that outlived its handler could never
//! be stopped, and one whose shim hangs would hang the daemon as it starts.

use std::time::Duration;

use futures::future::join_all;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use shimwright_cri::{Client, ContainerdSettings};
use tokio::time::timeout;

use crate::interface::probe_pods::ProbePods;
use crate::observe::usage::workloads::is_probe;
use crate::sys::bundle::Bundle;
use crate::sys::ended;
use crate::sys::process::Process;
use crate::sys::root::Root;
use crate::sys::socket::Socket;

/// The timeout of each request. Neither a hung shim nor an API server that is down may hold up an
/// undo.
const PATIENCE: Duration = Duration::from_secs(3);

/// Has the operator delete the probe Pods, so that the kubelet does not start them again.
pub(crate) async fn withdraw_probes(pods: Option<&dyn ProbePods>) {
    if let Some(pods) = pods {
        let _ = timeout(PATIENCE, pods.request(&[])).await;
    }
}

/// Stops every probe Pod on the node, and kills the processes of those that do not stop.
pub(crate) async fn clear_probes(root: &Root, socket: &Socket) {
    let list = async {
        let client = socket.connect(root).await.ok()?;
        let probes = client.probes().await.ok()?;
        let status = client.status().await.ok()?;
        Some((client, probes, status))
    };
    let Ok(Some((client, probes, status))) = timeout(PATIENCE, list).await else { return };
    let stop_or_name = async |client: &Client, probe| {
        let stopped = timeout(PATIENCE, client.stop_sandbox(probe)).await;
        if matches!(stopped, Ok(Ok(()))) { None } else { Some(probe.to_string()) }
    };
    let stuck = join_all(probes.iter().map(|probe| stop_or_name(&client, probe))).await;
    let mut stuck = Vec::from_iter(stuck.into_iter().flatten());
    match &status.containerd {
        Some(containerd) => stuck.extend(sandboxes_with_tasks(root, containerd)),
        None => ended::delete(root, socket, |sandbox| is_probe(&sandbox.pod)).await,
    }
    if stuck.is_empty() {
        return;
    }
    let is_shim_of_probe = |process: Process| {
        let arguments = process.arguments();
        stuck.iter().any(|probe| arguments.value(&["id"]) == Some(probe.as_str()))
    };
    let ours = Process::all().filter(|process| process.lineage().any(is_shim_of_probe));
    for process in Vec::from_iter(ours) {
        tracing::warn!(pid = process.pid, "killing a process of a probe that cannot be stopped");
        let _ = kill(Pid::from_raw(process.pid.cast_signed()), Signal::SIGKILL);
    }
}

/// The sandboxes of probes that still have a bundle. containerd lists a sandbox only once it has
/// started, but has its bundle before that.
fn sandboxes_with_tasks(root: &Root, containerd: &ContainerdSettings) -> Vec<String> {
    let bundles = Bundle::all(root, containerd).unwrap_or_default();
    let owners = bundles.iter().filter_map(|bundle| bundle.owner(root));
    owners.filter(|owner| is_probe(&owner.pod)).map(|owner| owner.sandbox).collect()
}
