//! Measures the node's file systems, from which [`disk::reserve_for`] works out what must stay free.

use camino::Utf8Path;
use nix::sys::statvfs::statvfs;
use shimwright_artifact::{Reserve, Space};
use shimwright_node_plan::disk;

use super::kubelet::find_kubelet;
use crate::node::context::Node;

/// What must stay free on the file system that `folder` is on, or would be created on.
pub(crate) fn reserve_for(node: &Node, folder: &Utf8Path) -> Reserve {
    let kubelet = find_kubelet(&node.root);
    let disk::Space { bytes, inodes } =
        disk::reserve_for(folder, kubelet.as_ref(), &node.root, |path| capacity_of(node, path));
    Reserve { folder: folder.into(), space: Space { bytes, inodes } }
}

/// Whether both paths fill the same disk. This goes by the disk's size, since an overlay or a
/// subvolume has a device number of its own.
pub(crate) fn share_a_disk(node: &Node, one: &Utf8Path, other: &Utf8Path) -> bool {
    capacity_of(node, one).bytes == capacity_of(node, other).bytes
}

/// The size of the file system that `path` is on, or would be created on.
fn capacity_of(node: &Node, path: &Utf8Path) -> disk::Space {
    let found = path.ancestors().find_map(|level| statvfs(&node.root.local(level).ok()?).ok());
    found.map_or(disk::Space::default(), |found| disk::Space {
        bytes: found.blocks().saturating_mul(found.fragment_size()),
        inodes: found.files(),
    })
}
