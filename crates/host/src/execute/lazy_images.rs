//! Removes the images that only the former default snapshotter can run, so that the kubelet pulls
//! them again.

use shimwright_api::Name;
use shimwright_node_plan::lazy_images::SnapshotterSwitch;
use shimwright_node_plan::record::{Journal, Record, Service};
use shimwright_node_plan::sequence::Direction;

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::images::images_of;
use crate::sys::root::Root;
use crate::sys::socket::Socket;

/// Call it once `service` has restarted. It asks containerd nothing unless a default snapshotter of
/// ours has given way. A failure is only logged: a broken snapshotter must still be able to go, and
/// an undo must end.
pub(super) async fn remove_stranded_images(
    root: &Root,
    service: &Service,
    journal: &Journal,
    direction: Direction,
) {
    let Some(switch) = SnapshotterSwitch::of(journal, direction, root) else { return };
    remove_or_warn(root, &Socket::of(service), &switch).await;
}

/// Removes the images that an undo at boot has left, since containerd was not running then. It asks
/// containerd nothing unless the runtime `name` is installed without its default snapshotter.
pub(crate) async fn remove_images_stranded_at_boot(node: &Node, record: &Record, name: &Name) {
    if let Some(socket) = node.socket()
        && let Some(switch) = SnapshotterSwitch::of_withdrawn(record, name, &node.root)
    {
        remove_or_warn(&node.root, socket, &switch).await;
    }
}

async fn remove_or_warn(root: &Root, socket: &Socket, switch: &SnapshotterSwitch) {
    if let Err(error) = remove(root, socket, switch).await {
        let snapshotter = switch.from.as_str();
        tracing::warn!(%error, snapshotter, "could not remove the images that were pulled lazily; remove them with `crictl rmi`");
    }
}

async fn remove(root: &Root, socket: &Socket, switch: &SnapshotterSwitch) -> Result<(), Error> {
    let client = socket.connect(root).await?;
    let images = images_of(&client).await.map_err(|cause| socket.error(cause))?;
    for id in switch.stranded(&images) {
        tracing::info!(image = id, "removing an image that was pulled lazily");
        client.remove_image(id).await.map_err(|cause| socket.error(cause))?;
    }
    Ok(())
}
