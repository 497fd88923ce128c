//! Measures the node's file systems, from which [`disk::reserve_for`] works out what must stay free.

use camino::Utf8Path;
use nix::sys::statvfs::{Statvfs, statvfs};
use shimwright_artifact::{Reserve, Space};
use shimwright_node_plan::{disk, layers};

use super::kubelet::find_kubelet;
use crate::node::context::Node;

/// What must stay free on the file system that `folder` is on, or would be created on.
pub(crate) fn reserve_for(node: &Node, folder: &Utf8Path) -> Reserve {
    let kubelet = find_kubelet(&node.root);
    let disk::Space { bytes, inodes } =
        disk::reserve_for(folder, kubelet.as_ref(), &node.root, |path| capacity_of(node, path));
    Reserve { folder: folder.into(), space: Space { bytes, inodes } }
}

/// How many bytes of images' layers may be added under `folder`.
pub(crate) fn allowance_for_layers(node: &Node, folder: &Utf8Path) -> u64 {
    let free = measure(node, folder)
        .map_or(0, |found| found.blocks_available().saturating_mul(found.fragment_size()));
    layers::allowance(capacity_of(node, folder).bytes, free, reserve_for(node, folder).space.bytes)
}

/// Whether both paths fill the same disk. This goes by the disk's size, since an overlay or a
/// subvolume has a device number of its own.
pub(crate) fn share_a_disk(node: &Node, one: &Utf8Path, other: &Utf8Path) -> bool {
    capacity_of(node, one).bytes == capacity_of(node, other).bytes
}

/// The size of the file system that `path` is on, or would be created on.
fn capacity_of(node: &Node, path: &Utf8Path) -> disk::Space {
    measure(node, path).map_or(disk::Space::default(), |found| disk::Space {
        bytes: found.blocks().saturating_mul(found.fragment_size()),
        inodes: found.files(),
    })
}

fn measure(node: &Node, path: &Utf8Path) -> Option<Statvfs> {
    path.ancestors().find_map(|level| statvfs(&node.root.local(level).ok()?).ok())
}
