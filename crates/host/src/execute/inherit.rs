//! Keeps the tasks from before a takeover from depending on the other installer's files.

use shimwright_cri::SandboxHandler;
use shimwright_node_plan::inherited::{ForeignTask, Heir};
use shimwright_node_plan::record::Record;
use shimwright_node_plan::workload::ResolvedPath;

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::bundle::Bundle;

/// Gives the path of our shim to each task that the other installer's shim has started.
///
/// This follows the proof and is never undone, so it needs no journal: a bundle ends with its task,
/// and a removal waits for every task that names one of the runtime's files.
pub(crate) async fn inherit_tasks(node: &Node, record: &Record) -> Result<(), Error> {
    let root = &node.root;
    let Some(socket) = node.socket() else { return Ok(()) };
    let mut heirs = Vec::new();
    for (name, payload) in &record.runtimes {
        if payload.handlers.iter().any(|handler| handler.adopt) {
            heirs.extend(Heir::of(&node.place(record, name, payload)?, payload));
        }
    }
    if heirs.is_empty() {
        return Ok(());
    }
    let Some(containerd) = socket.status(root).await?.containerd else { return Ok(()) };
    let sandboxes = socket.sandboxes(root).await?;
    Bundle::note_shims_of_containers(root, &containerd)?;
    for bundle in Bundle::all(root, &containerd)? {
        let Some(shim) = bundle.shim(root) else { continue };
        if record.directories.values().any(|directory| shim.starts_with(&directory.path)) {
            continue;
        }
        let sandbox = bundle.owner(root).and_then(|owner| {
            sandboxes.iter().find(|sandbox| sandbox.id.as_str() == owner.sandbox)
        });
        let handler = match sandbox.map(|sandbox| &sandbox.handler) {
            Some(SandboxHandler::Named(name)) => Some(name.as_str()),
            Some(SandboxHandler::Default | SandboxHandler::Unknown) | None => None,
        };
        let real_shim = ResolvedPath::of(root, &shim).real;
        let task = ForeignTask { real_shim: &real_shim, handler };
        let ours = heirs
            .iter()
            .find_map(|heir| heir.shim_for(task, &ResolvedPath::of(root, &heir.current).real));
        if let Some(ours) = ours
            && root.exists(&ours)
        {
            bundle.set_shim(root, &ours)?;
            tracing::info!(task = %bundle.task, from = %shim, to = %ours, "took over a running task");
        }
    }
    Ok(())
}
