//! Finds the pods of no class that a default class has not reached.
//!
//! containerd gives each container the options of its pod's sandbox. So a pod keeps the OCI runtime
//! that it started under, also for an exec and for a container that restarts.

use shimwright_api::{Handler, Payload, Requires};
use shimwright_cri::{KUBERNETES_NAMESPACE, SandboxHandler, TaskId};
use shimwright_node_plan::placement::Placement;

use super::workloads::is_probe;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::bundle::Bundle;

/// The bundle of each such pod's sandbox. `None` if the payload gives the node no default class.
pub(crate) async fn older_pods(
    node: &Node,
    placement: &Placement,
    payload: &Payload,
) -> Result<Option<Vec<Bundle>>, Error> {
    // Older pods call the node's own runc by its path, and so have got the new one.
    if payload.unmet.iter().any(has_stepped_aside) {
        return Ok(Some(Vec::new()));
    }
    let (Some(class), Some(socket)) = (payload.default_handler(), node.socket()) else {
        return Ok(None);
    };
    let Some(containerd) = socket.status(&node.root).await?.containerd else { return Ok(None) };
    let program = placement.binary(class);
    // The installer's own pod always comes before the class. It is root on the node already, so no
    // OCI runtime could confine it. A pod's cgroup holds its uid, which systemd writes with `_`.
    let own_cgroups =
        std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default().replace('_', "-");
    let mut older = Vec::new();
    for sandbox in socket.sandboxes(&node.root).await? {
        let is_installer =
            !sandbox.uid.is_empty() && own_cgroups.contains(&format!("pod{}", sandbox.uid));
        let has_class = matches!(sandbox.handler, SandboxHandler::Named(_));
        if has_class || is_installer || is_probe(&sandbox.pod) {
            continue;
        }
        let namespace = KUBERNETES_NAMESPACE.to_owned();
        let task = TaskId { namespace, container: sandbox.id.to_string() };
        let bundle = Bundle::of(&containerd, task);
        if bundle.oci_runtime_as_called(&node.root) != program {
            older.push(bundle);
        }
    }
    Ok(Some(older))
}

/// Whether only the node's own runc can be why a default class is left out.
fn has_stepped_aside(left_out: &Handler) -> bool {
    let mut others = left_out.requires.clone();
    let runc = others.runc.take();
    left_out.default && runc.is_some() && others == Requires::default()
}
