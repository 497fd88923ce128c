//! What a containerd runs with, as far as running pods depend on it.

use std::collections::BTreeMap;

use toml::Table;

/// What a containerd says over CRI that it has loaded.
#[derive(Debug, Clone, Default)]
pub struct LoadedContainerd {
    /// The directory of data that outlasts a reboot.
    pub root: String,
    /// The directory of the tasks' bundles.
    pub state: String,
    /// The path of its socket.
    pub address: String,
    /// The handler of pods that ask for none.
    pub default_handler: String,
    /// Every handler, by its name.
    pub handlers: BTreeMap<String, LoadedHandler>,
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

/// One of containerd's handlers. A text that its config does not set is empty.
#[derive(Debug, Clone, Default)]
pub struct LoadedHandler {
    /// The name of its shim or, on containerd 1.6, that shim's path.
    pub runtime_type: String,
    /// The path of its shim.
    pub runtime_path: String,
    /// Its own snapshotter.
    pub snapshotter: String,
    /// The options that are passed to its shim.
    pub options: serde_json::Value,
}

/// What a rehearsal has shown of the config that a restart would load.
#[derive(Debug, Clone)]
pub struct RehearsedContainerd<'a> {
    /// What `containerd config dump` prints.
    pub dump: &'a Table,
    /// The default snapshotter.
    pub snapshotter: Option<&'a str>,
    /// The pause image.
    pub sandbox_image: Option<&'a str>,
    /// What the rehearsed containerd has loaded. `None` if the config runs only on the real node,
    /// and not in a rehearsal.
    pub loaded: Option<LoadedContainerd>,
}
