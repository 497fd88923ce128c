//! The way back when the installer dies. With CRI down no pod can start, so it runs on the node.
//!
//! A waiting process undoes the change as soon as its installer is gone or stuck, and a boot-time
//! service does the same after a power cut. Both are a copy of the installer.

use std::fs::{File, TryLockError};
use std::io::Cursor;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use camino::Utf8PathBuf;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::daemon::Daemon;
use crate::journal::JOURNAL;
use crate::lock::Lock;
use crate::process::Process;
use crate::record::{self, Record};
use crate::root::{Root, failed};
use crate::service::systemd::Systemd;
use crate::service::{Manager, on_node};
use crate::socket::Socket;
use crate::{Error, Host, selinux, units};

const PROGRAM: &str = ".bin/shimwright-installer";
/// Names the installer that is guarded. That keeps touching it, and the waiting process locks it.
const POST: &str = "/run/shimwright-guard.json";
const START_TIMEOUT: Duration = Duration::from_secs(15);
const CHECK_EVERY: Duration = Duration::from_millis(10);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// An installer that has been frozen or blocked this long with CRI down is killed, since it holds
/// the lock.
const STUCK: Duration = Duration::from_secs(8);
/// While CRI answers there is no hurry, and the installer may only be waiting for a slow disk.
const STUCK_WITH_CRI_UP: Duration = Duration::from_secs(60);
/// A killed process lets go of its lock at once, unless it is blocked in the kernel.
const DYING: Duration = Duration::from_secs(2);
const ASK_CRI_FOR: Duration = Duration::from_secs(2);

/// A guard that is on the node, and not yet started.
pub(crate) struct Guard {
    program: Utf8PathBuf,
    socket: Socket,
}

/// Tells the waiting process that the installer lives, until it is dropped.
pub(crate) struct Heartbeat {
    root: Root,
    beating: AbortHandle,
}

impl Drop for Heartbeat {
    /// Dismisses the waiting process, unless it has a failed undo to try again.
    fn drop(&mut self) {
        self.beating.abort();
        if !self.root.exists(JOURNAL) {
            let _ = dismiss(&self.root);
        }
    }
}

impl Host {
    /// Puts the program and the boot-time services on the node, where they stay until the last
    /// runtime goes. There is no guard at rest, or without a program.
    pub(crate) fn install_guard(
        &self,
        record: &mut Record,
        daemon: Option<&Daemon>,
        loads_modules: bool,
    ) -> Result<Option<Guard>, Error> {
        let (Some(source), Some(socket)) = (&self.settings.recovery_program, &self.socket) else {
            return Ok(None);
        };
        let root = &self.root;
        let known = record.tools.iter().find(|it| it.ends_with(PROGRAM)).cloned();
        let program =
            known.map_or_else(|| Ok::<_, Error>(self.install_root()?.join(PROGRAM)), Ok)?;
        let recovery = daemon.and_then(Daemon::service).and_then(|it| units::at_boot(it, &program));
        let loading = units::modules_at_boot(Manager::of(root), &program).filter(|_| loads_modules);
        let boot: Vec<_> = recovery.into_iter().chain(loading).collect();
        record.tools.insert(program.clone());
        record.tools.extend(boot.iter().flat_map(|it| [it.path.clone(), it.link.clone()]));
        record.create_directories(
            root,
            &record.tools.iter().filter_map(|it| Some(it.parent()?.to_owned())).collect::<Vec<_>>(),
        )?;

        let content = File::open(source).map_err(failed("copy the installer to", &program))?;
        root.ensure_file(&program, content, 0o755)?;
        match daemon {
            Some(daemon) => selinux::label_as(root, &daemon.own.path, &program)?,
            None => selinux::label_as_program(root, &program)?,
        }
        for boot in boot {
            root.ensure_file(&boot.path, Cursor::new(boot.text), boot.mode)?;
            if root.link(&boot.link).as_ref() != Some(&boot.path) {
                root.set_link(&boot.link, &boot.path)?;
            }
        }
        Ok(Some(Guard { program, socket: socket.clone() }))
    }
}

impl Guard {
    /// A guard that runs from a copy of the installer at `program`, for work that has no journal.
    pub(crate) fn unless_one_waits(
        root: &Root,
        program: Utf8PathBuf,
        socket: &Socket,
    ) -> Option<Self> {
        (!root.exists(POST)).then(|| Self { program, socket: socket.clone() })
    }

    /// Starts the waiting process, and returns once it is at its post.
    pub(crate) async fn start(&self, root: &Root) -> Result<Heartbeat, Error> {
        let installer =
            Process::open(std::process::id()).map_err(|it| Error::Guard(it.to_string()))?;
        root.write(POST.into(), &record::text(POST.into(), &installer)?)?;
        let (post, touched) = (open_post(root)?, open_post(root)?);
        // A task and no thread, so that it also stops when the installer blocks in a system call.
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
            on_node::start(&self.program, &arguments).map_err(|it| Error::Guard(it.to_string()))?;
        }
        let deadline = Instant::now() + START_TIMEOUT;
        while Instant::now() < deadline {
            match post.try_lock().and_then(|()| post.unlock().map_err(TryLockError::Error)) {
                Err(TryLockError::WouldBlock) => return Ok(heartbeat),
                Err(TryLockError::Error(cause)) => return Err(Error::Guard(cause.to_string())),
                Ok(()) => sleep(CHECK_EVERY).await,
            }
        }
        Err(Error::Guard(format!(
            "{} did not start in {} s",
            self.program,
            START_TIMEOUT.as_secs()
        )))
    }
}

fn open_post(root: &Root) -> Result<File, Error> {
    root.local(POST.into()).and_then(File::open).map_err(failed("open", POST.into()))
}

/// The waiting process's half: gives the lock if the installer abandons its change, and `None` once
/// it is dismissed.
pub(crate) async fn wait_until_abandoned(
    root: &Root,
    socket: Option<&Socket>,
) -> Result<Option<Lock>, Error> {
    let (Ok(post), Some(installer)) =
        (open_post(root), record::load::<Process>(root, POST.into())?)
    else {
        return Ok(None);
    };
    post.lock().map_err(failed("lock", POST.into()))?;
    let mut last_beat = (None, Instant::now());
    loop {
        // In this order, an installer that has ended well is never taken for one that died.
        let take = if installer.is_alive() { Lock::try_take_over } else { Lock::try_take };
        let found = post.metadata().map_err(failed("inspect", POST.into()))?;
        if found.nlink() == 0 {
            return Ok(None);
        }
        if let Some(lock) = take(root)? {
            return Ok(Some(lock));
        }
        if found.modified().ok() != last_beat.0 {
            last_beat = (found.modified().ok(), Instant::now());
        } else if is_stuck(root, socket, last_beat.1.elapsed()).await
            && post.metadata().and_then(|now| now.modified()).ok() == last_beat.0
            && installer.is_alive()
        {
            tracing::warn!(pid = installer.pid, "killing an installer that is stuck");
            if kill(Pid::from_raw(installer.pid.cast_signed()), Signal::SIGKILL).is_ok() {
                return match timeout(DYING, Lock::take(root)).await {
                    Ok(lock) => lock.map(Some),
                    Err(_) if installer.is_alive() => Lock::of_killed_holder(root).map(Some),
                    // Another installer was quicker, and undoes the change itself.
                    Err(_) => Lock::take(root).await.map(Some),
                };
            }
        }
        sleep(CHECK_EVERY).await;
    }
}

async fn is_stuck(root: &Root, socket: Option<&Socket>, silence: Duration) -> bool {
    match socket {
        _ if silence <= STUCK => false,
        Some(socket) if silence <= STUCK_WITH_CRI_UP => {
            let is_up = matches!(timeout(ASK_CRI_FOR, socket.status(root)).await, Ok(Ok(_)));
            if is_up {
                sleep(HEARTBEAT).await;
            }
            !is_up
        }
        _ => true,
    }
}

/// Sends any waiting process away. The caller holds the lock, and has left no journal.
pub(crate) fn dismiss(root: &Root) -> Result<(), Error> {
    root.remove(POST.into())
}
