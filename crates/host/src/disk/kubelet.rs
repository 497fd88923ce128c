//! Finds the kubelet, and the flags and files that hold its eviction thresholds.

use std::os::unix::net::UnixStream;

use camino::{Utf8Path, Utf8PathBuf};
use nix::sys::socket::{getsockopt, sockopt};

use super::thresholds::Thresholds;
use crate::process::{Arguments, Process};
use crate::root::Root;

const DIRECTORY: &str = "/var/lib/kubelet";
/// Every kubelet listens here, also one that is a part of another program.
const PLUGIN_SOCKET: &str = "/var/lib/kubelet/device-plugins/kubelet.sock";
const K3S_DROP_INS: &str = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d";
const MICROK8S_FLAGS: &str = "/var/snap/microk8s/current/args/kubelet";

pub(super) struct Kubelet {
    /// Its `--root-dir`, whose file system is its nodefs.
    pub(super) directory: Utf8PathBuf,
    pub(super) thresholds: Thresholds,
}

impl Kubelet {
    /// `None` if none runs in this root.
    pub(super) fn find(root: &Root) -> Option<Self> {
        let process = Process::kubelet(root).or_else(|| embedding_process(root))?;
        let read = |path: &Utf8Path| root.text(path).ok().flatten();
        let mut flags = process.arguments();
        if let Some(text) = read(MICROK8S_FLAGS.into()) {
            flags = Arguments(text.split_whitespace().map(|word| word.replace('"', "")).collect());
        }
        let folder = process.path_flag(&["config-dir"]).unwrap_or(K3S_DROP_INS.into());
        let drop_ins = root.files_under(&folder).unwrap_or_default().into_iter();
        let configs: Vec<_> = (process.path_flag(&["config"]).into_iter())
            .chain(drop_ins.filter(|path| path.extension() == Some("conf")))
            .filter_map(|path| read(&path))
            .collect();
        Some(Self {
            directory: flags.value(&["root-dir"]).unwrap_or(DIRECTORY).into(),
            thresholds: Thresholds::of_kubelet(&configs, &flags),
        })
    }
}

fn embedding_process(root: &Root) -> Option<Process> {
    let stream = root.local(PLUGIN_SOCKET.into()).and_then(UnixStream::connect).ok()?;
    let peer = getsockopt(&stream, sockopt::PeerCredentials).ok()?;
    Process::open(peer.pid().unsigned_abs()).ok()
}
