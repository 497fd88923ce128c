//! Where each distribution keeps its container runtime, and what each operating system allows.
//!
//! To support another one, add its row here and a layout test in the lab.

use camino::Utf8Path;

/// Where a Kubernetes distribution, or a plain package, puts the daemon and the kubelet's settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Distribution {
    /// The CRI socket.
    pub socket: &'static str,
    /// The daemon's main config file.
    pub config: &'static str,
    /// Where the daemon's binary may be, in the order in which it is looked for.
    pub binaries: &'static [&'static str],
    /// The systemd units that may run the daemon.
    pub units: &'static [&'static str],
    /// Where the daemon keeps images.
    pub image_store: &'static str,
    /// The distribution's own settings, from which it generates the daemon's config.
    pub settings: Option<&'static str>,
    /// A file of the kubelet's flags, where the kubelet is a part of another program.
    pub kubelet_flags: Option<&'static str>,
    /// The folder of the kubelet's config drop-ins, where no flag shows it.
    pub kubelet_drop_ins: Option<&'static str>,
    /// The folder with the `config.yaml` and the `bin` of credential providers, where no flag shows it.
    pub credential_providers: Option<&'static str>,
    /// The kubelet's root directory, unless a flag names another.
    pub kubelet_root: &'static str,
}

/// The kubelet's own default for `--root-dir`.
pub const USUAL_KUBELET_ROOT: &str = "/var/lib/kubelet";

/// containerd as a package of its own.
pub const CONTAINERD: Distribution = Distribution {
    socket: "/run/containerd/containerd.sock",
    config: "/etc/containerd/config.toml",
    binaries: &["/usr/local/bin/containerd", "/usr/bin/containerd"],
    units: &["containerd.service"],
    image_store: "/var/lib/containerd",
    settings: None,
    kubelet_flags: None,
    kubelet_drop_ins: None,
    credential_providers: None,
    kubelet_root: USUAL_KUBELET_ROOT,
};

/// CRI-O as a package of its own.
pub const CRIO: Distribution = Distribution {
    socket: "/var/run/crio/crio.sock",
    config: "/etc/crio/crio.conf",
    binaries: &["/usr/local/bin/crio", "/usr/bin/crio"],
    units: &["crio.service"],
    image_store: "/var/lib/containers",
    ..CONTAINERD
};

/// The folder of CRI-O's drop-ins, unless a flag names another.
pub const CRIO_DROP_INS: &str = "/etc/crio/crio.conf.d";

/// k3s, whose one binary is also its containerd.
pub const K3S: Distribution = Distribution {
    socket: "/run/k3s/containerd/containerd.sock",
    config: "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
    binaries: &["/var/lib/rancher/k3s/data/current/bin/containerd"],
    units: &["k3s.service", "k3s-agent.service"],
    image_store: "/var/lib/rancher/k3s/agent/containerd",
    settings: Some("/etc/rancher/k3s/config.yaml"),
    kubelet_flags: None,
    kubelet_drop_ins: Some("/var/lib/rancher/k3s/agent/etc/kubelet.conf.d"),
    credential_providers: Some("/var/lib/rancher/credentialprovider"),
    kubelet_root: USUAL_KUBELET_ROOT,
};

/// RKE2, which is built on k3s.
pub const RKE2: Distribution = Distribution {
    config: "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
    binaries: &["/var/lib/rancher/rke2/bin/containerd"],
    units: &["rke2-server.service", "rke2-agent.service"],
    image_store: "/var/lib/rancher/rke2/agent/containerd",
    settings: Some("/etc/rancher/rke2/config.yaml"),
    kubelet_drop_ins: None,
    ..K3S
};

pub(crate) const K0S: Distribution = Distribution {
    socket: "/run/k0s/containerd.sock",
    config: "/etc/k0s/containerd.toml",
    binaries: &["/var/lib/k0s/bin/containerd"],
    units: &["k0scontroller.service", "k0sworker.service"],
    image_store: "/var/lib/k0s/containerd",
    kubelet_root: "/var/lib/k0s/kubelet",
    ..CONTAINERD
};

const MICROK8S: Distribution = Distribution {
    socket: "/var/snap/microk8s/common/run/containerd.sock",
    config: "/var/snap/microk8s/current/args/containerd.toml",
    binaries: &["/snap/microk8s/current/bin/containerd"],
    units: &["snap.microk8s.daemon-containerd.service"],
    image_store: "/var/snap/microk8s/common/var/lib/containerd",
    kubelet_flags: Some("/var/snap/microk8s/current/args/kubelet"),
    kubelet_root: "/var/snap/microk8s/common/var/lib/kubelet",
    ..CONTAINERD
};

/// The distributions that bring a containerd of their own.
const EMBEDDED: [Distribution; 4] = [K3S, RKE2, K0S, MICROK8S];

/// Every distribution, in the order in which a node is searched for them. Plain containerd is last,
/// because Docker's may be running beside any of the others.
pub fn all() -> impl Iterator<Item = Distribution> + Clone {
    EMBEDDED.into_iter().chain([CRIO, CONTAINERD])
}

/// Every unit that may be the one to run containerd, for a root at rest in which none can be seen to.
pub fn containerd_units() -> Vec<&'static str> {
    let rows = [CONTAINERD].into_iter().chain(EMBEDDED);
    rows.flat_map(|row| row.units.iter().copied()).collect()
}

/// The distribution that a root at rest has, going by the config that the user has `stated`, or else
/// by the configs that exist.
pub fn at_rest(stated: Option<&Utf8Path>, exists: impl Fn(&Utf8Path) -> bool) -> Distribution {
    let is_meant = |config: &str| match stated {
        Some(stated) => stated == config,
        None => exists(config.into()),
    };
    let found = all().find(|row| is_meant(row.config) || *row == CRIO && is_meant(CRIO_DROP_INS));
    found.unwrap_or(CONTAINERD)
}

/// What an operating system allows, where that is less than usual.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// The system renders all of the daemon's config from settings of its own. The text says how
    /// it takes runtimes.
    Sealed(&'static str),
    /// The daemon's config is read-only, and the daemon may be pointed at a copy at this path.
    ConfigIsCopiedTo(&'static str),
}

/// The limit of the operating system with this `ID` of os-release(5), if it has one.
pub fn limit_of(system: &str) -> Option<Limit> {
    match system {
        "talos" => Some(Limit::Sealed("Talos takes runtimes only as system extensions")),
        "bottlerocket" => {
            Some(Limit::Sealed("Bottlerocket takes runtimes only as part of its image"))
        }
        "flatcar" => Some(Limit::ConfigIsCopiedTo("/etc/containerd/shimwright-config.toml")),
        _ => None,
    }
}

/// The install root on most systems.
pub const USUAL_INSTALL_ROOT: &str = "/opt/shimwright";
/// The install roots for a system whose `/opt` is read-only or `noexec`. The first is GKE's only
/// folder for programs. Each is tried only if its parent exists.
pub const OTHER_INSTALL_ROOTS: [&str; 3] = [
    "/home/kubernetes/bin/shimwright",
    "/usr/local/lib/shimwright",
    "/var/lib/shimwright-runtimes",
];
