//! The sysctls that would break a node, or could not be put back.

use crate::types::text::{SysctlName, SysctlValue};
use crate::validation::checks::{BrokenRule, ensure};

const FOR_GOOD: &str = "the kernel keeps that until a reboot, so it could not be undone";
const NO_SETTING: &str = "it is an action or a counter, and holds no setting";
const NODES_OWN: &str = "the node's name and its loading of modules must stay its own";
const CLEARS_RATIO: &str =
    "it clears the matching ratio, and takes no 0, so it could not be undone; set the ratio";
const PODS_NEED_IT: &str = "pods do not work while it is 0";

/// The sysctls that the kubelet manages, each with the one value that it accepts. The kubelet sets
/// that value as it starts or, with `protectKernelDefaults`, refuses to start on any other.
const KUBELETS: [(&str, &str); 6] = [
    ("kernel.keys.root_maxbytes", "25000000"),
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
];

impl SysctlName {
    pub(super) fn validate(&self, value: &SysctlValue) -> Result<(), BrokenRule> {
        let value = value.as_str().trim();
        if let Some((_, kubelets)) = KUBELETS.iter().find(|(name, _)| *name == self.as_str()) {
            return ensure(
                value == *kubelets,
                "the kubelet sets it to another value at each start, or else does not start",
            );
        }
        match self.as_str() {
            "kernel.modules_disabled" | "kernel.kexec_load_disabled" => Err(FOR_GOOD),
            "kernel.unprivileged_bpf_disabled" => ensure(matches!(value, "0" | "2"), FOR_GOOD),
            "kernel.yama.ptrace_scope" => ensure(matches!(value, "0" | "1" | "2"), FOR_GOOD),
            "vm.dirty_background_bytes" | "vm.dirty_bytes" => Err(CLEARS_RATIO),
            "kernel.hostname" | "kernel.domainname" | "kernel.modprobe" => Err(NODES_OWN),
            "kernel.ns_last_pid"
            | "net.ipv4.route.flush"
            | "net.ipv6.route.flush"
            | "vm.compact_memory"
            | "vm.drop_caches"
            | "vm.stat_refresh" => Err(NO_SETTING),
            "fs.file-max"
            | "fs.inotify.max_user_instances"
            | "fs.inotify.max_user_watches"
            | "net.ipv4.conf.all.forwarding"
            | "net.ipv4.ip_forward"
            | "user.max_cgroup_namespaces"
            | "user.max_ipc_namespaces"
            | "user.max_mnt_namespaces"
            | "user.max_net_namespaces"
            | "user.max_pid_namespaces"
            | "user.max_uts_namespaces"
            | "vm.max_map_count" => {
                let is_zero = value.chars().all(|digit| matches!(digit, '0' | 'x' | 'X'));
                ensure(!is_zero, PODS_NEED_IT)
            }
            _ => Ok(()),
        }
    }
}
