//! Names the pods that processes on the node belong to.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::timeout;

use crate::node::context::Node;
use crate::observe::usage::workloads::is_probe;
use crate::sys::cgroups::Membership;

/// How long the daemon may take to name its pods. An undo asks too, while the daemon may hang.
const NAMES_TIMEOUT: Duration = Duration::from_secs(3);

/// The pods of the `processes`, but for our probe Pods. Each process comes with its cgroups, and with
/// the name that it goes by if it belongs to no pod, or if the daemon does not answer.
pub(super) async fn pods_of(node: &Node, processes: Vec<(String, Membership)>) -> Vec<String> {
    let mut sandboxes = Vec::new();
    if !processes.is_empty()
        && let Some(socket) = node.socket()
        && let Ok(Ok(listed)) = timeout(NAMES_TIMEOUT, socket.sandboxes(&node.root)).await
    {
        sandboxes = listed;
    }
    let mut pods = BTreeSet::new();
    for (own_name, cgroups) in processes {
        let pod = sandboxes.iter().find(|sandbox| cgroups.is_in_pod(&sandbox.uid));
        pods.insert(pod.map_or(own_name, |sandbox| sandbox.pod.clone()));
    }
    pods.retain(|pod| !is_probe(pod));
    Vec::from_iter(pods)
}
