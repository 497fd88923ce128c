//! A node's mode, and the search for signs that it runs.

use camino::Utf8Path;
use shimwright_node_plan::discovery::SignsOfLife;
use shimwright_node_plan::record::Manager;

use crate::interface::settings::Settings;
use crate::sys::kernel::running::BOOT_ID;
use crate::sys::manager::manager_of;
use crate::sys::process::Process;
use crate::sys::root::Root;
use crate::sys::socket::Socket;

/// Whether a node runs, which decides what can be asked of it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Mode {
    /// The node runs, and its daemon is behind this socket.
    Live(Socket),
    /// Nothing runs in the root, as while an image is baked. Its daemon's binary can be rehearsed.
    AtRest,
    /// The daemon is down or not started yet. Changes rely on the record alone.
    Offline,
}

impl Mode {
    pub(super) fn of(root: &Root, settings: &Settings) -> Self {
        if settings.at_rest {
            return Self::AtRest;
        }
        if let Some(named) = &settings.cri_socket {
            // The path may be given with or without the host root in front.
            let on_node = named.strip_prefix(root.mount_point()).unwrap_or(named);
            return Self::Live(Socket(Utf8Path::new("/").join(on_node)));
        }
        let socket = Socket::find(root);
        let signs = SignsOfLife {
            has_boot_id: root.exists(BOOT_ID),
            has_service_manager: manager_of(root) != Manager::Person,
            has_kubelet: Process::kubelet(root).is_some(),
            has_cri_socket: root.exists(&socket.0),
        };
        if signs.is_running() { Self::Live(socket) } else { Self::AtRest }
    }
}
