//! The folder of the containers to the side: their one root, and a bundle for each.
//!
//! The folder is a tmpfs of its own, because `/run` may be noexec and a power cut must leave nothing.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use camino::{Utf8Path, Utf8PathBuf};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::Value;

use super::spec;
use super::spec::ProbeCommand;
use crate::interface::error::Error;
use crate::sys::namespaces::in_namespaces_of;
use crate::sys::root::{Root, failed};
use crate::sys::selinux;
use crate::sys::socket::Socket;

pub(super) const FOLDER: &str = "/run/shimwright-trials";

/// The containers' bundles. Each is named by its container's id, and is written before the container
/// starts, so that the ids can be found after a crash.
pub(super) const BUNDLES: &str = "/run/shimwright-trials/bundles";

/// The one root that all the containers share.
pub(super) const ROOTFS: &str = "/run/shimwright-trials/rootfs";

/// A container that has a bundle.
pub(super) struct TrialContainer {
    pub(super) id: String,
    pub(super) spec: Value,
}

/// Mounts the folder. Call it in the node's mount namespace.
pub(super) fn mount_folder() -> io::Result<()> {
    fs::create_dir_all(FOLDER)?;
    let kind = Some("tmpfs");
    Ok(mount(kind, FOLDER, kind, MsFlags::empty(), Some("mode=755"))?)
}

/// The copy of the installer in the containers' root.
pub(super) fn installer() -> Utf8PathBuf {
    Utf8Path::new(ROOTFS).join(spec::PROGRAM.trim_start_matches('/'))
}

/// Creates the containers' root: the mount points, and a copy of `program` that every user may run.
pub(super) fn fill_root(program: &Path) -> io::Result<()> {
    let rootfs = local(ROOTFS);
    let copy = local(installer());
    for folder in spec::MOUNT_POINTS {
        fs::create_dir_all(rootfs.join(folder))?;
    }
    fs::copy(program, &copy)?;
    for path in [rootfs, copy] {
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Gives the folder the SELinux label of the daemon's own state, for all in it to inherit. A
/// confined daemon may not enter what a privileged pod has made on a tmpfs.
pub(super) fn label_folder(socket: &Socket) -> Result<(), Error> {
    let Some(daemons_state) = socket.0.parent() else { return Ok(()) };
    Root::open(&local("/"))?.copy_label(daemons_state, FOLDER.into())
}

/// Labels the copy of the installer, which the containers and their guard run.
pub(super) fn label_installer() -> Result<(), Error> {
    selinux::label_as_program(&Root::open(&local("/"))?, &installer())
}

impl TrialContainer {
    pub(super) fn bundle(&self) -> Utf8PathBuf {
        Utf8Path::new(BUNDLES).join(&self.id)
    }

    /// Writes the file that an OCI runtime's `exec --process` reads, and returns its path.
    pub(super) fn exec_file(&self, command: ProbeCommand) -> io::Result<Utf8PathBuf> {
        let file = self.bundle().join("exec.json");
        fs::write(local(&file), spec::process(command).to_string()).map(|()| file)
    }

    /// Writes the container's bundle.
    pub(super) fn save(&self) -> Result<(), Error> {
        let bundle = self.bundle();
        let write = || {
            fs::create_dir_all(local(&bundle))?;
            fs::write(local(bundle.join("config.json")), self.spec.to_string())
        };
        write().map_err(failed("write", &bundle))
    }
}

/// The ids of the containers that may have been started since the folder was mounted.
pub(super) fn container_ids() -> Vec<String> {
    let bundles = fs::read_dir(local(BUNDLES)).into_iter().flatten().flatten();
    bundles.filter_map(|bundle| bundle.file_name().into_string().ok()).collect()
}

pub(super) fn remove() -> io::Result<()> {
    in_nodes_mounts(|| {
        while umount2(FOLDER, MntFlags::MNT_DETACH).is_ok() {}
        fs::remove_dir(FOLDER)
    })
}

/// Where this process finds a path of the node's. It goes through the node's init, because our own
/// mount of the node's root may not show what was mounted later.
pub(super) fn local(path: impl AsRef<Utf8Path>) -> PathBuf {
    Path::new("/proc/1/root").join(path.as_ref().as_str().trim_start_matches('/'))
}

/// Does `work` in the node's mount namespace, where paths are as the node sees them.
pub(super) fn in_nodes_mounts<T: Send>(
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    in_namespaces_of(1, &["mnt"], work)
}
