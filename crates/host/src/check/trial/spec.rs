//! The OCI runtime spec of a container to the side. No I/O.

use camino::Utf8Path;
use serde_json::{Value, json};
use shimwright_api::Probe;
use shimwright_cri::CgroupDriver;

use crate::sys::cgroups::Membership;

/// The installer, as the container sees it.
pub(super) const PROGRAM: &str = "/shimwright-installer";
/// The folders that the container's root must have beforehand, since that root is read-only.
pub(super) const MOUNT_POINTS: [&str; 4] = ["proc", "dev", "sys", "tmp"];
pub(super) const MEMORY_LIMIT: u64 = Probe::DEFAULT_MEMORY_LIMIT;
const USER: u32 = 65532;
const CONTAINER_TYPE: &str = "io.kubernetes.cri.container-type";
const SANDBOX_ID: &str = "io.kubernetes.cri.sandbox-id";

/// A container's place in a pod. A runtime such as gVisor runs all of a pod in one sandbox.
#[derive(Clone, Copy)]
pub(super) enum PodRole<'a> {
    Alone,
    Sandbox,
    /// A container in the sandbox that has this id.
    InSandbox(&'a str),
}

/// One of the installer's `probe` commands.
#[derive(Clone, Copy)]
pub(super) enum ProbeCommand {
    Wait,
    Greet,
    /// Succeeds only if the container's memory limit holds.
    FillMemory,
}

/// The `config.json` of a container that waits until it is killed.
pub(super) fn container(
    id: &str,
    role: PodRole<'_>,
    rootfs: &Utf8Path,
    driver: CgroupDriver,
) -> Value {
    let annotations = match role {
        PodRole::Alone => json!({}),
        PodRole::Sandbox => json!({CONTAINER_TYPE: "sandbox", SANDBOX_ID: id}),
        PodRole::InSandbox(sandbox) => json!({CONTAINER_TYPE: "container", SANDBOX_ID: sandbox}),
    };
    let mount = |destination: &str, kind: &str, options: &[&str]| json!({"destination": destination, "type": kind, "source": kind, "options": options});
    // A namespace with no path is a new one. A runtime that is given no network namespace may take
    // over the node's interfaces.
    let namespaces = ["pid", "ipc", "uts", "mount", "network"].map(|kind| json!({"type": kind}));
    json!({
        "ociVersion": "1.0.2",
        "annotations": annotations,
        "process": process(ProbeCommand::Wait),
        "root": {"path": rootfs, "readonly": true},
        "mounts": [
            mount("/proc", "proc", &["nosuid", "noexec", "nodev"]),
            mount("/dev", "tmpfs", &["nosuid", "mode=755", "size=65536k"]),
            mount("/dev/pts", "devpts", &["nosuid", "noexec", "newinstance", "ptmxmode=0666"]),
            mount("/sys", "sysfs", &["nosuid", "noexec", "nodev", "ro"]),
        ],
        "linux": {
            "namespaces": namespaces,
            "cgroupsPath": cgroup(id, driver),
            "resources": {
                "devices": [{"allow": false, "access": "rwm"}],
                "memory": {"limit": MEMORY_LIMIT},
            },
        },
    })
}

/// The spec of a process that runs `command` with no privilege.
pub(super) fn process(command: ProbeCommand) -> Value {
    let arguments = match command {
        ProbeCommand::Wait => json!([PROGRAM, "probe", "wait"]),
        ProbeCommand::Greet => json!([PROGRAM, "probe", "greet"]),
        ProbeCommand::FillMemory => json!([PROGRAM, "probe", "memory", MEMORY_LIMIT.to_string()]),
    };
    let none: [&str; 0] = [];
    json!({
        "args": arguments,
        "cwd": "/",
        "env": ["PATH=/"],
        "user": {"uid": USER, "gid": USER},
        "capabilities": {"bounding": none, "effective": none, "permitted": none},
        "noNewPrivileges": true,
    })
}

/// The container's cgroup, in the form that the kubelet gives pods. It has no parent cgroup of
/// ours, which would be left behind.
fn cgroup(id: &str, driver: CgroupDriver) -> String {
    match driver {
        CgroupDriver::Cgroupfs => format!("/{id}"),
        CgroupDriver::Systemd => format!("system.slice:shimwright:{id}"),
    }
}

/// Whether a runtime has taken systemd's `slice:prefix:name` for a path, going by the container's
/// cgroups. Its pods would then escape their limits.
pub(super) fn has_ignored_systemd(cgroups: &Membership) -> bool {
    cgroups.any_path_contains("system.slice:shimwright:")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_container_has_a_new_network_namespace() {
        let spec = container("a", PodRole::Alone, "/rootfs".into(), CgroupDriver::Cgroupfs);
        let namespaces = spec["linux"]["namespaces"].as_array().unwrap();
        assert!(namespaces.contains(&json!({"type": "network"})));
    }

    #[test]
    fn a_cgroup_that_is_named_as_systemds_triple_is_no_scope() {
        let triple = cgroup("a", CgroupDriver::Systemd);
        assert!(has_ignored_systemd(&Membership::parse(&format!(
            "0::/system.slice/containerd.service/{triple}"
        ))));
        assert!(!has_ignored_systemd(&Membership::parse("0::/system.slice/shimwright-a.scope")));
    }
}
