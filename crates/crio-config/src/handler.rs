//! A runtime handler, and its table.

use toml::{Table, Value};

use crate::inheritance::Inheritance;

/// A runtime handler.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Handler {
    /// The name that RuntimeClasses give.
    pub name: String,
    /// The path of a shim's own config file.
    pub config_file: Option<String>,
    /// Keeps the node's devices out of privileged containers.
    pub privileged_without_host_devices: bool,
    /// The annotations, from CRI-O's fixed list, that the handler's pods may use.
    pub allowed_annotations: Vec<String>,
    /// More keys for the handler's table. They override every other key except `runtime_path`.
    pub options: Table,
    /// Overrides someone else's handler of this name, if that is in a file that CRI-O reads before
    /// ours.
    pub adopt: bool,
    pub(crate) path: String,
    is_shim: bool,
}

impl Handler {
    /// A handler for an OCI runtime: a binary with runc's command line, at an absolute path.
    pub fn oci_runtime(name: &str, path: &str) -> Self {
        Self {
            name: name.to_owned(),
            config_file: None,
            privileged_without_host_devices: false,
            allowed_annotations: Vec::new(),
            options: Table::new(),
            adopt: false,
            path: path.to_owned(),
            is_shim: false,
        }
    }

    /// A handler for a containerd shim at an absolute path.
    pub fn shim(name: &str, path: &str) -> Self {
        Self { is_shim: true, ..Self::oci_runtime(name, path) }
    }

    /// The handler's table in the drop-in.
    pub(crate) fn entry(&self, inheritance: &Inheritance) -> Table {
        let mut entry = Table::new();
        let mut set = |key: &str, value: Value| drop(entry.insert(key.to_owned(), value));
        set("runtime_type", if self.is_shim { "vm" } else { "oci" }.into());
        set("runtime_root", format!("/run/shimwright-{}", self.name).into());
        if let Some(file) = &self.config_file {
            set("runtime_config_path", file.as_str().into());
        }
        if self.privileged_without_host_devices {
            set("privileged_without_host_devices", true.into());
        }
        if !self.allowed_annotations.is_empty() {
            set("allowed_annotations", self.allowed_annotations.clone().into());
        }
        let inherited =
            if self.is_shim { &inheritance.for_shims } else { &inheritance.for_oci_runtimes };
        let is_set_by_class = |key: &str| {
            key == "privileged_without_host_devices" && self.privileged_without_host_devices
        };
        let inherited = inherited.iter().filter(|(key, _)| !is_set_by_class(key));
        for (key, value) in inherited.chain(&self.options) {
            set(key, value.clone());
        }
        set("runtime_path", self.path.as_str().into());
        entry
    }
}
