//! What a running daemon says that it has loaded.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::CgroupDriver;

const SNAPSHOTTER: &str = "the snapshotter";

/// What the running daemon has loaded.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// Its handlers. Being listed means configured, not working.
    pub handlers: BTreeMap<String, LoadedHandler>,
    /// On containerd, the CRI plugin's directory in the daemon's state directory.
    pub state_directory: Option<String>,
    /// The cgroup driver of its default handler or, if that has no say in it, of runc.
    pub cgroup_driver: CgroupDriver,
    /// The settings that every ordinary pod depends on, unless they are at Go's zero value.
    vitals: BTreeMap<&'static str, serde_json::Value>,
}

/// A handler as the daemon has it.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoadedHandler {
    runtime_type: String,
    runtime_path: String,
    options: serde_json::Value,
}

impl LoadedHandler {
    /// Whether it is configured to run the shim or OCI runtime at `path`, as far as the daemon
    /// tells: CRI-O gives only names.
    fn runs(&self, path: &str) -> bool {
        *self == Self::default()
            || self.runtime_type == path
            || self.runtime_path == path
            || self.options["BinaryName"] == path
    }
}

impl Status {
    pub(crate) fn of_names(
        names: impl Iterator<Item = String>,
        cgroup_driver: CgroupDriver,
    ) -> Self {
        // The default handler is listed once more, with no name.
        let handlers = names.filter(|it| !it.is_empty()).map(|it| (it, LoadedHandler::default()));
        Self {
            handlers: handlers.collect(),
            state_directory: None,
            cgroup_driver,
            vitals: BTreeMap::new(),
        }
    }

    /// Whether it has a handler of this name that runs `binary`, or any if that is `None`.
    pub fn lists(&self, name: &str, binary: Option<&str>) -> bool {
        self.handlers.get(name).is_some_and(|it| binary.is_none_or(|path| it.runs(path)))
    }

    /// A setting that every ordinary pod depends on, and in which `other` differs.
    pub fn vital_difference(&self, other: &Self) -> Option<&'static str> {
        let mut names = self.vitals.keys().chain(other.vitals.keys()).copied();
        // containerd 2 does not tell its snapshotter.
        names.find(|name| match (self.vitals.get(name), other.vitals.get(name)) {
            (None, _) | (_, None) if *name == SNAPSHOTTER => false,
            (one, other) => one != other,
        })
    }

    /// Reads the verbose status, because the plain one lists handlers only from containerd 2.0.
    pub(crate) fn of_containerd(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Config {
            containerd: Containerd,
            state_dir: String,
        }

        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Containerd {
            default_runtime_name: String,
            runtimes: BTreeMap<String, LoadedHandler>,
        }

        let config: Config = serde_json::from_str(json)?;
        let Containerd { default_runtime_name, runtimes: handlers } = config.containerd;
        let systemd = |name: &str| handlers.get(name)?.options["SystemdCgroup"].as_bool();
        let cgroup_driver = match systemd(&default_runtime_name).or_else(|| systemd("runc")) {
            Some(true) => CgroupDriver::Systemd,
            _ => CgroupDriver::Cgroupfs,
        };
        let all: serde_json::Value = serde_json::from_str(json)?;
        let default = &all["containerd"]["runtimes"][&default_runtime_name];
        // 2.1 turns the one folder into a list.
        let plugins = match &all["cni"]["binDir"] {
            serde_json::Value::String(one) if !one.is_empty() => serde_json::json!([one]),
            _ => all["cni"]["binDirs"].clone(),
        };
        let vitals = [
            ("the default handler", &all["containerd"]["defaultRuntimeName"]),
            ("the default handler's type", &default["runtimeType"]),
            ("the default handler's binary", &default["options"]["BinaryName"]),
            ("the cgroup driver", &default["options"]["SystemdCgroup"]),
            (SNAPSHOTTER, &all["containerd"]["snapshotter"]),
            ("the CNI config folder", &all["cni"]["confDir"]),
            ("the CNI plugin folders", &plugins),
        ];
        let vitals =
            vitals.into_iter().filter(|(_, it)| !(it.is_null() || **it == "" || **it == false));
        let vitals = vitals.map(|(name, value)| (name, value.clone())).collect();
        Ok(Self { vitals, handlers, state_directory: Some(config.state_dir), cgroup_driver })
    }
}
