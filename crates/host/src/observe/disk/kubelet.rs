//! Finds the kubelet, and the flags and files that hold its eviction thresholds.

use std::os::unix::net::UnixStream;

use camino::{Utf8Path, Utf8PathBuf};
use nix::sys::socket::{getsockopt, sockopt};
use shimwright_node_plan::arguments::Arguments;
use shimwright_node_plan::distribution;
use shimwright_node_plan::files::files_under;

use super::thresholds::Thresholds;
use crate::sys::process::Process;
use crate::sys::root::Root;

const DIRECTORY: &str = "/var/lib/kubelet";
/// Every kubelet listens here, also one that is a part of another program.
const PLUGIN_SOCKET: &str = "/var/lib/kubelet/device-plugins/kubelet.sock";

pub(super) struct Kubelet {
    /// Its `--root-dir`, whose file system is its nodefs.
    pub(super) directory: Utf8PathBuf,
    pub(super) thresholds: Thresholds,
}

impl Kubelet {
    /// `None` if no kubelet runs in this root.
    pub(super) fn find(root: &Root) -> Option<Self> {
        let process = Process::kubelet(root).or_else(|| embedding_process(root))?;
        let read = |path: &Utf8Path| root.text(path).ok().flatten();
        let mut flags = process.arguments();
        if let Some(text) = distribution::all().find_map(|row| read(row.kubelet_flags?.into())) {
            flags = Arguments(text.split_whitespace().map(|word| word.replace('"', "")).collect());
        }
        let mut usual = distribution::all().filter_map(|row| row.kubelet_drop_ins);
        let folder = process
            .path_flag(&["config-dir"])
            .or_else(|| usual.find(|folder| root.exists(folder)).map(Into::into));
        let drop_ins =
            folder.and_then(|folder| files_under(root, &folder).ok()).into_iter().flatten();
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

/// The process that has the kubelet built in, as k3s and MicroK8s do.
pub(crate) fn embedding_process(root: &Root) -> Option<Process> {
    let stream = root.local(PLUGIN_SOCKET.into()).and_then(UnixStream::connect).ok()?;
    let peer = getsockopt(&stream, sockopt::PeerCredentials).ok()?;
    Process::open(peer.pid().unsigned_abs()).ok()
}
