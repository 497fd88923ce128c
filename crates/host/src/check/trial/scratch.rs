//! Mounts the folder of the containers to the side, starts a guard for it, and clears it
//! afterwards.

use std::path::Path;

use shimwright_cri::CgroupDriver;

use super::folder::{
    FOLDER, ROOTFS, TrialContainer, fill_root, in_nodes_mounts, installer, label_folder,
    label_installer, mount_folder,
};
use super::leftovers::clear_trials;
use super::spec;
use super::spec::PodRole;
use crate::guard::heartbeat::{Guard, Heartbeat};
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::on_node::ensure_on_node;
use crate::sys::root::{Root, failed};
use crate::sys::socket::Socket;

/// Why no container can run to the side.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(super) enum Unavailable {
    #[error("no static installer (`Settings::recovery_program`) is at hand for a container to run")]
    NoProgram,
    #[error("the installer is not in the node's PID namespace")]
    OutsideNode,
}

/// The containers' folder, which is mounted only once a container needs it.
pub(super) struct TrialFolder<'a> {
    root: &'a Root,
    socket: &'a Socket,
    driver: CgroupDriver,
    is_mounted: bool,
    heartbeat: Option<Heartbeat>,
}

/// The installer program that the containers run, or why no container can run on this node.
pub(super) fn trial_program(node: &Node) -> Result<&Path, Unavailable> {
    let program = node.settings.recovery_program.as_deref().ok_or(Unavailable::NoProgram)?;
    if ensure_on_node(&node.root).is_ok() { Ok(program) } else { Err(Unavailable::OutsideNode) }
}

impl<'a> TrialFolder<'a> {
    /// A folder that is not mounted yet. Call [`Self::clear`] once the containers are done.
    pub(super) fn new(root: &'a Root, socket: &'a Socket, driver: CgroupDriver) -> Self {
        Self { root, socket, driver, is_mounted: false, heartbeat: None }
    }

    /// Removes all that is left of the containers. If this process dies first, the guard does that.
    pub(super) async fn clear(self) {
        if self.is_mounted {
            tracing::debug!("clearing the containers outside Kubernetes");
            clear_trials(self.root, self.socket).await;
        }
    }

    /// Mounts the folder, and copies `program` into it. Call this before the first container. Any
    /// later call does nothing.
    pub(super) async fn mount(&mut self, program: &Path) -> Result<(), Error> {
        if self.is_mounted {
            return Ok(());
        }
        // Set first, so that `clear` also removes what a failed mount leaves.
        self.is_mounted = true;
        in_nodes_mounts(mount_folder).map_err(failed("mount", FOLDER.into()))?;
        label_folder(self.socket)?;
        fill_root(program).map_err(failed("copy the installer to", ROOTFS.into()))?;
        label_installer()?;
        if let Some(guard) = Guard::unless_one_waits(self.root, installer(), self.socket) {
            // A node may forbid its services to run from a tmpfs. With no guard, the next
            // transaction tidies up after a crash.
            let started = guard.start(self.root).await;
            self.heartbeat = started.inspect_err(|error| tracing::warn!(%error, "no guard")).ok();
        }
        Ok(())
    }

    /// Writes the bundle of a new container. `purpose` becomes a part of its id, which the node's
    /// logs show.
    pub(super) fn container(
        &self,
        purpose: &str,
        role: PodRole<'_>,
    ) -> Result<TrialContainer, Error> {
        let (random, ..) = uuid::Uuid::new_v4().as_fields();
        let id = format!("shimwright-{purpose}-{random:08x}");
        let container =
            TrialContainer { spec: spec::container(&id, role, ROOTFS.into(), self.driver), id };
        container.save().map(|()| container)
    }
}
