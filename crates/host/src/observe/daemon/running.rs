//! What a running daemon shows of itself.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_node_plan::distribution;

use super::engine::{Found, Located};
use crate::interface::cause::in_context;
use crate::interface::error::{Error, unsupported};
use crate::node::context::Node;
use crate::sys::process::Process;
use crate::sys::socket::Socket;

const CONFIG_FLAG: [&str; 2] = ["config", "c"];

/// The binary, the config and the process behind a socket.
pub(super) async fn running_daemon(node: &Node, socket: &Socket) -> Result<Located, Error> {
    let path = &socket.0;
    let pid = socket.pid(&node.root).await.map_err(|cause| socket.error(cause))?;
    if pid == 0 {
        return unsupported(format!(
            "the process behind {path} cannot be seen; run the installer in the node's PID namespace"
        ));
    }
    let unreadable =
        |cause| socket.error(in_context(format!("cannot inspect process {pid}"), cause));
    let process = Process::open(pid).map_err(unreadable)?;
    if !process.runs_in(&node.root).map_err(unreadable)? {
        let here = node.root.mount_point().display();
        return unsupported(format!(
            "the process behind {path} does not run in {here}; check the host root"
        ));
    }
    let binary = process.executable().map_err(unreadable)?;
    let containerd = distribution::containerd_behind(&binary, |path| node.root.exists(path));
    let mut seen = process.path_flag(&CONFIG_FLAG);
    if let Some(containerd) = &containerd
        && containerd.stands_alone
        && seen.is_none()
    {
        seen = Some(containerd.config.clone());
    }
    let stated = stated_config(node, seen)?;
    if let Some(containerd) = containerd {
        let found = Found::Containerd { config: stated.unwrap_or(containerd.config) };
        return Ok(Located { binary: containerd.binary, found, process: Some(process) });
    }
    if binary.file_name() != Some("crio") {
        return unsupported(format!(
            "{path} is served by {binary}, and only containerd and CRI-O can be given runtimes"
        ));
    }
    let found = Found::Crio {
        config: stated.unwrap_or(distribution::CRIO.config.into()),
        drop_ins: process
            .path_flag(&["config-dir", "d"])
            .unwrap_or(distribution::CRIO_DROP_INS.into()),
    };
    Ok(Located { binary, found, process: Some(process) })
}

/// The config that the daemon shows, or else the one in the settings. A setting fills in what the
/// daemon does not show, and may not contradict it.
fn stated_config(node: &Node, seen: Option<Utf8PathBuf>) -> Result<Option<Utf8PathBuf>, Error> {
    let real = |path: &Utf8Path| node.root.real(path).ok();
    match (&node.settings.runtime_config, seen) {
        (Some(set), Some(seen)) if real(set) != real(&seen) => unsupported(format!(
            "the runtime's config is set to {set}, but the daemon reads {seen}; mend or drop the setting"
        )),
        (set, seen) => Ok(seen.or(set.clone())),
    }
}
