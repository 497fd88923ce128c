//! The files that make a Debian root file system a Kubernetes node.

use serde_json::json;

use super::{Node, Platform};
use crate::addresses::REGISTRY;
use crate::cgroups::Driver;
use crate::error::{At, Result};
use crate::files;
use crate::sandbox::GO_SETTINGS;

/// These units would change the kernel, the disks or the terminals that a node shares with the
/// machine.
const MASKED_UNITS: [&str; 8] = [
    "systemd-sysctl.service",
    "systemd-binfmt.service",
    "proc-sys-fs-binfmt_misc.automount",
    "systemd-modules-load.service",
    "systemd-remount-fs.service",
    "fstrim.timer",
    "getty.target",
    "systemd-logind.service",
];

/// No test needs these units, and each would cost seconds under emulation.
const MASKED_UNDER_QEMU: [&str; 6] = [
    "getty.target",
    "ldconfig.service",
    "systemd-journal-catalog-update.service",
    "systemd-logind.service",
    "systemd-remount-fs.service",
    "timers.target",
];

/// The line of `config.toml` that opens CRI's settings.
const CRI_TABLE: &str = "[plugins.\"io.containerd.grpc.v1.cri\"]\n";

impl Node<'_> {
    pub(super) fn fill_disk(&self) -> Result {
        // A node's name may be longer than a host name can be.
        self.write("/etc/hostname", self.name().split('.').next().unwrap_or_default())?;
        self.write("/etc/hosts", format!("127.0.0.1 localhost {}\n", self.name()))?;
        self.write("/etc/resolv.conf", "")?;
        self.write("/etc/machine-id", format!("{}\n", uuid::Uuid::new_v4().simple()))?;
        // systemd would make units of OpenRC's scripts, and OpenRC would start them.
        for folder in ["/etc/init.d", "/etc/runlevels"] {
            files::remove_tree(&self.path(folder))?;
        }
        let settings = GO_SETTINGS.map(|(name, value)| format!("{name}={value}")).join(" ");
        let defaults = format!("[Manager]\nDefaultEnvironment={settings}\n");
        self.write("/etc/systemd/system.conf.d/lab.conf", defaults)?;
        self.set_up_containerd()?;
        self.set_up_kubelet()?;
        // As on kind, a node runs no D-Bus daemon unless its cgroup driver needs one.
        let dbus: &[&str] = match self.spec.driver {
            Driver::Cgroupfs => &["dbus.service", "dbus.socket"],
            Driver::Systemd => &[],
        };
        let masked: &[&str] = match self.spec.platform {
            Platform::Namespaces => &MASKED_UNITS,
            Platform::Qemu | Platform::QemuWithSelinux => {
                self.equip_for_qemu()?;
                &MASKED_UNDER_QEMU
            }
        };
        (masked.iter().chain(dbus)).try_for_each(|unit| {
            files::link(&self.path("/etc/systemd/system").join(unit), "/dev/null")
        })
    }

    fn set_up_containerd(&self) -> Result {
        let runc = match self.spec.driver {
            Driver::Cgroupfs => "",
            Driver::Systemd => include_str!("systemd-runc.toml"),
        };
        let mut config = [include_str!("config.toml"), runc].concat();
        if self.has_selinux() {
            config = config.replace(CRI_TABLE, &format!("{CRI_TABLE}  enable_selinux = true\n"));
        }
        self.write("/etc/containerd/config.toml", config)?;
        let hosts = format!("/etc/containerd/certs.d/{REGISTRY}/hosts.toml");
        self.write(&hosts, format!("[host.\"http://{REGISTRY}\"]\n"))?;
        let ipam = json!({
            "type": "host-local",
            "subnet": self.pod_network(),
            "dataDir": "/run/cni-ipam",
            "routes": [{"dst": "0.0.0.0/0"}],
        });
        let bridge = json!({"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": ipam});
        let network = json!({"cniVersion": "0.4.0", "name": "lab", "plugins": [bridge]});
        self.write("/etc/cni/net.d/10-lab.conflist", network.to_string())?;
        self.enable("containerd.service", include_str!("containerd.service"))
    }

    fn set_up_kubelet(&self) -> Result {
        let subject = format!("/O=system:nodes/CN=system:node:{}", self.name());
        self.lab.pki().client(&self.path("/etc/kubernetes"), "kubelet", &subject)?;
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupDriver": self.spec.driver.to_string(),
            "nodeLeaseDurationSeconds": 16,
            "failSwapOn": false,
            // The lab has no kube-proxy to use these chains.
            "makeIPTablesUtilChains": false,
            // Without CAP_SYS_RESOURCE, as in many containers, nothing may lower its OOM score.
            "oomScoreAdj": 0,
            // The node shares the machine's disk, so the kubelet must not react to how full that
            // disk is.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
            "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/ca.crt"}},
        });
        self.write("/etc/kubernetes/config.yaml", config.to_string())?;
        self.write(
            "/etc/default/kubelet",
            format!("NODE_IP={}\nNODE_NAME={}\n", self.address(), self.name()),
        )?;
        self.enable("kubelet.service", include_str!("kubelet.service"))
    }

    /// Writes an executable file on the node's disk.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be written.
    pub fn write_program(&self, path: &str, content: impl AsRef<[u8]>) -> Result {
        self.write(path, content)?;
        if self.is_running_under_qemu() {
            return self.run(&["chmod", "755", path]).map(drop);
        }
        let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        std::fs::set_permissions(self.path(path), executable).at("change the mode of", path)
    }

    /// Writes a unit, and has it start at boot.
    ///
    /// # Errors
    ///
    /// Fails if the unit cannot be written, or is already enabled.
    pub fn enable(&self, unit: &str, content: &str) -> Result {
        self.write(&format!("/etc/systemd/system/{unit}"), content)?;
        let wanted = self.path("/etc/systemd/system/multi-user.target.wants").join(unit);
        files::link(&wanted, format!("../{unit}"))
    }
}
