//! Which service manager runs a node.

use std::time::Duration;

use shimwright_node_plan::record::Manager;

use super::root::Root;
use super::systemd::client::Systemd;

/// How often a restarting daemon is polled. It is usually back in 0.1 to 0.4 s, and only an answer
/// on its socket shows that.
pub(crate) const ASK_DAEMON_EVERY: Duration = Duration::from_millis(20);

pub(crate) fn manager_of(root: &Root) -> Manager {
    if Systemd::is_running(root) {
        Manager::Systemd
    } else if root.exists("/run/openrc") {
        Manager::OpenRc
    } else {
        Manager::Person
    }
}
