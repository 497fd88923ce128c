//! The installer's half: starts the guard, and shows it that the installer lives.

use std::fs::{File, TryLockError};
use std::time::{Duration, SystemTime};

use camino::Utf8PathBuf;
use shimwright_node_plan::paths::JOURNAL;
use shimwright_node_plan::record::format;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use crate::interface::error::Error;
use crate::sys::on_node;
use crate::sys::process::Process;
use crate::sys::root::{Root, failed};
use crate::sys::socket::Socket;
use crate::sys::systemd::client::Systemd;

/// Holds the installer's process id. The installer keeps touching this file, and the guard holds a
/// lock on it.
pub(super) const HEARTBEAT_FILE: &str = "/run/shimwright-guard.json";
const START_TIMEOUT: Duration = Duration::from_secs(15);
const CHECK_EVERY: Duration = Duration::from_millis(10);
/// How often the installer touches the heartbeat file.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);

/// A guard that is on the node, and not yet started.
pub(crate) struct Guard {
    pub(super) program: Utf8PathBuf,
    pub(super) socket: Socket,
}

/// Tells the guard that the installer lives, for as long as this value does.
pub(crate) struct Heartbeat {
    root: Root,
    beating: AbortHandle,
}

impl Drop for Heartbeat {
    /// Dismisses the guard, unless a journal is left: then an undo has failed, and the guard tries
    /// it again.
    fn drop(&mut self) {
        self.beating.abort();
        if !self.root.exists(JOURNAL) {
            let _ = dismiss_guard(&self.root);
        }
    }
}

impl Guard {
    /// A guard that runs from a copy of the installer at `program`, for work that has no journal.
    /// `None` if another guard is waiting already.
    pub(crate) fn unless_one_waits(
        root: &Root,
        program: Utf8PathBuf,
        socket: &Socket,
    ) -> Option<Self> {
        if root.exists(HEARTBEAT_FILE) {
            return None;
        }
        Some(Self { program, socket: socket.clone() })
    }

    /// Starts the guard's process, and returns once it has locked the heartbeat file.
    pub(crate) async fn start(&self, root: &Root) -> Result<Heartbeat, Error> {
        tracing::debug!(program = %self.program, "starting a guard");
        let installer =
            Process::open(std::process::id()).map_err(|cause| Error::Guard(cause.into()))?;
        root.write(HEARTBEAT_FILE.into(), &format::text(HEARTBEAT_FILE.into(), &installer.id())?)?;
        let heartbeat_file = open_heartbeat_file(root)?;
        let touched = open_heartbeat_file(root)?;
        // The beat is a task and not a thread, so it also stops when the installer blocks in a
        // system call.
        let beating = tokio::spawn(async move {
            loop {
                sleep(HEARTBEAT).await;
                let _ = touched.set_modified(SystemTime::now());
            }
        });
        let heartbeat = Heartbeat { root: root.clone(), beating: beating.abort_handle() };

        let arguments = ["recover", "--wait", "--cri-socket", self.socket.0.as_str()];
        if Systemd::is_running(root) {
            let name = format!("shimwright-guard-{}.service", uuid::Uuid::new_v4().simple());
            Systemd::connect(root).await?.run(&name, &self.program, &arguments).await?;
        } else {
            on_node::start(&self.program, &arguments)
                .map_err(|cause| Error::Guard(cause.into()))?;
        }
        let deadline = Instant::now() + START_TIMEOUT;
        while Instant::now() < deadline {
            // The guard is ready once the lock cannot be had, since then the guard holds it.
            let tried = heartbeat_file.try_lock();
            match tried.and_then(|()| heartbeat_file.unlock().map_err(TryLockError::Error)) {
                Err(TryLockError::WouldBlock) => return Ok(heartbeat),
                Err(TryLockError::Error(cause)) => return Err(Error::Guard(cause.into())),
                Ok(()) => sleep(CHECK_EVERY).await,
            }
        }
        Err(Error::Guard(
            format!("{} did not start in {} s", self.program, START_TIMEOUT.as_secs()).into(),
        ))
    }
}

pub(super) fn open_heartbeat_file(root: &Root) -> Result<File, Error> {
    root.local(HEARTBEAT_FILE.into())
        .and_then(File::open)
        .map_err(failed("open", HEARTBEAT_FILE.into()))
}

/// Tells any waiting guard to exit. The caller holds the node's lock, and has left no journal.
pub(crate) fn dismiss_guard(root: &Root) -> Result<(), Error> {
    root.remove(HEARTBEAT_FILE.into())
}
