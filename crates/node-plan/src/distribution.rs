//! Where each distribution keeps its container runtime, and what each operating system allows.
//!
//! To support another one, add its row here and a layout test in the lab.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_containerd_config::Generator;

use crate::record::Engine;

/// Where a Kubernetes distribution, or a plain package, puts the daemon and the kubelet's settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Distribution {
    /// The CRI socket.
    pub socket: &'static str,
    /// The daemon's main config file.
    pub config: &'static str,
    /// The folder of CRI-O's drop-ins, if the daemon is CRI-O.
    pub crio_drop_ins: Option<&'static str>,
    /// Where the daemon's binary may be, in the order in which it is looked for.
    pub binaries: &'static [&'static str],
    /// The systemd units that may run the daemon.
    pub units: &'static [&'static str],
    /// Where the daemon keeps images.
    pub image_store: &'static str,
    /// The file that the daemon's log goes to, where that is not the journal.
    pub log_file: Option<&'static str>,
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
    /// The kubelet's own systemd unit. Without one, the daemon's [`units`](Self::units) start it.
    pub(crate) kubelet_unit: Option<&'static str>,
    /// The distribution's own spelling of the kubelet's `--root-dir`.
    pub(crate) kubelet_root_flag: Option<&'static str>,
    /// Where the kubelet's root is once the user has moved the distribution's data directory.
    pub(crate) kubelet_root_moves_with: Option<MovedKubeletRoot>,
    /// The variables that the kubelet's flags may use, and that no file sets, as `NAME=value`.
    pub(crate) kubelet_variables: &'static [&'static str],
    /// What stands before a flag that the distribution passes on to its kubelet.
    pub(crate) kubelet_flag_prefix: Option<&'static str>,
    /// The service's name on a node that has no service manager, if it can run on one.
    pub service_without_manager: Option<&'static str>,
    /// The name of a process whose descendant the daemon is, where its config may not show that.
    pub supervisor: Option<&'static str>,
    /// What writes containerd's config anew at each start.
    generator: Option<&'static Generator>,
    /// A folder in the path of that config, which tells this row from an earlier one with its generator.
    told_by_folder: Option<&'static str>,
    /// Whether the generator's sources are templates of containerd's config.
    pub(crate) has_templates: bool,
    /// Whether any change in the folder of containerd's drop-ins makes the distribution restart it.
    pub(crate) watches_drop_ins: bool,
    /// What the owner of a node with containerd 1.x should know before upgrading the distribution.
    warning_on_containerd_1: Option<&'static str>,
    /// The name of a binary that acts as containerd when it is called by that name.
    multicall_binary: Option<&'static str>,
    /// What is in the data directory, if containerd may show no flag that names its config.
    data_directory: Option<DataDirectory>,
}

/// The paths inside a distribution's data directory, which the user may have put anywhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct DataDirectory {
    /// The folder whose `<release>/bin` containerd runs from.
    releases: &'static str,
    /// containerd's config.
    config: &'static str,
}

/// A kubelet's root that is inside a distribution's data directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct MovedKubeletRoot {
    /// The flag that names the data directory.
    pub(crate) flag: &'static str,
    /// The kubelet's folder in that directory.
    pub(crate) folder: &'static str,
}

/// The kubelet's own default for `--root-dir`.
pub const USUAL_KUBELET_ROOT: &str = "/var/lib/kubelet";

/// containerd as a package of its own.
pub const CONTAINERD: Distribution = Distribution {
    socket: "/run/containerd/containerd.sock",
    config: "/etc/containerd/config.toml",
    crio_drop_ins: None,
    binaries: &["/usr/local/bin/containerd", "/usr/bin/containerd"],
    units: &["containerd.service"],
    image_store: "/var/lib/containerd",
    log_file: None,
    settings: None,
    kubelet_flags: None,
    kubelet_drop_ins: None,
    credential_providers: None,
    kubelet_root: USUAL_KUBELET_ROOT,
    kubelet_unit: Some("kubelet.service"),
    kubelet_root_flag: None,
    kubelet_root_moves_with: None,
    kubelet_variables: &[],
    kubelet_flag_prefix: None,
    service_without_manager: None,
    supervisor: None,
    generator: None,
    told_by_folder: None,
    has_templates: false,
    watches_drop_ins: false,
    warning_on_containerd_1: None,
    multicall_binary: None,
    data_directory: None,
};

/// CRI-O as a package of its own.
pub const CRIO: Distribution = Distribution {
    socket: "/var/run/crio/crio.sock",
    config: "/etc/crio/crio.conf",
    crio_drop_ins: Some(CRIO_DROP_INS),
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
    log_file: Some("/var/lib/rancher/k3s/agent/containerd/containerd.log"),
    settings: Some("/etc/rancher/k3s/config.yaml"),
    kubelet_drop_ins: Some("/var/lib/rancher/k3s/agent/etc/kubelet.conf.d"),
    credential_providers: Some("/var/lib/rancher/credentialprovider"),
    kubelet_unit: None,
    // A `kubelet-arg` is one of the kubelet's flags without its dashes.
    kubelet_root_flag: Some("root-dir"),
    kubelet_flag_prefix: Some("--kubelet-arg="),
    service_without_manager: Some("k3s"),
    generator: Some(&Generator::K3s),
    has_templates: true,
    multicall_binary: Some("k3s"),
    data_directory: Some(DataDirectory {
        releases: "data",
        config: "agent/etc/containerd/config.toml",
    }),
    ..CONTAINERD
};

/// RKE2, which is built on k3s.
pub const RKE2: Distribution = Distribution {
    config: "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
    binaries: &["/var/lib/rancher/rke2/bin/containerd"],
    units: &["rke2-server.service", "rke2-agent.service"],
    image_store: "/var/lib/rancher/rke2/agent/containerd",
    log_file: Some("/var/lib/rancher/rke2/agent/containerd/containerd.log"),
    settings: Some("/etc/rancher/rke2/config.yaml"),
    kubelet_drop_ins: None,
    told_by_folder: Some("rke2"),
    multicall_binary: None,
    ..K3S
};

/// k0s, which runs containerd as a child of its own process.
const K0S: Distribution = Distribution {
    socket: "/run/k0s/containerd.sock",
    config: "/etc/k0s/containerd.toml",
    binaries: &["/var/lib/k0s/bin/containerd"],
    units: &["k0scontroller.service", "k0sworker.service"],
    image_store: "/var/lib/k0s/containerd",
    kubelet_root: "/var/lib/k0s/kubelet",
    kubelet_unit: None,
    kubelet_root_flag: Some("--kubelet-root-dir"),
    kubelet_root_moves_with: Some(MovedKubeletRoot { flag: "--data-dir", folder: "kubelet" }),
    supervisor: Some("k0s"),
    generator: Some(&Generator::K0s),
    watches_drop_ins: true,
    warning_on_containerd_1: Some(
        "k0s 1.36 refuses to start with a drop-in for containerd 1.x; take Shimwright's runtimes off this node before that upgrade",
    ),
    ..CONTAINERD
};

/// MicroK8s, which is a snap.
const MICROK8S: Distribution = Distribution {
    socket: "/var/snap/microk8s/common/run/containerd.sock",
    config: "/var/snap/microk8s/current/args/containerd.toml",
    binaries: &["/snap/microk8s/current/bin/containerd"],
    units: &["snap.microk8s.daemon-containerd.service"],
    image_store: "/var/snap/microk8s/common/var/lib/containerd",
    kubelet_flags: Some("/var/snap/microk8s/current/args/kubelet"),
    kubelet_root: "/var/snap/microk8s/common/var/lib/kubelet",
    kubelet_unit: None,
    // snapd sets these.
    kubelet_variables: &[
        "SNAP_COMMON=/var/snap/microk8s/common",
        "SNAP_DATA=/var/snap/microk8s/current",
    ],
    generator: Some(&Generator::MicroK8s),
    has_templates: true,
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
    let found = all().find(|row| is_meant(row.config) || row.crio_drop_ins.is_some_and(is_meant));
    found.unwrap_or(CONTAINERD)
}

/// The distribution that writes the config of `engine` anew at each start, if one does.
pub fn generating(engine: &Engine) -> Option<Distribution> {
    let Engine::Containerd { config, generator: Some(generator), .. } = engine else { return None };
    with_generator(generator, config)
}

/// The distribution whose `generator` writes containerd's `config`.
pub(crate) fn with_generator(generator: &Generator, config: &Utf8Path) -> Option<Distribution> {
    let mut rows = all().filter(|row| row.generator == Some(generator));
    let is_in_path = |folder: &str| config.iter().any(|part| part == folder);
    let told = rows.clone().find(|row| row.told_by_folder.is_some_and(is_in_path));
    told.or(rows.next())
}

/// What the owner of a node with this `engine` should know before upgrading the node.
pub fn warning_for(engine: &Engine) -> Option<&'static str> {
    match engine {
        Engine::Containerd { release, .. } if release.major < 2 => {
            generating(engine)?.warning_on_containerd_1
        }
        _ => None,
    }
}

/// A running containerd, as its binary shows it.
#[derive(Debug, PartialEq, Eq)]
pub struct RunningContainerd {
    /// The path by which the binary acts as containerd.
    pub binary: Utf8PathBuf,
    /// Its config, unless a flag or the user names another.
    pub config: Utf8PathBuf,
    /// Whether it is a package of its own, which reads that config whenever no flag names another.
    pub stands_alone: bool,
}

/// The containerd that a process with this `binary` is, if it is one. A distribution may blank its
/// containerd's command line, but runs it from its data directory.
pub fn containerd_behind(
    binary: &Utf8Path,
    exists: impl Fn(&Utf8Path) -> bool,
) -> Option<RunningContainerd> {
    let name = binary.file_name()?;
    let in_data_directory = all().find_map(|row| {
        let inside = row.data_directory?;
        let releases =
            binary.ancestors().nth(3).filter(|folder| folder.ends_with(inside.releases))?;
        let config = releases.parent()?.join(inside.config);
        exists(&config).then_some(config)
    });
    let stands_alone = name == "containerd" && in_data_directory.is_none();
    let (row, binary) = match all().find(|row| row.multicall_binary == Some(name)) {
        Some(row) => (row, binary.with_file_name("containerd")),
        None if name.starts_with("containerd") => (CONTAINERD, binary.to_owned()),
        None => return None,
    };
    let config = in_data_directory.unwrap_or(row.config.into());
    Some(RunningContainerd { binary, config, stands_alone })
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
