//! Has CRI-O delete the sandboxes of pods that have ended, while it still can.
//!
//! CRI-O keeps such a sandbox, and its shims, until the kubelet has it deleted. Deleting needs the
//! pod's handler and that handler's files, so once those have gone, the sandbox would stay for
//! good.

use std::time::Duration;

use futures::future::join_all;
use shimwright_cri::{Sandbox, SandboxHandler};
use shimwright_node_plan::record::Record;
use tokio::time::{sleep, timeout};

use super::root::Root;
use super::socket::Socket;

/// The limit for all deletions, since a pod that has ended must hold up neither a change nor its
/// undo.
const PATIENCE: Duration = Duration::from_secs(10);
const ASK_AGAIN: Duration = Duration::from_millis(200);

/// Deletes the ended sandboxes of each handler that `record` has installed and `next` lacks.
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

/// Deletes the ended sandboxes that `is_wanted` picks. containerd needs no handler for that, and is
/// left alone.
pub(crate) async fn delete(root: &Root, socket: &Socket, is_wanted: impl Fn(&Sandbox) -> bool) {
    let mut failures = Vec::new();
    let work = async {
        let client = socket.connect(root).await.ok()?;
        if client.status().await.ok()?.containerd.is_some() {
            return None;
        }
        loop {
            let mut ended = client.ended_sandboxes_of_crio().await.ok()?;
            ended.retain(|sandbox| is_wanted(sandbox));
            let remove = async |sandbox: Sandbox| {
                let error = client.remove_sandbox(&sandbox.id).await.err()?;
                Some((sandbox.pod, error))
            };
            let results = join_all(ended.into_iter().map(remove)).await;
            failures = Vec::from_iter(results.into_iter().flatten());
            if failures.is_empty() {
                return Some(());
            }
            // CRI-O refuses for as long as the kubelet is deleting one of the pod's containers.
            sleep(ASK_AGAIN).await;
        }
    };
    let _ = timeout(PATIENCE, work).await;
    for (pod, error) in failures {
        tracing::warn!(%error, pod, "cannot delete the sandbox of an ended pod");
    }
}
