//! What a running daemon says that it has loaded.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

/// The cgroup driver, which decides how the cgroups of pods are named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CgroupDriver {
    /// Cgroups are named by their paths.
    Cgroupfs,
    /// Cgroups are named by their systemd slice and unit.
    Systemd,
}

/// What the running daemon has loaded.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// The daemon's handlers. A handler that is listed is configured, and may still not work.
    pub handlers: BTreeMap<String, LoadedHandler>,
    /// The cgroup driver that pods get.
    pub cgroup_driver: CgroupDriver,
    /// containerd's own settings. `None` on CRI-O.
    pub containerd: Option<ContainerdSettings>,
}

/// The settings of containerd that running pods depend on.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ContainerdSettings {
    /// The directory of data that outlasts a reboot.
    pub root: String,
    /// The directory of data that does not outlast a reboot, such as the tasks' bundles.
    pub state: String,
    /// The path of containerd's socket.
    pub address: String,
    /// The handler of pods that ask for none.
    pub default_handler: String,
    /// The default snapshotter. containerd 2 does not tell.
    pub snapshotter: Option<String>,
    /// The pause image. containerd 2 does not tell.
    pub sandbox_image: Option<String>,
    /// Where CNI's networks are defined.
    pub cni_config_folder: String,
    /// Where CNI's plugins are.
    pub cni_plugin_folders: Vec<String>,
    /// Whether containers get SELinux labels.
    pub enable_selinux: bool,
    /// Whether pods' network namespaces are mounted under `state`.
    pub netns_mounts_under_state_dir: bool,
}

/// A handler as the daemon has it. CRI-O gives only names, so there every field is empty.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoadedHandler {
    /// The name of the handler's shim or, on containerd 1.6, that shim's path.
    pub runtime_type: String,
    /// The path of the handler's shim, if the config gives one.
    pub runtime_path: String,
    /// The handler's own snapshotter. Empty if it has none.
    pub snapshotter: String,
    /// The options that are passed to the handler's shim.
    pub options: Value,
}

impl LoadedHandler {
    /// Whether containerd gives the handler's shim the options of the runc shim.
    pub fn has_runc_type(&self) -> bool {
        self.runtime_type.starts_with("io.containerd.runc.")
    }

    /// One of the handler's options. The case of its name is ignored, since containerd reads a name
    /// in more than one spelling.
    pub fn option(&self, name: &str) -> Option<&Value> {
        let options = self.options.as_object()?;
        let in_any_case = || options.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        options.get(name).or_else(|| in_any_case().map(|(_, value)| value))
    }

    /// Whether the handler runs the shim or OCI runtime at `path`. CRI-O does not tell, so there
    /// any path is accepted.
    fn runs(&self, path: &str) -> bool {
        *self == Self::default()
            || self.runtime_type == path
            || self.runtime_path == path
            || self.options["BinaryName"] == path
    }
}

/// The `config` of containerd's verbose status.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CriConfig {
    containerd: Runtimes,
    /// The CRI plugin's own directory, inside the daemon's.
    state_dir: String,
    #[serde(default)]
    containerd_root_dir: String,
    #[serde(default)]
    containerd_endpoint: String,
    sandbox_image: Option<String>,
    #[serde(default)]
    systemd_cgroup: bool,
    #[serde(default)]
    cni: Cni,
    #[serde(default)]
    enable_selinux: bool,
    #[serde(default)]
    netns_mounts_under_state_dir: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Runtimes {
    default_runtime_name: String,
    runtimes: BTreeMap<String, LoadedHandler>,
    snapshotter: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cni {
    conf_dir: String,
    bin_dir: String,
    /// containerd 2.1 and later have this in place of `bin_dir`.
    bin_dirs: Option<Vec<String>>,
}

impl Status {
    /// The status of a daemon that lists only the names of its handlers, as CRI-O does.
    pub(crate) fn of_names(
        names: impl Iterator<Item = String>,
        cgroup_driver: CgroupDriver,
    ) -> Self {
        // The default handler is listed once more, with no name.
        let named = names.filter(|name| !name.is_empty());
        let handlers = named.map(|name| (name, LoadedHandler::default())).collect();
        Self { handlers, cgroup_driver, containerd: None }
    }

    /// Whether the daemon has a handler of this name. If `binary` is given, the handler must also
    /// run that binary.
    pub fn lists(&self, name: &str, binary: Option<&str>) -> bool {
        let handler = self.handlers.get(name);
        handler.is_some_and(|handler| binary.is_none_or(|path| handler.runs(path)))
    }

    /// Reads the `config` of containerd's verbose status. The plain status lists handlers only from
    /// containerd 2.0.
    ///
    /// # Errors
    ///
    /// Fails if `json` is not such a config.
    pub fn of_containerd(json: &str) -> serde_json::Result<Self> {
        let config: CriConfig = serde_json::from_str(json)?;
        let Runtimes { default_runtime_name, runtimes: handlers, snapshotter } = config.containerd;
        let is_systemd = systemd_cgroup(&handlers, &default_runtime_name, config.systemd_cgroup);
        let cgroup_driver = if is_systemd { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs };
        let cni_plugin_folders = if config.cni.bin_dir.is_empty() {
            config.cni.bin_dirs.unwrap_or_default()
        } else {
            vec![config.cni.bin_dir]
        };
        let state = Path::new(&config.state_dir).parent().and_then(Path::to_str);
        let settings = ContainerdSettings {
            root: config.containerd_root_dir,
            state: state.unwrap_or_default().to_owned(),
            address: config.containerd_endpoint,
            default_handler: default_runtime_name,
            snapshotter: snapshotter.filter(|name| !name.is_empty()),
            sandbox_image: config.sandbox_image.filter(|image| !image.is_empty()),
            cni_config_folder: config.cni.conf_dir,
            cni_plugin_folders,
            enable_selinux: config.enable_selinux,
            netns_mounts_under_state_dir: config.netns_mounts_under_state_dir,
        };
        Ok(Self { handlers, cgroup_driver, containerd: Some(settings) })
    }
}

/// Whether containerd 1, which cannot be asked, uses the systemd driver. The default handler
/// decides. If it runs another shim than runc's and states no driver, then runc or any other
/// handler decides. `plugin_wide` is the CRI plugin's own `systemd_cgroup`, which counts last,
/// and not at all for a runc handler with a table of options, even an empty one.
fn systemd_cgroup(
    handlers: &BTreeMap<String, LoadedHandler>,
    default: &str,
    plugin_wide: bool,
) -> bool {
    let stated = |handler: &LoadedHandler| {
        let spellings = ["SystemdCgroup", "systemdcgroup", "SYSTEMDCGROUP", "systemdCgroup"];
        spellings.into_iter().find_map(|key| handler.options[key].as_bool())
    };
    let default = handlers.get(default);
    let runs_runc = |handler: &&LoadedHandler| {
        handler.has_runc_type() || handler.runtime_type == "io.containerd.runtime.v1.linux"
    };
    let found = match default.filter(runs_runc) {
        Some(handler) if handler.options.is_null() => None,
        Some(handler) => Some(stated(handler) == Some(true)),
        None => {
            let preferred = [default, handlers.get("runc")].into_iter().flatten();
            preferred.chain(handlers.values()).find_map(stated)
        }
    };
    found.unwrap_or(plugin_wide)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The status of a containerd whose config has `more` at its top level.
    fn status_with(more: Value) -> Status {
        let mut config = json!({"stateDir": "/run/containerd/io.containerd.grpc.v1.cri", "containerd": {"defaultRuntimeName": "runc", "runtimes": {}}});
        config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        Status::of_containerd(&config.to_string()).unwrap()
    }

    fn settings_with(more: Value) -> ContainerdSettings {
        status_with(more).containerd.unwrap()
    }

    #[test]
    fn the_settings_of_containerd_1_are_read() {
        let settings = settings_with(json!({
            "containerd": {"defaultRuntimeName": "crun", "runtimes": {}, "snapshotter": "zfs"},
            "containerdRootDir": "/var/lib/containerd",
            "containerdEndpoint": "/run/containerd/containerd.sock",
            "sandboxImage": "pause:3.9",
            "cni": {"confDir": "/etc/cni/net.d", "binDir": "/opt/cni/bin"},
            "enableSelinux": true,
            "netnsMountsUnderStateDir": true,
        }));
        let expected = ContainerdSettings {
            root: "/var/lib/containerd".to_owned(),
            state: "/run/containerd".to_owned(),
            address: "/run/containerd/containerd.sock".to_owned(),
            default_handler: "crun".to_owned(),
            snapshotter: Some("zfs".to_owned()),
            sandbox_image: Some("pause:3.9".to_owned()),
            cni_config_folder: "/etc/cni/net.d".to_owned(),
            cni_plugin_folders: vec!["/opt/cni/bin".to_owned()],
            enable_selinux: true,
            netns_mounts_under_state_dir: true,
        };
        assert_eq!(settings, expected);
    }

    #[test]
    fn an_empty_snapshotter_or_pause_image_is_unknown() {
        let containerd = json!({"defaultRuntimeName": "runc", "runtimes": {}, "snapshotter": ""});
        let settings = settings_with(json!({"containerd": containerd, "sandboxImage": ""}));
        assert_eq!(settings.snapshotter, None);
        assert_eq!(settings.sandbox_image, None);
    }

    #[test]
    fn the_list_of_cni_folders_counts_only_without_a_single_one() {
        let folders = |cni: Value| settings_with(json!({"cni": cni})).cni_plugin_folders;
        assert_eq!(folders(json!({"binDir": "", "binDirs": ["/a", "/b"]})), ["/a", "/b"]);
        assert_eq!(folders(json!({"binDir": "/old", "binDirs": ["/a"]})), ["/old"]);
        assert!(folders(json!({"binDirs": null})).is_empty());
    }

    #[test]
    fn what_is_not_containerds_config_is_refused() {
        for text in ["", "{}", r#"{"stateDir": "/run"}"#] {
            assert!(Status::of_containerd(text).is_err(), "{text}");
        }
    }

    #[test]
    fn containerd_lists_a_handler_only_with_the_binary_that_it_runs() {
        let runtimes = json!({
            "by-type": {"runtimeType": "/opt/new"},
            "by-path": {"runtimeType": "io.containerd.kata.v2", "runtimePath": "/opt/new"},
            "by-option": {"runtimeType": "io.containerd.runc.v2", "options": {"BinaryName": "/opt/new"}},
        });
        let status = status_with(
            json!({"containerd": {"defaultRuntimeName": "runc", "runtimes": runtimes}}),
        );
        for name in ["by-type", "by-path", "by-option"] {
            assert!(status.lists(name, None), "{name}");
            assert!(status.lists(name, Some("/opt/new")), "{name}");
            assert!(!status.lists(name, Some("/opt/old")), "{name}");
        }
        assert!(!status.lists("absent", None));
    }

    #[test]
    fn crio_lists_a_named_handler_with_any_binary() {
        let names = ["", "crun"].map(str::to_owned).into_iter();
        let status = Status::of_names(names, CgroupDriver::Systemd);
        assert_eq!(Vec::from_iter(status.handlers.keys()), ["crun"]);
        assert!(status.lists("crun", Some("/opt/any")));
    }

    #[test]
    fn the_driver_of_containerd_1_is_read_however_its_config_spelled_it() {
        let is_systemd = |runtimes: Value, plugin_wide: bool| {
            let containerd = json!({"defaultRuntimeName": "main", "runtimes": runtimes});
            let config =
                json!({"stateDir": "/a/b", "systemdCgroup": plugin_wide, "containerd": containerd});
            Status::of_containerd(&config.to_string()).unwrap().cgroup_driver
                == CgroupDriver::Systemd
        };
        let runc = |options| json!({"runtimeType": "io.containerd.runc.v2", "options": options});
        let systemd = runc(json!({"systemdCgroup": true}));
        assert!(is_systemd(json!({"main": systemd}), false));
        assert!(is_systemd(
            json!({"main": {"runtimeType": "io.containerd.kata.v2"}, "other": systemd}),
            false
        ));
        assert!(is_systemd(
            json!({"main": {"runtimeType": "io.containerd.runtime.v1.linux"}}),
            true
        ));
        assert!(!is_systemd(json!({"main": runc(Value::Null), "runc": systemd}), false));
        for options in [json!({}), json!({"Runtime": "runc"})] {
            let main = json!({"runtimeType": "io.containerd.runtime.v1.linux", "options": options});
            assert!(!is_systemd(json!({"main": main}), true), "{options}");
        }
    }
}
