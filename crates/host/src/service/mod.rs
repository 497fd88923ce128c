//! The service that runs the daemon: how it is found, checked and restarted.

mod find;
pub(crate) mod on_node;
mod progress;
mod restart;
pub(crate) mod strays;
pub(crate) mod systemd;
mod unit;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::restart::Direction;
use self::systemd::Systemd;
pub(crate) use self::unit::UnitCheck;
use crate::root::Root;
use crate::socket::Socket;

/// CRI is usually back in 0.1 to 0.4 s, and has nothing to wait on but its socket.
pub(crate) const ASK_EVERY: Duration = Duration::from_millis(20);

/// What runs the daemon behind a CRI socket.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Service {
    pub(crate) manager: Manager,
    pub(crate) name: String,
    pub(crate) socket: Socket,
    /// The service is a distribution's, which starts the daemon in its own time.
    pub(crate) embedded: bool,
    /// The daemon is its main process, and not a child of that.
    #[serde(default)]
    pub(crate) is_its_own: bool,
    /// The units that ran before a restart and may go down with it, nearest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    dependents: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Manager {
    Systemd,
    OpenRc,
    /// The node is a container, as in k3d, and only a person can restart it.
    Person,
}

impl Manager {
    /// The one that runs the node.
    pub(crate) fn of(root: &Root) -> Self {
        match () {
            () if Systemd::is_running(root) => Self::Systemd,
            () if root.exists("/run/openrc") => Self::OpenRc,
            () => Self::Person,
        }
    }
}
