//! How much of a disk must stay free, so that what we write never gets a pod evicted.

use camino::Utf8Path;
use nix::sys::statvfs::statvfs;
use shimwright_artifact::{Reserve, Space};
use shimwright_node_plan::distribution;

use super::kubelet::Kubelet;
use super::thresholds::{Roles, Thresholds};
use crate::node::context::Node;

/// What must stay free on the file system that `folder` is on, or would be created on.
pub(crate) fn reserve_for(node: &Node, folder: &Utf8Path) -> Reserve {
    let capacity = capacity_of(node, folder);
    let (thresholds, roles) = match Kubelet::find(&node.root) {
        Some(kubelet) => (kubelet.thresholds, roles_of(node, capacity, &kubelet.directory)),
        None => (Thresholds::default(), Roles::default()),
    };
    Reserve { folder: folder.into(), space: thresholds.reserve(capacity, roles) }
}

/// What the file system of this `capacity` is to the kubelet. File systems are told apart by their
/// size, since an overlay or a subvolume has a device number of its own and still fills the disk
/// beneath it.
fn roles_of(node: &Node, capacity: Space, kubelet_directory: &Utf8Path) -> Roles {
    let is_here = |path: &Utf8Path| capacity_of(node, path).bytes == capacity.bytes;
    let is_nodefs = is_here(kubelet_directory);
    let stores = distribution::all().map(|row| Utf8Path::new(row.image_store));
    let stores: Vec<_> = stores.filter(|store| node.root.exists(store)).collect();
    let is_imagefs = if stores.is_empty() { is_nodefs } else { stores.into_iter().any(is_here) };
    Roles { is_nodefs, is_imagefs }
}

fn capacity_of(node: &Node, path: &Utf8Path) -> Space {
    let found = path.ancestors().find_map(|level| statvfs(&node.root.local(level).ok()?).ok());
    found.map_or(Space::default(), |found| Space {
        bytes: found.blocks().saturating_mul(found.fragment_size()),
        inodes: found.files(),
    })
}
