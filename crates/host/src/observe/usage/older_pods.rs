//! Finds the pods of no class that a default class has not reached.
//!
//! containerd gives each container the options of its pod's sandbox. So a pod keeps the OCI runtime
//! that it started under, also for an exec and for a container that restarts.

use shimwright_api::Payload;
use shimwright_cri::SandboxHandler;
use shimwright_node_plan::growth::has_stepped_aside;
use shimwright_node_plan::placement::Placement;

use super::workloads::is_probe;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::bundle::Bundle;
use crate::sys::cgroups::Membership;

/// The sandbox's bundle of each pod of no class that runs under another OCI runtime than the
/// payload's default class. `None` if the payload gives the node no default class.
pub(crate) async fn older_pods(
    node: &Node,
    placement: &Placement,
    payload: &Payload,
) -> Result<Option<Vec<Bundle>>, Error> {
    // A class steps aside once the node's own runc has been upgraded. Older pods call that runc by
    // its path, so they have the upgrade too, and none counts.
    if has_stepped_aside(payload) {
        return Ok(Some(Vec::new()));
    }
    let (Some(class), Some(socket)) = (payload.default_handler(), node.socket()) else {
        return Ok(None);
    };
    let Some(containerd) = socket.status(&node.root).await?.containerd else { return Ok(None) };
    let program = placement.binary(class);
    // The installer's own pod is not counted. It always starts before the class is there, and it is
    // root on the node, so no OCI runtime could confine it.
    let own_cgroups = Membership::own();
    let mut older = Vec::new();
    for sandbox in socket.sandboxes(&node.root).await? {
        let is_installer = own_cgroups.is_in_pod(&sandbox.uid);
        let has_class = matches!(sandbox.handler, SandboxHandler::Named(_));
        if has_class || is_installer || is_probe(&sandbox.pod) {
            continue;
        }
        let bundle = Bundle::in_kubernetes(&containerd, sandbox.id.as_str());
        if bundle.oci_runtime_as_called(&node.root) != program {
            older.push(bundle);
        }
    }
    Ok(Some(older))
}
