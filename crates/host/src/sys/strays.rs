//! Saves the containers that a restart of containerd would take for dead.
//!
//! On cgroup v1, systemd may move a container's processes up to its pod's `devices` cgroup. runc
//! lists a container's processes from that hierarchy, and containerd, as it starts, kills every
//! container that has none.

use std::collections::BTreeSet;
use std::fs;

use camino::Utf8Path;

use super::cgroups::Membership;
use super::process::Process;
use super::root::Root;

const DEVICES: &str = "/sys/fs/cgroup/devices";
/// What comes before the id in the name of a container's cgroup.
const SCOPE_PREFIX: &str = "cri-containerd-";

/// Moves each process that systemd has moved up back to its container's own cgroup.
pub(crate) fn gather(root: &Root) {
    let Some(hierarchy) = root.local(DEVICES.into()).ok().filter(|path| path.exists()) else {
        return;
    };
    for process in Process::all() {
        let cgroups = process.cgroups();
        let Some(home) = home_of_stray(&cgroups) else { continue };
        let members = hierarchy.join(home).join("cgroup.procs");
        if let Err(error) = fs::write(members, process.pid.to_string()) {
            tracing::warn!(%home, %error, "cannot put a process back in its container's cgroup");
        }
    }
}

/// The ids of the containers that [`gather`] would save.
pub(crate) fn stray_containers() -> BTreeSet<String> {
    let mut containers = BTreeSet::new();
    for process in Process::all() {
        let cgroups = process.cgroups();
        let scope = home_of_stray(&cgroups).and_then(Utf8Path::file_stem);
        containers
            .extend(scope.and_then(|name| name.strip_prefix(SCOPE_PREFIX)).map(str::to_owned));
    }
    containers
}

/// The cgroup in which a moved process belongs, or `None` if it was not moved. systemd leaves the
/// freezer hierarchy alone, so that still has the right path.
fn home_of_stray(cgroups: &Membership) -> Option<&Utf8Path> {
    let path_in =
        |controller: &str| Utf8Path::new(cgroups.v1_path(controller)?).strip_prefix("/").ok();
    let home = path_in("freezer")?;
    let found = path_in("devices")?;
    let is_container = home.file_name()?.starts_with(SCOPE_PREFIX);
    (is_container && home != found && home.starts_with(found)).then_some(home)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_container_above_its_own_cgroup_is_a_stray() {
        let home = |freezer: &str, devices: &str| {
            home_of_stray(&Membership::parse(&format!(
                "6:freezer:/{freezer}\n5:devices:/{devices}\n"
            )))
            .is_some()
        };
        let container = "pod.slice/cri-containerd-1.scope";
        assert!(home(container, "pod.slice"));
        assert!(!home(container, container));
        assert!(!home(container, "pod.slice/cri-containerd-1.scope/inner"));
        assert!(!home("pod.slice/other.scope", "pod.slice"));
        assert_eq!(
            home_of_stray(&Membership::parse("0::/pod.slice/cri-containerd-1.scope\n")),
            None
        );
    }
}
