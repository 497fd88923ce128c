//! Whether a container's memory limit is in force, by the cgroups that its process is in.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_cri::Container;
use shimwright_node_plan::proof::memory_limit::LimitVerdict;

use super::cgroups::Membership;
use super::process::Process;
use super::root::Root;

/// A limit of this many bytes or more is none: cgroup v1 writes "unlimited" as the largest number
/// of pages.
const UNLIMITED: u64 = 1 << 62;

/// A memory cgroup, and the limit that is set on it.
#[derive(Debug)]
struct Level {
    path: String,
    limit: Option<u64>,
}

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
    judge(&levels(root, &process.cgroups()), &container.id, &container.pod_uid, limit)
}

/// The lowest memory limit on a process, by its cgroups.
pub(crate) fn lowest(root: &Root, cgroups: &Membership) -> Option<u64> {
    levels(root, cgroups).iter().filter_map(|level| level.limit).min()
}

/// A process's memory cgroup, and each one above it.
fn levels(root: &Root, cgroups: &Membership) -> Vec<Level> {
    let Some(MemoryCgroup { mount, limit_file, path }) = memory_cgroup(cgroups) else {
        return Vec::new();
    };
    let level = |path: &Utf8Path| {
        let file = Utf8PathBuf::from(format!("{mount}{path}/{limit_file}"));
        let limit = root.text(&file).ok().flatten().and_then(|text| text.trim().parse().ok());
        Level { path: path.to_string(), limit: limit.filter(|bytes| *bytes < UNLIMITED) }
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

/// Judges a container's `limit` by the cgroups of its process. `levels` starts with the process's
/// own cgroup, and ends with the root.
fn judge(levels: &[Level], container: &str, pod_uid: &str, limit: u64) -> LimitVerdict {
    // The systemd driver spells the uid with underscores. A runtime that takes systemd's
    // `slice:prefix:name` for a path makes one cgroup of that name, which is not the pod's.
    let is_pods = |level: &&Level| {
        let name = level.path.rsplit('/').next().unwrap_or_default();
        name.replace('_', "-").trim_end_matches(".slice").ends_with(&format!("pod{pod_uid}"))
    };
    let own = Vec::from_iter(levels.iter().filter(|level| level.path.contains(container)));
    let is_limited = match (own.first(), levels.iter().find(is_pods)) {
        (Some(own), None) => return LimitVerdict::OutsideItsPod(own.path.clone()),
        (Some(_), Some(_)) => own.iter().any(|level| level.limit.is_some_and(|set| set <= limit)),
        // A sandbox holds all of a pod's containers, under the pod's limit.
        (None, Some(pod)) if pod.limit.is_none() => return LimitVerdict::InUnlimitedPod,
        (None, Some(_)) => true,
        (None, None) => false,
    };
    if is_limited { LimitVerdict::InForce } else { LimitVerdict::NotSeen }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: u64 = 128 << 20;

    /// The verdict on a process in `path`, where only the cgroups that end as `limited` have a
    /// limit.
    fn judged(path: &str, limited: &[&str]) -> LimitVerdict {
        let level = |path: &Utf8Path| Level {
            path: path.to_string(),
            limit: limited.iter().any(|end| path.as_str().ends_with(end)).then_some(LIMIT),
        };
        judge(&Vec::from_iter(Utf8Path::new(path).ancestors().map(level)), "c0ffee", "1-2", LIMIT)
    }

    #[test]
    fn a_container_on_the_node_needs_a_limit_of_its_own() {
        assert_eq!(judged("/kubepods/pod1-2/c0ffee", &["c0ffee"]), LimitVerdict::InForce);
        assert_eq!(judged("/kubepods/pod1-2/c0ffee", &["pod1-2"]), LimitVerdict::NotSeen);
        let of_crun = "/kubepods.slice/kubepods-pod1_2.slice/crio-c0ffee.scope/container";
        assert_eq!(judged(of_crun, &["/container"]), LimitVerdict::InForce);
    }

    #[test]
    fn a_sandbox_needs_to_be_under_its_pods_limit() {
        let inside = "/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-5a4d.scope";
        assert_eq!(judged(inside, &["pod1_2.slice"]), LimitVerdict::InForce);
        assert_eq!(judged(inside, &["kubepods.slice"]), LimitVerdict::InUnlimitedPod);
        let by_name = "/system.slice/kubepods-pod1_2.slice:cri-containerd:5a4d";
        assert_eq!(judged(by_name, &["5a4d"]), LimitVerdict::NotSeen);
    }

    #[test]
    fn a_limit_outside_the_pods_cgroup_does_not_count() {
        let by_name = "/system.slice/kubepods-pod1_2.slice:cri-containerd:c0ffee";
        assert_eq!(judged(by_name, &["c0ffee"]), LimitVerdict::OutsideItsPod(by_name.to_owned()));
    }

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
