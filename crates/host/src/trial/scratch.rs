//! The folder of the containers to the side: their one root, and a bundle for each.
//!
//! It is a tmpfs of its own, because `/run` may be noexec and a power cut must leave nothing.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use camino::{Utf8Path, Utf8PathBuf};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use serde_json::Value;
use shimwright_cri::CgroupDriver;

use super::clear;
use super::spec::{self, Command, Role};
use crate::guard::{Guard, Heartbeat};
use crate::process::Process;
use crate::root::{Root, failed};
use crate::socket::Socket;
use crate::{Error, Host};

pub(super) const FOLDER: &str = "/run/shimwright-trials";
/// A bundle is named by its container's id, and is there before any process of the container.
const BUNDLES: &str = "/run/shimwright-trials/bundles";
const ROOTFS: &str = "/run/shimwright-trials/rootfs";

/// Why no container can run to the side.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(super) enum Unavailable {
    #[error("`Settings::recovery_program` names no installer for a container to run")]
    NoProgram,
    #[error("the installer is not in the node's PID namespace")]
    OutsideNode,
}

/// The folder, which is mounted once a container needs it.
pub(super) struct Scratch<'a> {
    root: &'a Root,
    socket: &'a Socket,
    driver: CgroupDriver,
    is_mounted: bool,
    heartbeat: Option<Heartbeat>,
}

/// A container that has a bundle.
pub(super) struct Container {
    pub(super) id: String,
    pub(super) spec: Value,
}

impl Host {
    /// The program that the containers run.
    pub(super) fn trial_program(&self) -> Result<&Path, Unavailable> {
        let program = self.settings.recovery_program.as_deref().ok_or(Unavailable::NoProgram)?;
        if is_on_node(&self.root) { Ok(program) } else { Err(Unavailable::OutsideNode) }
    }
}

/// Whether the first process that we see is the node's.
pub(super) fn is_on_node(root: &Root) -> bool {
    Process::open(1).and_then(|first| first.runs_in(root)).unwrap_or(false)
}

impl<'a> Scratch<'a> {
    /// Nothing is on the node yet. End with [`Self::clear`].
    pub(super) fn new(root: &'a Root, socket: &'a Socket, driver: CgroupDriver) -> Self {
        Self { root, socket, driver, is_mounted: false, heartbeat: None }
    }

    /// Takes away all that is left of its containers. If this process dies first, a guard does that.
    pub(super) async fn clear(self) {
        if self.is_mounted {
            clear(self.root, self.socket).await;
        }
    }

    /// Call it before the first container. Any later call does nothing.
    pub(super) async fn mount(&mut self, program: &Path) -> Result<(), Error> {
        if std::mem::replace(&mut self.is_mounted, true) {
            return Ok(());
        }
        in_nodes_mounts(mount_folder).map_err(failed("mount", FOLDER.into()))?;
        fill_root(program).map_err(failed("copy the installer to", ROOTFS.into()))?;
        if let Some(guard) = Guard::unless_one_waits(self.root, installer(), self.socket) {
            // A node may forbid its services to run from memory. Then the next visit tidies up.
            let started = guard.start(self.root).await;
            self.heartbeat = started.inspect_err(|error| tracing::warn!(%error, "no guard")).ok();
        }
        Ok(())
    }

    /// `purpose` becomes a part of the id, which the node's logs show.
    pub(super) fn container(&self, purpose: &str, role: Role<'_>) -> Result<Container, Error> {
        let id = format!("shimwright-{purpose}-{:08x}", uuid::Uuid::new_v4().as_fields().0);
        let container =
            Container { spec: spec::container(&id, role, ROOTFS.into(), self.driver), id };
        container.save().map(|()| container)
    }
}

fn mount_folder() -> io::Result<()> {
    fs::create_dir_all(FOLDER)?;
    let kind = Some("tmpfs");
    Ok(mount(kind, FOLDER, kind, MsFlags::empty(), Some("mode=755"))?)
}

/// The copy of the installer in the containers' root.
fn installer() -> Utf8PathBuf {
    Utf8Path::new(ROOTFS).join(spec::PROGRAM.trim_start_matches('/'))
}

fn fill_root(program: &Path) -> io::Result<()> {
    let (rootfs, copy) = (local(ROOTFS), local(installer()));
    for folder in spec::MOUNT_POINTS {
        fs::create_dir_all(rootfs.join(folder))?;
    }
    fs::copy(program, &copy)?;
    let for_all = |path: &PathBuf| fs::set_permissions(path, Permissions::from_mode(0o755));
    [rootfs, copy].iter().try_for_each(for_all)
}

impl Container {
    pub(super) fn bundle(&self) -> Utf8PathBuf {
        Utf8Path::new(BUNDLES).join(&self.id)
    }

    /// Saves the process of an exec, and gives its file.
    pub(super) fn exec_file(&self, command: Command) -> io::Result<Utf8PathBuf> {
        let file = self.bundle().join("exec.json");
        fs::write(local(&file), spec::process(command).to_string()).map(|()| file)
    }

    fn save(&self) -> Result<(), Error> {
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

/// Where this process finds a path in the folder. Its own mount of the node's root may not show
/// what is mounted later.
pub(super) fn local(path: impl AsRef<Utf8Path>) -> PathBuf {
    Path::new("/proc/1/root").join(path.as_ref().as_str().trim_start_matches('/'))
}

/// Does `work` in the node's mount namespace, where paths are as the node sees them.
pub(super) fn in_nodes_mounts<T: Send>(
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let enter = || {
        unshare(CloneFlags::CLONE_FS)?;
        setns(File::open("/proc/1/ns/mnt")?, CloneFlags::CLONE_NEWNS)?;
        work()
    };
    // A namespace belongs to a thread, so this one is used for nothing else.
    let joined = std::thread::scope(|scope| scope.spawn(enter).join());
    joined.unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
}
