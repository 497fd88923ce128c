//! Whether a change reloads systemd, and which containers would lose their GPUs if it did.

use std::fs::{self, DirEntry};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use nix::sys::stat::{major, minor};
use shimwright_node_plan::NodePlan;
use shimwright_node_plan::blocker::Blocker;
use shimwright_node_plan::preflight::reload::CharDevice;
use shimwright_node_plan::record::{ServiceAction, Step};
use shimwright_node_plan::sequence::{Direction, ReloadNeed, reload_need};

use super::pod_names::pods_of;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::store::owed_reload::is_reload_owed;
use crate::sys::process::Process;
use crate::sys::root::Root;
use crate::sys::systemd::client::Systemd;

/// Exists while NVIDIA's driver is loaded, also if a container has loaded it.
const NVIDIA_DRIVER: &str = "/proc/driver/nvidia";
/// How the names of that driver's devices start.
const NVIDIA_DEVICES: &str = "nvidia";

/// Whether systemd must be reloaded to see the units as `steps` leave them.
pub(crate) async fn is_reload_needed(
    root: &Root,
    steps: &[Step],
    direction: Direction,
) -> Result<bool, Error> {
    if !Systemd::is_running(root) {
        return Ok(false);
    }
    for step in steps {
        let is_needed = match step {
            Step::Swap(swap) => match reload_need(swap, direction) {
                ReloadNeed::No => false,
                ReloadNeed::Yes => true,
                ReloadNeed::IfHeld(unit) => Systemd::connect(root).await?.holds(unit).await,
            },
            Step::Service(change) if direction == Direction::Forward => {
                matches!(change.action, ServiceAction::Start | ServiceAction::Revive)
                    && is_reload_owed(root, &change.service)?
            }
            _ => false,
        };
        if is_needed {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The pods that would lose their GPUs, if `plan` reloads systemd.
pub(crate) async fn reload_blocker(node: &Node, plan: &NodePlan) -> Result<Option<Blocker>, Error> {
    if !node.is_live()
        || !Path::new(NVIDIA_DRIVER).exists()
        || !is_reload_needed(&node.root, &plan.steps, Direction::Forward).await?
    {
        return Ok(None);
    }
    Ok(Blocker::of_reload(pods_at_risk(node).await?))
}

/// The pods that would lose their GPUs in a reload. A container that belongs to no pod, or whose daemon
/// is down, is named by its scope unit.
pub(crate) async fn pods_at_risk(node: &Node) -> Result<Vec<String>, Error> {
    if !Path::new(NVIDIA_DRIVER).exists() {
        return Ok(Vec::new());
    }
    let root = &node.root;
    let processes = Vec::from_iter(Process::all());
    let mut systemd = Systemd::connect(root).await?;
    let mut containers = Vec::new();
    for process in processes {
        let cgroups = process.cgroups();
        // A container runs in a scope unit only under the systemd cgroup driver. A reload leaves
        // any other container alone.
        if !cgroups.any_path_contains(".scope") {
            continue;
        }
        let devices = devices_of(process, NVIDIA_DEVICES);
        if devices.is_empty() {
            continue;
        }
        let scope = match systemd.scope_of(process.pid).await {
            Ok(scope) => scope,
            // The process has ended meanwhile.
            Err(_) if devices_of(process, NVIDIA_DEVICES).is_empty() => None,
            Err(error) => return Err(error),
        };
        if let Some(scope) = scope
            && !devices.iter().all(|device| scope.devices.allow(device))
        {
            containers.push((scope.name, cgroups));
        }
    }
    Ok(pods_of(node, containers).await)
}

/// The character devices in the process's own `/dev` whose names start with `prefix`. A process
/// that has ended has none.
fn devices_of(process: Process, prefix: &str) -> Vec<CharDevice> {
    let device = |entry: DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|name| name.starts_with(prefix))?;
        // NVIDIA's hook mounts each device over a plain file, and `entry.file_type()` would be that
        // file's.
        let found = entry.metadata().ok().filter(|found| found.file_type().is_char_device())?;
        Some(CharDevice { name, major: major(found.rdev()), minor: minor(found.rdev()) })
    };
    let entries = fs::read_dir(process.path("root/dev")).into_iter().flatten().flatten();
    entries.filter_map(device).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_shows_the_numbers_of_its_devices() {
        let own = Process::open(std::process::id()).unwrap();
        let zero = CharDevice { name: "zero".to_owned(), major: 1, minor: 5 };
        assert_eq!(devices_of(own, "zero"), [zero]);
    }
}
