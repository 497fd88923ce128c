//! Reads the memory limits of the cgroups that a container's process is in.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_cri::Container;
use shimwright_node_plan::proof::memory_limit::{CgroupLevel, LimitVerdict};

use super::cgroups::Membership;
use super::process::Process;
use super::root::Root;

/// A limit of this many bytes or more is none: cgroup v1 writes "unlimited" as the largest number
/// of pages.
const UNLIMITED: u64 = 1 << 62;

/// Whether `limit` is in force on `container`. `pid` is what the daemon gives as the container's
/// process.
pub(crate) fn verdict(
    root: &Root,
    pid: Option<u32>,
    container: &Container,
    limit: u64,
) -> LimitVerdict {
    // Some shims report a process that is not on the node, which then has nothing to show.
    let Some(process) = pid.and_then(|pid| Process::open(pid).ok()) else {
        return LimitVerdict::NotSeen;
    };
    LimitVerdict::of(&levels(root, &process.cgroups()), &container.id, &container.pod_uid, limit)
}

/// The lowest memory limit on a process, by its cgroups.
pub(crate) fn lowest(root: &Root, cgroups: &Membership) -> Option<u64> {
    levels(root, cgroups).iter().filter_map(|level| level.limit).min()
}

/// A process's memory cgroup, and each one above it.
fn levels(root: &Root, cgroups: &Membership) -> Vec<CgroupLevel> {
    let Some(MemoryCgroup { mount, limit_file, path }) = memory_cgroup(cgroups) else {
        return Vec::new();
    };
    let level = |path: &Utf8Path| {
        let file = Utf8PathBuf::from(format!("{mount}{path}/{limit_file}"));
        let limit = root.text(&file).ok().flatten().and_then(|text| text.trim().parse().ok());
        CgroupLevel { path: path.to_string(), limit: limit.filter(|bytes| *bytes < UNLIMITED) }
    };
    Utf8Path::new(path).ancestors().map(level).collect()
}

/// Where a process's memory limit is found.
#[derive(Debug, PartialEq)]
struct MemoryCgroup<'a> {
    /// The hierarchy's mount point.
    mount: &'static str,
    /// The name of the file that holds a cgroup's limit.
    limit_file: &'static str,
    /// The process's cgroup in that hierarchy.
    path: &'a str,
}

fn memory_cgroup(cgroups: &Membership) -> Option<MemoryCgroup<'_>> {
    if let Some(path) = cgroups.v1_path("memory") {
        let mount = "/sys/fs/cgroup/memory";
        return Some(MemoryCgroup { mount, limit_file: "memory.limit_in_bytes", path });
    }
    let path = cgroups.v2_path()?;
    Some(MemoryCgroup { mount: "/sys/fs/cgroup", limit_file: "memory.max", path })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hybrid_node_limits_memory_in_its_first_hierarchy() {
        let hybrid = &Membership::parse("4:cpu,cpuacct:/a\n3:memory:/b:c\n0::/d\n");
        assert_eq!(memory_cgroup(hybrid).unwrap().path, "/b:c");
        assert_eq!(
            memory_cgroup(&Membership::parse("0::/d\n")),
            Some(MemoryCgroup { mount: "/sys/fs/cgroup", limit_file: "memory.max", path: "/d" })
        );
    }
}
