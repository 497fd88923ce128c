//! Gathers the facts from which the service that restarts a daemon is chosen.

use shimwright_node_plan::discovery::{SeenManager, SeenProcess, ServiceFacts};
use shimwright_node_plan::record::{Engine, Manager, Service};

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::manager::manager_of;
use crate::sys::process::Process;
use crate::sys::socket::Socket;
use crate::sys::systemd::client::Systemd;

pub(crate) async fn find_service(
    node: &Node,
    daemon: Process,
    engine: &Engine,
    socket: &Socket,
) -> Result<Service, Error> {
    let manager = ask_manager(node, daemon).await?;
    let lineage =
        daemon.lineage().map(|process| SeenProcess { pid: process.pid, name: process.name() });
    let facts = ServiceFacts { engine, socket: &socket.0, lineage: lineage.collect(), manager };
    Ok(facts.service(&node.root)?)
}

/// What the node's service manager shows of the daemon, and of the service that the settings name.
async fn ask_manager(node: &Node, daemon: Process) -> Result<SeenManager, Error> {
    match manager_of(&node.root) {
        Manager::Systemd => {
            let mut systemd = Systemd::connect(&node.root).await?;
            let stated = match &node.settings.service {
                Some(name) => Some(systemd.service(name).await?),
                None => None,
            };
            Ok(SeenManager::Systemd { of_daemon: systemd.service_of(daemon.pid).await?, stated })
        }
        Manager::OpenRc => Ok(SeenManager::OpenRc {
            // OpenRC gives a service's processes its name in this variable.
            of_daemon: daemon.lineage().find_map(|process| process.variable("RC_SVCNAME")),
            stated: node.settings.service.clone(),
        }),
        Manager::Person => Ok(SeenManager::Nothing),
    }
}
