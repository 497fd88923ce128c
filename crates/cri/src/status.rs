//! What a running daemon says that it has loaded.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::CgroupDriver;

/// What the running daemon has loaded.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// Its handlers. Being listed means configured, not working.
    pub handlers: BTreeMap<String, LoadedHandler>,
    /// The cgroup driver of its pods.
    pub cgroup_driver: CgroupDriver,
    /// `None` on CRI-O.
    pub containerd: Option<ContainerdSettings>,
}

/// The settings of containerd that running pods depend on.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ContainerdSettings {
    /// The directory of what outlasts a boot.
    pub root: String,
    /// The directory of what does not, such as the tasks' bundles.
    pub state: String,
    /// Its socket.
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

/// A handler as the daemon has it. CRI-O gives only names, so there all of this is empty.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoadedHandler {
    /// The name of its shim or, on containerd 1.6, that shim's path.
    pub runtime_type: String,
    /// The path of its shim, if the config gives one.
    pub runtime_path: String,
    /// Its own snapshotter, if it has one.
    pub snapshotter: String,
    /// What its shim is told.
    pub options: serde_json::Value,
}

impl LoadedHandler {
    /// Whether it is configured to run the shim or OCI runtime at `path`, as far as the daemon tells.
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
    /// From 2.1, in place of `bin_dir`.
    bin_dirs: Option<Vec<String>>,
}

impl Status {
    pub(crate) fn of_names(
        names: impl Iterator<Item = String>,
        cgroup_driver: CgroupDriver,
    ) -> Self {
        // The default handler is listed once more, with no name.
        let named = names.filter(|name| !name.is_empty());
        let handlers = named.map(|name| (name, LoadedHandler::default())).collect();
        Self { handlers, cgroup_driver, containerd: None }
    }

    /// Whether it has a handler of this name that runs `binary`, or any if that is `None`.
    pub fn lists(&self, name: &str, binary: Option<&str>) -> bool {
        let handler = self.handlers.get(name);
        handler.is_some_and(|handler| binary.is_none_or(|path| handler.runs(path)))
    }

    /// Reads the `config` of containerd's verbose status. The plain one lists handlers only from 2.0.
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

/// The driver of containerd 1, which cannot be asked for it: that of its default handler or, if that
/// is another shim's and states none, of runc or any other. `plugin_wide` is its `systemd_cgroup`.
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
        let kind = handler.runtime_type.as_str();
        kind.starts_with("io.containerd.runc.") || kind == "io.containerd.runtime.v1.linux"
    };
    let found = match default.filter(runs_runc) {
        Some(handler) => stated(handler),
        None => default
            .into_iter()
            .chain(handlers.get("runc"))
            .chain(handlers.values())
            .find_map(stated),
    };
    found.unwrap_or(plugin_wide)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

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
    }
}
