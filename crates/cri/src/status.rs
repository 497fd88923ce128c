//! What a running containerd says that it has loaded.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::CgroupDriver;

/// What the running daemon has loaded.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// Its handlers. Being listed means configured, not working.
    pub handlers: BTreeMap<String, LoadedHandler>,
    /// The CRI plugin's directory in the daemon's state directory.
    pub state_directory: String,
    /// The cgroup driver of its default handler or, if that has no say in it, of runc.
    pub cgroup_driver: CgroupDriver,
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
    /// Whether it is configured to run the shim or OCI runtime at `path`.
    pub fn runs(&self, path: &str) -> bool {
        self.runtime_type == path || self.runtime_path == path || self.options["BinaryName"] == path
    }
}

impl Status {
    /// Reads the verbose status, because the plain one lists handlers only from containerd 2.0.
    pub(crate) fn from_config(json: &str) -> serde_json::Result<Self> {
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
        Ok(Self { handlers, state_directory: config.state_dir, cgroup_driver })
    }
}
