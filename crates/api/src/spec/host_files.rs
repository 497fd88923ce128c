//! Text files anywhere on a node, and the paths at which none may be.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::text::{AbsolutePath, FileContent, FileMode};

/// A text file on the node. What was at its path is put back on removal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HostFile {
    /// The file's path. A path that the node, its container runtime or its kubelet depends on is
    /// refused.
    pub path: AbsolutePath,
    /// The file's text, as it is: no variable is expanded.
    pub content: FileContent,
    /// The file's permissions, in quotes. Default: `"0644"`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<FileMode>,
}

/// The names of programs that the node depends on. No part of a path may be one of these, alone or
/// before a dot, which protects each program, its folders, its unit and that unit's drop-ins.
const PROTECTED_NAMES: [&str; 15] = [
    "conmon",
    "containerd",
    "crio",
    "crun",
    "k0s",
    "k0scontroller",
    "k0sworker",
    "k3s",
    "kubelet",
    "microk8s",
    "modprobe",
    "rke2",
    "runc",
    "sh",
    "systemctl",
];
/// No part of a path may start with one of these.
const PROTECTED_PREFIXES: [&str; 7] =
    ["containerd-shim", "k3s-", "kubelet-", "ld-", "ld.so.", "rke2-", "snap.microk8s."];
/// Exceptions to the protected names and prefixes: these folders are meant for anyone's drop-in
/// files.
const OPEN_NAMES: [&str; 2] = ["ld.so.conf.d", "modprobe.d"];
/// An exception inside the kubelet's protected folder. The kubelet only reads seccomp profiles from
/// here, for the pods that name them.
const SECCOMP_PROFILES: &str = "/var/lib/kubelet/seccomp";

impl HostFile {
    /// The files that no host file may replace, and the folders under which none may be.
    pub const PROTECTED_PATHS: &[&str] = &[
        // Virtual file systems, and folders that a boot empties.
        "/dev",
        "/proc",
        "/run",
        "/sys",
        "/tmp",
        "/var/run",
        // What the node boots from.
        "/boot",
        "/efi",
        "/etc/crypttab",
        "/etc/default/grub",
        "/etc/fstab",
        "/etc/inittab",
        "/etc/selinux/config",
        "/etc/systemd/system.conf",
        "/etc/systemd/system.conf.d",
        "/etc/systemd/system/service.d",
        "/lib/modules",
        "/lib/systemd",
        "/usr/lib/modules",
        "/usr/lib/systemd",
        // What every program depends on.
        "/bin",
        "/sbin",
        "/usr/bin",
        "/usr/sbin",
        "/etc/ld.so.cache",
        "/etc/ld.so.conf",
        "/etc/ld.so.preload",
        "/etc/nsswitch.conf",
        "/etc/resolv.conf",
        // Who the node is, and who may log in.
        "/etc/group",
        "/etc/gshadow",
        "/etc/hostname",
        "/etc/machine-id",
        "/etc/os-release",
        "/etc/pam.conf",
        "/etc/pam.d",
        "/etc/passwd",
        "/etc/shadow",
        "/etc/sudoers",
        "/etc/sudoers.d",
        // Sysctls belong in the field `sysctls`, which checks them and can undo them.
        "/etc/sysctl.conf",
        "/etc/sysctl.d",
        // The config and the state of the daemon, the kubelet and Shimwright.
        "/etc/cni/net.d",
        "/etc/containerd",
        "/etc/containers/policy.json",
        "/etc/containers/storage.conf",
        "/etc/crio",
        "/etc/eks",
        "/etc/k0s",
        "/etc/kubernetes",
        "/etc/rancher",
        "/var/cache/shimwright",
        "/var/lib/containerd",
        "/var/lib/containers",
        "/var/lib/k0s",
        "/var/lib/kubelet",
        "/var/lib/rancher",
        "/var/lib/shimwright",
    ];

    /// A file with this text, and the default mode.
    pub fn new(path: AbsolutePath, content: FileContent) -> Self {
        Self { path, content, mode: None }
    }

    /// The path in canonical form, with no doubled slash and no `.` part.
    pub fn plain_path(&self) -> String {
        parts(self.path.as_str()).flat_map(|part| ["/", part]).collect()
    }

    /// The file's permissions.
    pub fn mode_bits(&self) -> u32 {
        let given = self.mode.as_ref().and_then(|mode| u32::from_str_radix(mode.as_str(), 8).ok());
        given.unwrap_or(0o644)
    }

    /// Whether a file at `path` could break a node or Shimwright. No link is followed.
    pub fn is_protected(path: &str) -> bool {
        let path = Vec::from_iter(parts(path));
        let is_in = |tree: &str| path.starts_with(&Vec::from_iter(parts(tree)));
        if path.is_empty() || path.iter().any(|part| part.contains("shimwright")) {
            return true;
        }
        if is_in(SECCOMP_PROFILES) {
            return false;
        }
        Self::PROTECTED_PATHS.iter().copied().any(is_in)
            || path.iter().copied().any(is_protected_name)
    }
}

fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !matches!(*part, "" | "."))
}

fn is_protected_name(name: &str) -> bool {
    if OPEN_NAMES.contains(&name) {
        return false;
    }
    let stem = name.split_once('.').map_or(name, |(stem, _)| stem);
    PROTECTED_NAMES.contains(&stem)
        || PROTECTED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
