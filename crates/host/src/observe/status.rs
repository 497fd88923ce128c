//! The runtimes that the record has, beside what the daemon has loaded.

use camino::Utf8PathBuf;
use shimwright_api::Handler;
use shimwright_cri::Status;
use shimwright_node_plan::placement::Placement;

use crate::interface::error::Error;
use crate::interface::report::{HandlerStatus, RuntimeStatus};
use crate::node::context::Node;
use crate::store::record::read_record;

pub(crate) async fn runtime_statuses(node: &Node) -> Result<Vec<RuntimeStatus>, Error> {
    let record = read_record(node)?;
    let daemon = match node.socket() {
        Some(socket) => socket.status(&node.root).await.ok(),
        None => None,
    };
    let mut statuses = Vec::new();
    for (name, payload) in &record.runtimes {
        let placement = node.place(&record, name, payload)?;
        let handlers = payload.handlers.iter().map(|handler| HandlerStatus {
            name: handler.name.clone(),
            loaded: daemon.as_ref().map(|daemon| has_loaded(daemon, &placement, handler)),
        });
        statuses.push(RuntimeStatus {
            name: name.clone(),
            revision: payload.revision(),
            directory: record.directories.get(name).map(|directory| directory.path.clone()),
            handlers: handlers.collect(),
        });
    }
    Ok(statuses)
}

/// Whether the daemon lists a handler, and with the binary that its placement gives it.
pub(crate) fn has_loaded(daemon: &Status, placement: &Placement, handler: &Handler) -> bool {
    let binary = placement.binary(handler).map(Utf8PathBuf::into_string);
    daemon.lists(handler.name.as_str(), binary.as_deref())
}
