//! Finds the kubelet's process, whose flags lead to its eviction thresholds.

use std::os::unix::net::UnixStream;

use nix::sys::socket::{getsockopt, sockopt};
use shimwright_node_plan::disk::KubeletProcess;

use crate::sys::process::Process;
use crate::sys::root::Root;

/// Every kubelet listens here, also one that is a part of another program.
const PLUGIN_SOCKET: &str = "/var/lib/kubelet/device-plugins/kubelet.sock";

/// What the kubelet's process shows of its settings. `None` if no kubelet runs in this root.
pub(super) fn find_kubelet(root: &Root) -> Option<KubeletProcess> {
    let process = Process::kubelet(root).or_else(|| embedding_process(root))?;
    Some(KubeletProcess {
        arguments: process.arguments(),
        config_flag: process.path_flag(&["config"]),
        drop_ins_flag: process.path_flag(&["config-dir"]),
    })
}

/// The process that has the kubelet built in, as k3s and MicroK8s do.
pub(crate) fn embedding_process(root: &Root) -> Option<Process> {
    let stream = root.local(PLUGIN_SOCKET.into()).and_then(UnixStream::connect).ok()?;
    let peer = getsockopt(&stream, sockopt::PeerCredentials).ok()?;
    Process::open(peer.pid().unsigned_abs()).ok()
}
