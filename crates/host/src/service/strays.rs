//! Saves the containers that a restart of containerd would take for dead.
//!
//! On cgroup v1, systemd may move a container's processes up to its pod's `devices` cgroup. runc
//! lists a container's processes from that hierarchy, and containerd, as it starts, kills every
//! container that has none.

use std::fs;

use camino::Utf8Path;

use crate::root::Root;

const DEVICES: &str = "/sys/fs/cgroup/devices";

/// Moves each such process back to its container's own cgroup.
pub(crate) fn gather(root: &Root) {
    let Some(hierarchy) = root.local(DEVICES.into()).ok().filter(|it| it.exists()) else { return };
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let membership = fs::read_to_string(process.path().join("cgroup")).unwrap_or_default();
        let Some(home) = home_of_stray(&membership) else { continue };
        let members = hierarchy.join(home).join("cgroup.procs");
        if let Err(error) = fs::write(members, process.file_name().as_encoded_bytes()) {
            tracing::warn!(%home, %error, "cannot put a process back in its container's cgroup");
        }
    }
}

/// systemd leaves the freezer hierarchy alone, so that still has the right path.
fn home_of_stray(membership: &str) -> Option<&Utf8Path> {
    let path_in = |hierarchy| {
        membership.lines().find_map(|line| Some(Utf8Path::new(line.split_once(hierarchy)?.1)))
    };
    let (home, found) = (path_in(":freezer:/")?, path_in(":devices:/")?);
    let is_container = home.file_name()?.starts_with("cri-containerd-");
    (is_container && home != found && home.starts_with(found)).then_some(home)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_container_above_its_own_cgroup_is_a_stray() {
        let home = |freezer: &str, devices: &str| {
            home_of_stray(&format!("6:freezer:/{freezer}\n5:devices:/{devices}\n")).is_some()
        };
        let container = "pod.slice/cri-containerd-1.scope";
        assert!(home(container, "pod.slice"));
        assert!(!home(container, container));
        assert!(!home(container, "pod.slice/cri-containerd-1.scope/inner"));
        assert!(!home("pod.slice/other.scope", "pod.slice"));
        assert_eq!(home_of_stray("0::/pod.slice/cri-containerd-1.scope\n"), None);
    }
}
