//! The guard's half: waits until its installer is dead or stuck.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use shimwright_node_plan::arming::silence::SilenceVerdict;
use shimwright_node_plan::record::{ProcessId, format};
use tokio::time::{Instant, sleep, timeout};

use super::heartbeat::{HEARTBEAT, HEARTBEAT_FILE, open_heartbeat_file};
use crate::interface::error::Error;
use crate::sys::lock::Lock;
use crate::sys::process::Process;
use crate::sys::root::{Root, failed};
use crate::sys::socket::Socket;

/// How long to wait for the lock of a killed installer. It lets go at once, unless it is blocked in
/// the kernel.
const DYING: Duration = Duration::from_secs(2);

const ASK_CRI_FOR: Duration = Duration::from_secs(2);

/// The guard waits through every proof, and must leave the processor to the proof's pods.
const CHECK_EVERY: Duration = Duration::from_millis(100);

/// Returns the node's lock if the installer abandons its change, and `None` if the installer
/// dismisses the guard.
pub(crate) async fn wait_until_abandoned(
    root: &Root,
    socket: Option<&Socket>,
) -> Result<Option<Lock>, Error> {
    let (Ok(heartbeat_file), Some(installer)) = (
        open_heartbeat_file(root),
        format::load::<ProcessId>(root, HEARTBEAT_FILE.into())?.map(Process::from),
    ) else {
        return Ok(None);
    };
    heartbeat_file.lock().map_err(failed("lock", HEARTBEAT_FILE.into()))?;
    let inspect = || heartbeat_file.metadata().map_err(failed("inspect", HEARTBEAT_FILE.into()));
    let mut last_beat = None;
    let mut last_beat_seen_at = Instant::now();
    loop {
        // Whether the installer lives is asked before whether it has deleted the heartbeat file. In
        // this order, an installer that has ended well is never taken for one that died.
        let take = if installer.is_alive() { Lock::try_take_over } else { Lock::try_take };
        let found = inspect()?;
        if found.nlink() == 0 {
            return Ok(None);
        }
        if let Some(lock) = take(root)? {
            // The installer may have dismissed the guard and let go of the lock just now.
            let is_dismissed = inspect()?.nlink() == 0;
            return Ok(if is_dismissed { None } else { Some(lock) });
        }
        if found.modified().ok() != last_beat {
            last_beat = found.modified().ok();
            last_beat_seen_at = Instant::now();
        } else if is_stuck(root, socket, installer, last_beat_seen_at.elapsed()).await
            && inspect()?.modified().ok() == last_beat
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

/// Whether an installer whose heartbeat has been silent this long should be killed.
async fn is_stuck(
    root: &Root,
    socket: Option<&Socket>,
    installer: Process,
    silence: Duration,
) -> bool {
    match SilenceVerdict::of(silence, || installer.is_runnable()) {
        SilenceVerdict::Wait => return false,
        SilenceVerdict::Stuck => return true,
        SilenceVerdict::StuckUnlessCriAnswers => {}
    }
    let Some(socket) = socket else { return true };
    let is_cri_up = matches!(timeout(ASK_CRI_FOR, socket.status(root)).await, Ok(Ok(_)));
    if is_cri_up {
        // Without this pause, the caller's loop would flood the daemon with calls.
        sleep(HEARTBEAT).await;
    }
    !is_cri_up
}
