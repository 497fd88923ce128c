//! Single values of containerd's own settings, and the keys that a user may not set.

use toml::{Table, Value};

use crate::error::{Error, without_input};
use crate::plugin::{IMAGES, RUNTIME};
use crate::{keys, tables};

const LOSES_PODS: &str = "the node would lose its running pods; set it in the node's image";
const HIDES_SETTINGS: &str = "it decides which other settings count; set it in the node's image";
const USE_CLASSES: &str = "handlers are set by `classes`";
const USE_REGISTRIES: &str = "mirrors are set by `containerd.registries`";

/// The keys, and whole tables, that are refused, each with the reason.
const REFUSED: &[(&[&str], &str)] = &[
    (&["root"], LOSES_PODS),
    (&["state"], LOSES_PODS),
    (&["grpc", "address"], LOSES_PODS),
    (&["ttrpc", "address"], LOSES_PODS),
    (&["disabled_plugins"], HIDES_SETTINGS),
    (&["imports"], HIDES_SETTINGS),
    (&["debug", "level"], "it is set by `runtimeLogLevel`"),
    (&["proxy_plugins"], "it is set by `snapshotters`"),
    (&["plugins", "io.containerd.internal.v1.opt", "path"], LOSES_PODS),
    (&["plugins", "io.containerd.snapshotter.v1.native", "root_path"], LOSES_PODS),
    (&["plugins", "io.containerd.snapshotter.v1.overlayfs", "root_path"], LOSES_PODS),
    (&["plugins", RUNTIME, "cni", "bin_dir"], LOSES_PODS),
    (&["plugins", RUNTIME, "cni", "bin_dirs"], LOSES_PODS),
    (&["plugins", RUNTIME, "cni", "conf_dir"], LOSES_PODS),
    (&["plugins", RUNTIME, "enable_selinux"], LOSES_PODS),
    (&["plugins", RUNTIME, "netns_mounts_under_state_dir"], LOSES_PODS),
    (&["plugins", RUNTIME, "systemd_cgroup"], LOSES_PODS),
    (&["plugins", RUNTIME, "containerd", "default_runtime"], USE_CLASSES),
    (&["plugins", RUNTIME, "containerd", "default_runtime_name"], USE_CLASSES),
    (&["plugins", RUNTIME, "containerd", "runtimes"], USE_CLASSES),
    (&["plugins", RUNTIME, "containerd", "untrusted_workload_runtime"], USE_CLASSES),
    (&["plugins", IMAGES, "runtime_platforms"], USE_CLASSES),
    (&["plugins", IMAGES, "snapshotter"], "it is set by `containerd.defaultSnapshotter`"),
    (&["plugins", IMAGES, "registry", "config_path"], USE_REGISTRIES),
    (&["plugins", IMAGES, "registry", "mirrors"], USE_REGISTRIES),
];

/// One value that containerd is to have, whichever config version the node is on.
#[derive(Debug, Clone, PartialEq)]
pub struct ConfigValue {
    /// The key's canonical path, which is its path in config version 3.
    path: Vec<String>,
    pub(crate) value: Value,
}

impl ConfigValue {
    /// Every value of a config of any version. Its `version` itself is left out.
    ///
    /// # Errors
    ///
    /// Fails if the text is not TOML, or has a key that is not safe to set under running pods.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, Error> {
        let table: Table = text.parse().map_err(|error| Error::Values(without_input(error)))?;
        let mut values = Vec::new();
        for (written, value) in tables::leaves(&table) {
            if written == ["version"] {
                continue;
            }
            let path = keys::canonical(&written);
            if let Some(why) = why_refused(&path, value) {
                return Err(Error::RefusedKey { key: tables::display(&written), why });
            }
            values.push(Self::new(&path, value.clone()));
        }
        Ok(values)
    }

    /// Makes `name` the handler of the pods that ask for none.
    pub fn default_handler(name: &str) -> Self {
        Self::new(&["plugins", RUNTIME, "containerd", "default_runtime_name"], name.into())
    }

    /// Makes `name` the snapshotter of the handlers that name none.
    pub fn default_snapshotter(name: &str) -> Self {
        Self::new(&["plugins", IMAGES, "snapshotter"], name.into())
    }

    /// Has containerd keep the layers of an image that it has unpacked.
    pub fn keeping_layers() -> Self {
        Self::new(&["plugins", IMAGES, "discard_unpacked_layers"], false.into())
    }

    /// Has containerd look for each registry's `hosts.toml` under `folder`.
    pub fn registry_folder(folder: &str) -> Self {
        Self::new(&["plugins", IMAGES, "registry", "config_path"], folder.into())
    }

    /// The value that a config has at the path `written`. `None` if no caller could have asked for
    /// it, because the key is refused and has no constructor here.
    pub(crate) fn found(written: &[&str], value: &Value) -> Option<Self> {
        let found = Self::new(&keys::canonical(written), value.clone());
        let has_constructor = value.as_str().is_some_and(|text| {
            [
                Self::default_handler(text),
                Self::default_snapshotter(text),
                Self::registry_folder(text),
            ]
            .contains(&found)
        });
        (has_constructor || why_refused(&found.path(), value).is_none()).then_some(found)
    }

    fn new(path: &[&str], value: Value) -> Self {
        Self { path: path.iter().map(|key| (*key).to_owned()).collect(), value }
    }

    /// The key, as config version 3 spells it.
    pub fn key(&self) -> String {
        tables::display(&self.path)
    }

    /// The value.
    pub fn value(&self) -> &Value {
        &self.value
    }

    pub(crate) fn path(&self) -> Vec<&str> {
        self.path.iter().map(String::as_str).collect()
    }
}

fn why_refused(path: &[&str], value: &Value) -> Option<&'static str> {
    // Case is ignored, because containerd reads a key in more than one spelling.
    let overlaps = |refused: &[&str]| {
        refused.iter().zip(path).all(|(one, other)| one.eq_ignore_ascii_case(other))
    };
    if let Some((_, why)) = REFUSED.iter().find(|(refused, _)| overlaps(refused)) {
        return Some(*why);
    }
    if matches!(path, ["plugins", id, ..] if !id.contains('.')) {
        return Some("its plugin needs the full id, such as io.containerd.gc.v1.scheduler");
    }
    (!fits_json(value)).then_some("containerd has no setting that takes a date, inf or nan")
}

/// Whether JSON can hold the value. The value goes in a footprint, which is stored and read again.
fn fits_json(value: &Value) -> bool {
    match value {
        Value::Datetime(_) => false,
        Value::Float(number) => number.is_finite(),
        Value::Array(items) => items.iter().all(fits_json),
        Value::Table(table) => table.values().all(fits_json),
        Value::String(_) | Value::Integer(_) | Value::Boolean(_) => true,
    }
}
