//! How much of a disk must stay free, so that what we write never gets a pod evicted.

mod kubelet;
mod thresholds;

use camino::Utf8Path;
use nix::sys::statvfs::statvfs;
use shimwright_artifact::{Reserve, Space};

use self::kubelet::Kubelet;
use self::thresholds::{Roles, Thresholds};
use crate::Host;

/// Where each container runtime and distribution keeps its images by default.
const IMAGE_STORES: [&str; 6] = [
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/k0s/containerd",
    "/var/lib/rancher/k3s/agent/containerd",
    "/var/lib/rancher/rke2/agent/containerd",
    "/var/snap/microk8s/common/var/lib/containerd",
];

impl Host {
    /// What must stay free on the file system that `folder` is on, or would be created on.
    pub(crate) fn reserve_for(&self, folder: &Utf8Path) -> Reserve {
        let capacity = self.capacity(folder);
        let (thresholds, roles) = match Kubelet::find(&self.root) {
            Some(kubelet) => (kubelet.thresholds, self.roles(capacity, &kubelet.directory)),
            None => (Thresholds::default(), Roles::default()),
        };
        Reserve { folder: folder.into(), space: thresholds.reserve(capacity, roles) }
    }

    /// File systems are told apart by their size, since an overlay or a subvolume has a device
    /// number of its own and still fills the disk beneath it.
    fn roles(&self, capacity: Space, kubelet_directory: &Utf8Path) -> Roles {
        let is_here = |path: &Utf8Path| self.capacity(path).bytes == capacity.bytes;
        let is_nodefs = is_here(kubelet_directory);
        let stores = IMAGE_STORES.into_iter().map(Utf8Path::new);
        let stores: Vec<_> = stores.filter(|store| self.root.exists(store)).collect();
        let is_imagefs =
            if stores.is_empty() { is_nodefs } else { stores.into_iter().any(is_here) };
        Roles { is_nodefs, is_imagefs }
    }

    fn capacity(&self, path: &Utf8Path) -> Space {
        let found = path.ancestors().find_map(|level| statvfs(&self.root.local(level).ok()?).ok());
        found.map_or(Space::default(), |found| Space {
            bytes: found.blocks().saturating_mul(found.fragment_size()),
            inodes: found.files(),
        })
    }
}
