//! What a running daemon shows of itself.

use shimwright_node_plan::discovery::{DaemonProcess, FoundDaemon};

use crate::interface::cause::in_context;
use crate::interface::error::{Error, unsupported};
use crate::node::context::Node;
use crate::sys::process::Process;
use crate::sys::socket::Socket;

/// A daemon that runs, and its process.
pub(super) struct LiveDaemon {
    pub(super) found: FoundDaemon,
    pub(super) process: Process,
}

/// The daemon behind a socket.
pub(super) async fn running_daemon(node: &Node, socket: &Socket) -> Result<LiveDaemon, Error> {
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
    if !process.is_in(&node.root).map_err(unreadable)? {
        let here = node.root.mount_point().display();
        return unsupported(format!(
            "the process behind {path} does not run in {here}; check the host root"
        ));
    }
    let seen = DaemonProcess {
        socket: path.clone(),
        executable: process.executable().map_err(unreadable)?,
        config_flag: process.path_flag(&["config", "c"]),
        drop_ins_flag: process.path_flag(&["config-dir", "d"]),
    };
    let found = seen.identify(node.settings.runtime_config.as_deref(), &node.root)?;
    Ok(LiveDaemon { found, process })
}
