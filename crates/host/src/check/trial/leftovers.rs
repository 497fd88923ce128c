//! Takes away all that trials have left, whether they passed, failed, or lost their installer.
//!
//! A shim of ours that hangs would hang containerd as it starts, so what does not go is killed.

use std::path::Path;
use std::time::Duration;

use nix::mount::{MntFlags, umount2};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use shimwright_cri::Client;
use tokio::time::{sleep, timeout};

use super::folder;
use super::outcome::NAMESPACE;
use crate::interface::error::Error;
use crate::sys::on_node::ensure_on_node;
use crate::sys::process::Process;
use crate::sys::root::Root;
use crate::sys::socket::Socket;
use crate::sys::systemd::client::Systemd;

/// The timeout of each step. A runtime that hangs must not hold up an undo.
const PATIENCE: Duration = Duration::from_secs(3);
const ASK_AGAIN: Duration = Duration::from_millis(10);
/// Where a container's cgroup may be: on v2, or in any hierarchy of v1, and under either driver.
const CGROUP_PARENTS: [&str; 4] = ["", "*/", "system.slice/", "*/system.slice/"];
/// Where runc's shim and gVisor's have their runtimes keep state, in a folder for each namespace.
const SHIMS_STATE: [&str; 2] = ["/run/containerd/runc", "/run/containerd/runsc"];

/// Removes the containers, processes, cgroups and folder of every trial. When nothing is left, that
/// costs one look at a folder and one question to the daemon.
pub(crate) async fn clear_trials(root: &Root, socket: &Socket) {
    // containerd is asked even if there is no folder: its record of a container outlasts a power
    // cut, and the folder does not.
    let client = timeout(PATIENCE, socket.connect(root)).await.ok().and_then(Result::ok);
    let mut unfinished = None;
    if let Some(client) = &client
        && !matches!(timeout(PATIENCE, delete_tasks(client)).await, Ok(Ok(())))
    {
        unfinished = Some(client);
    }
    if !root.exists(folder::FOLDER) || ensure_on_node(root).is_err() {
        return;
    }
    let ids = folder::container_ids();
    if let Some(client) = unfinished {
        // The shims are spared at first: one that only waits for a hung runtime can still delete its
        // task in good order, once that runtime is killed.
        let _ = timeout(PATIENCE, async {
            kill_once(&ids, Shims::Spare);
            delete_tasks(client).await
        })
        .await;
        let _ = timeout(PATIENCE, delete_tasks_by_force(client, &ids)).await;
    }
    // A shim ends by itself a moment after its task, and removes its socket as it does.
    if timeout(PATIENCE, kill_until_gone(&ids, Shims::Spare)).await.is_err() {
        let _ = timeout(PATIENCE, kill_until_gone(&ids, Shims::Kill)).await;
    }
    for id in &ids {
        let _ = timeout(PATIENCE, stop_scope(root, id)).await;
        remove_cgroups(id);
    }
    let _ = folder::in_nodes_mounts(|| {
        for state in SHIMS_STATE {
            remove_state(&Path::new(state).join(NAMESPACE));
        }
        Ok(())
    });
    if let Err(error) = folder::remove() {
        tracing::warn!(%error, "cannot remove {}", folder::FOLDER);
    }
}

/// Whether the containers' shims are killed along with their other processes.
#[derive(Clone, Copy, PartialEq)]
enum Shims {
    Spare,
    Kill,
}

async fn kill_until_gone(ids: &[String], shims: Shims) {
    while !processes_of(ids).is_empty() {
        kill_once(ids, shims);
        sleep(ASK_AGAIN).await;
    }
}

fn kill_once(ids: &[String], shims: Shims) {
    for process in processes_of(ids) {
        // Of these processes, only a shim has an `-id` flag.
        if shims == Shims::Kill || process.arguments().value(&["id"]).is_none() {
            let _ = kill(Pid::from_raw(process.pid.cast_signed()), Signal::SIGKILL);
        }
    }
}

/// Deletes the tasks, and keeps killing their processes meanwhile. containerd calls the runtime again
/// for a shim that has died, and that call may hang too.
async fn delete_tasks_by_force(client: &Client, ids: &[String]) {
    let killing = async {
        loop {
            kill_until_gone(ids, Shims::Kill).await;
            sleep(ASK_AGAIN).await;
        }
    };
    let deleting = async {
        while delete_tasks(client).await.is_err() {
            sleep(ASK_AGAIN).await;
        }
    };
    tokio::select! {
        () = killing => {}
        () = deleting => {}
    }
}

/// Deletes every task and container in our namespace of containerd, and then the namespace.
async fn delete_tasks(client: &Client) -> Result<(), shimwright_cri::Error> {
    let containers = match client.containers(NAMESPACE).await {
        // The daemon is CRI-O, which keeps no record of our containers.
        Err(shimwright_cri::Error::NotServed) => return Ok(()),
        listed => listed?,
    };
    let mut tasks_deleted = Ok(());
    for task in &containers {
        // The task may have ended, or never have started.
        let _ = client.kill_task(task).await;
        match client.delete_task(task).await {
            Ok(()) | Err(shimwright_cri::Error::NotFound(_)) => {
                client.delete_container(task).await?
            }
            Err(cause) => tasks_deleted = Err(cause),
        }
    }
    if tasks_deleted.is_ok() && !containers.is_empty() {
        // An empty namespace that stays does no harm.
        let _ = client.delete_namespace(NAMESPACE).await;
    }
    tasks_deleted
}

/// The containers' own processes, the shims and runtimes that were called for them, and whatever
/// those have started.
fn processes_of(ids: &[String]) -> Vec<Process> {
    if ids.is_empty() {
        return Vec::new();
    }
    let belongs = |process: &Process| {
        let command_line = process.command_line();
        let cgroups = process.cgroups();
        // A process that has ended has no command line.
        !command_line.is_empty()
            && ids.iter().any(|id| command_line.contains(id) || cgroups.any_path_contains(id))
    };
    let named: Vec<Process> = Process::all().filter(belongs).collect();
    if named.is_empty() {
        return named;
    }
    let descends = |process: &Process| process.lineage().any(|ancestor| named.contains(&ancestor));
    Process::all().filter(descends).collect()
}

/// Stops the systemd scope of a container that its runtime did not delete. On cgroup v1, systemd
/// may never learn that the scope is empty.
async fn stop_scope(root: &Root, id: &str) -> Result<(), Error> {
    let scope = format!("shimwright-{id}.scope");
    if root.exists(format!("/run/systemd/transient/{scope}").as_str()) {
        Systemd::connect(root).await?.stop(&scope).await?;
    }
    Ok(())
}

/// Removes the cgroups of a container that its runtime did not delete. The kernel refuses for a
/// cgroup that still has a process.
fn remove_cgroups(id: &str) {
    let top = folder::local("/sys/fs/cgroup");
    for parent in CGROUP_PARENTS {
        // crun keeps the processes one level down.
        for below in ["/container", ""] {
            let pattern = format!("{}/{parent}*{id}*{below}", top.display());
            for cgroup in glob::glob(&pattern).into_iter().flatten().flatten() {
                let _ = std::fs::remove_dir(cgroup);
            }
        }
    }
}

/// Removes a runtime's state folder. Call it in the node's mount namespace.
fn remove_state(folder: &Path) {
    // runsc keeps an empty network namespace mounted in its state folder.
    let _ = umount2(&folder.join("null-netns"), MntFlags::MNT_DETACH);
    let _ = std::fs::remove_dir_all(folder);
}
