//! Has CRI-O delete the sandboxes of pods that have ended, while it still can.
//!
//! It keeps such a sandbox, and its shims, until the kubelet has it deleted. That takes the pod's
//! handler and its files, so once those have gone, both would stay for good.

use std::time::Duration;

use futures::future::join_all;
use shimwright_cri::{Sandbox, SandboxHandler};
use tokio::time::timeout;

use crate::record::Record;
use crate::root::Root;
use crate::socket::Socket;

/// A pod that has ended may hold up neither a change nor the way back.
const PATIENCE: Duration = Duration::from_secs(10);

/// Deletes those of the handlers that `record` has installed, and `next` lacks.
pub(crate) async fn delete_for_handlers_that_go(
    root: &Root,
    socket: &Socket,
    record: &Record,
    next: &Record,
) {
    let stays = |name: &str| next.runtimes.values().any(|payload| payload.handler(name).is_some());
    let handlers = record.runtimes.values().flat_map(|payload| &payload.handlers);
    let going = handlers.filter(|handler| handler.is_installed() && !stays(handler.name.as_str()));
    let going =
        Vec::from_iter(going.map(|handler| SandboxHandler::Named(handler.name.to_string())));
    if !going.is_empty() {
        delete(root, socket, |sandbox| going.contains(&sandbox.handler)).await;
    }
}

/// Deletes those that `is_wanted` picks. containerd needs no handler for that, and is left alone.
pub(crate) async fn delete(root: &Root, socket: &Socket, is_wanted: impl Fn(&Sandbox) -> bool) {
    let work = async {
        let client = socket.connect(root).await.ok()?;
        if client.status().await.ok()?.containerd.is_some() {
            return None;
        }
        let mut ended = client.ended_sandboxes_of_crio().await.ok()?;
        ended.retain(|sandbox| is_wanted(sandbox));
        let results =
            join_all(ended.iter().map(|sandbox| client.remove_sandbox(&sandbox.id))).await;
        for (sandbox, result) in ended.iter().zip(results) {
            if let Err(error) = result {
                tracing::warn!(%error, pod = sandbox.pod, "cannot delete the sandbox of an ended pod");
            }
        }
        Some(())
    };
    let _ = timeout(PATIENCE, work).await;
}
