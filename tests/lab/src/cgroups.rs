//! The cgroups that nodes live in, on cgroup v1 and v2 machines.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use serde::{Deserialize, Serialize};

use crate::error::{At, Result};
use crate::files;
use crate::wait::eventually;

const MOUNT: &str = "/sys/fs/cgroup";

/// The cgroup v2 controllers that the kubelet requires.
const V2_CONTROLLERS: [&str; 6] = ["cpu", "cpuset", "hugetlb", "io", "memory", "pids"];

/// Who manages a node's cgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Driver {
    /// The kubelet and containerd write to the cgroup file system themselves.
    Cgroupfs,
    /// The kubelet and containerd ask systemd.
    Systemd,
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cgroupfs => "cgroupfs",
            Self::Systemd => "systemd",
        })
    }
}

/// Whether this machine, and so each node in namespaces, is on cgroup v2.
///
/// # Errors
///
/// Fails if /sys/fs/cgroup cannot be inspected.
pub fn has_cgroup_v2() -> Result<bool> {
    Ok(statfs(MOUNT).at("inspect", MOUNT)?.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

/// One cgroup, in each hierarchy that the machine has.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Cgroup {
    V1(Vec<Branch>),
    V2(PathBuf),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Branch {
    /// The hierarchy's controllers, as the kernel lists them: `cpu,cpuacct` or `name=systemd`.
    pub(crate) controllers: String,
    dir: PathBuf,
}

impl Cgroup {
    pub(crate) fn for_lab(name: &str) -> Result<Self> {
        let top = if has_cgroup_v2()? {
            // The lab's cgroup goes at the top, because a v2 cgroup that has processes, as this
            // process's does, cannot hand controllers down.
            Self::V2(MOUNT.into())
        } else {
            Self::own_v1(&files::read_text(Path::new("/proc/self/cgroup"))?)
        };
        Ok(top.child(&format!("shimwright-lab-{name}-{}", std::process::id())))
    }

    fn own_v1(membership: &str) -> Self {
        let branch = |line: &str| {
            let (_hierarchy, rest) = line.split_once(':')?;
            let (controllers, path) = rest.split_once(":/")?;
            let dir = Path::new(MOUNT).join(controllers.trim_start_matches("name=")).join(path);
            (!controllers.is_empty()).then(|| Branch { controllers: controllers.to_owned(), dir })
        };
        Self::V1(membership.lines().filter_map(branch).collect())
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        let below = |branch: &Branch| Branch {
            controllers: branch.controllers.clone(),
            dir: branch.dir.join(name),
        };
        match self {
            Self::V1(branches) => Self::V1(branches.iter().map(below).collect()),
            Self::V2(dir) => Self::V2(dir.join(name)),
        }
    }

    fn dirs(&self) -> Vec<&Path> {
        match self {
            Self::V1(branches) => branches.iter().map(|branch| branch.dir.as_path()).collect(),
            Self::V2(dir) => vec![dir],
        }
    }

    pub(crate) fn create(&self) -> Result {
        for dir in self.dirs().into_iter().filter(|dir| !dir.exists()) {
            files::make_dir(dir)?;
            match self {
                Self::V1(_) => inherit_cpuset(dir)?,
                Self::V2(_) => hand_down_controllers(&dir.join(".."))?,
            }
        }
        Ok(())
    }

    /// Moves this process into the cgroup.
    pub(crate) fn join(&self) -> Result {
        self.dirs().iter().try_for_each(|dir| files::write(&dir.join("cgroup.procs"), "0"))
    }

    /// Removes the cgroup and all cgroups below it, once their processes have ended.
    pub(crate) fn remove(&self) -> Result {
        eventually("the lab's cgroups to empty", || self.dirs().into_iter().try_for_each(prune))
    }
}

/// Gives a new v1 cpuset its parent's CPUs and memory nodes. It starts with none, and takes no
/// process until it has some.
fn inherit_cpuset(dir: &Path) -> Result {
    for file in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|file| dir.join(file).exists()) {
        files::write(&dir.join(file), files::read(&dir.join("..").join(file))?)?;
    }
    Ok(())
}

fn hand_down_controllers(dir: &Path) -> Result {
    let available = files::read_text(&dir.join("cgroup.controllers"))?;
    (available.split_whitespace().filter(|controller| V2_CONTROLLERS.contains(controller)))
        .try_for_each(|controller| {
            files::write(&dir.join("cgroup.subtree_control"), format!("+{controller}"))
        })
}

fn prune(dir: &Path) -> Result {
    files::subdirectories(dir).iter().try_for_each(|child| prune(child))?;
    if dir.exists() { fs::remove_dir(dir).at("remove", dir) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v1_cgroups_go_below_our_own_in_every_hierarchy() {
        let own = Cgroup::own_v1("3:cpu,cpuacct:/user.slice\n1:name=systemd:/\n0::/init.scope\n");
        let expected = ["/sys/fs/cgroup/cpu,cpuacct/user.slice/lab", "/sys/fs/cgroup/systemd/lab"];
        assert_eq!(own.child("lab").dirs(), expected.map(Path::new));
    }
}
