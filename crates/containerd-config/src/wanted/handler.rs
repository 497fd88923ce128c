//! A runtime handler, and its entry in the config.

use toml::{Table, Value};

use crate::config::cri_settings::{SYSTEMD_CGROUP, field};
use crate::config::defaults::{Defaults, shows_inheritance};
use crate::error::Error;
use crate::plugin::RUNC_SHIM;
use crate::release::Release;
use crate::tables;

/// A runtime handler.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Handler {
    /// The name that RuntimeClasses give.
    pub name: String,
    /// Keeps the node's devices out of privileged containers.
    pub privileged_without_host_devices: bool,
    /// Patterns of the pod annotations that reach the runtime.
    pub pod_annotations: Vec<String>,
    /// Patterns of the container annotations that reach the runtime.
    pub container_annotations: Vec<String>,
    /// The snapshotter of the handler's pods.
    pub snapshotter: Option<String>,
    /// The `options` table. A handler of the runc shim's type inherits the options that are not set
    /// here.
    pub options: Table,
    /// Copies the settings that the node's default handler gives every container, such as its
    /// `base_runtime_spec`. Turn this off to keep an entry that Shimwright 0.1 wrote as it is.
    pub inherits: bool,
    /// Replaces someone else's handler of this name. In a generated config, only
    /// [some handlers](crate::Config::edit_generated) can be replaced.
    pub adopt: bool,
    /// Also copies the annotations and the snapshotter of the node's default handler, for a handler
    /// that takes over its pods.
    pub stands_in_for_default: bool,
    path: String,
    kind: Kind,
}

#[derive(Debug, Clone, PartialEq)]
enum Kind {
    OciRuntime,
    Shim { runtime_type: Option<String> },
}

impl Handler {
    /// A handler for an OCI runtime: a binary with runc's command line, at an absolute path.
    /// containerd's runc shim runs it.
    pub fn oci_runtime(name: &str, path: &str) -> Self {
        Self::new(name, path, Kind::OciRuntime)
    }

    /// A handler for a shim at an absolute path. `runtime_type` decides in which form containerd
    /// passes the options to the shim.
    pub fn shim(name: &str, path: &str, runtime_type: Option<&str>) -> Self {
        Self::new(name, path, Kind::Shim { runtime_type: runtime_type.map(str::to_owned) })
    }

    fn new(name: &str, path: &str, kind: Kind) -> Self {
        Self {
            name: name.to_owned(),
            privileged_without_host_devices: false,
            pod_annotations: Vec::new(),
            container_annotations: Vec::new(),
            snapshotter: None,
            options: Table::new(),
            inherits: true,
            adopt: false,
            stands_in_for_default: false,
            path: path.to_owned(),
            kind,
        }
    }

    /// The path of the handler's binary.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Whether the handler's binary is a shim, and not an OCI runtime.
    pub fn is_shim(&self) -> bool {
        self.kind != Kind::OciRuntime
    }

    /// The `runtime_type` of a shim that has one.
    pub fn shim_type(&self) -> Option<&str> {
        match &self.kind {
            Kind::Shim { runtime_type } => runtime_type.as_deref(),
            Kind::OciRuntime => None,
        }
    }

    /// The reverse of [`Self::entry`]. `None` if the entry names no binary by its path.
    pub(crate) fn from_entry(name: &str, entry: &Table) -> Option<Self> {
        let text = |key: &str| entry.get(key).and_then(Value::as_str);
        let texts = |key: &str| -> Vec<String> {
            let items = entry.get(key).and_then(Value::as_array).into_iter().flatten();
            items.filter_map(Value::as_str).map(str::to_owned).collect()
        };
        let mut options = tables::get_table(entry, &["options"]).cloned().unwrap_or_default();
        let mut handler = match (text("runtime_type")?, text("runtime_path")) {
            (kind, Some(path)) if !path.is_empty() => Self::shim(name, path, Some(kind)),
            (RUNC_SHIM, _) => Self::oci_runtime(name, options.remove("BinaryName")?.as_str()?),
            (path, _) => Self::shim(name, path, None),
        };
        handler.privileged_without_host_devices =
            entry.get("privileged_without_host_devices") == Some(&Value::Boolean(true));
        handler.pod_annotations = texts("pod_annotations");
        handler.container_annotations = texts("container_annotations");
        handler.snapshotter =
            text("snapshotter").filter(|name| !name.is_empty()).map(str::to_owned);
        handler.options = options;
        handler.inherits = shows_inheritance(entry);
        handler.path.starts_with('/').then_some(handler)
    }

    /// The handler's table under `runtimes`, written so that `release` honours it.
    pub(crate) fn entry(&self, release: Release, defaults: &Defaults) -> Result<Table, Error> {
        let mut entry = Table::new();
        let mut options = self.options.clone();
        let mut set = |key: &str, value: Value| drop(entry.insert(key.to_owned(), value));
        let driver =
            Table::from_iter([(SYSTEMD_CGROUP.to_owned(), defaults.systemd_cgroup.into())]);
        let inherit = |options: &mut Table, inherited: &Table| {
            for (key, value) in inherited {
                let is_set = options.contains_key(key)
                    || (self.inherits && field(release, options, key).is_some());
                if !is_set {
                    options.insert(key.clone(), value.clone());
                }
            }
        };
        let runs_runc = !self.is_shim() || self.shim_type() == Some(RUNC_SHIM);
        match &self.kind {
            Kind::OciRuntime => {
                set("runtime_type", RUNC_SHIM.into());
                options.insert("BinaryName".to_owned(), self.path().into());
                inherit(&mut options, &driver);
                inherit(&mut options, &defaults.runc_options);
            }
            Kind::Shim { runtime_type: Some(kind) } if release.honours_runtime_path() => {
                set("runtime_type", kind.as_str().into());
                set("runtime_path", self.path().into());
                if runs_runc {
                    inherit(&mut options, &driver);
                    inherit(&mut options, &defaults.runc_options);
                }
            }
            // The shim's path goes in `runtime_type`. containerd then passes options in their
            // generic form, which the runc shim cannot read, so that shim can be given none.
            Kind::Shim { .. } => {
                if runs_runc {
                    inherit(&mut options, &driver);
                    options.retain(|_, value| *value != Value::Boolean(false));
                    if !options.is_empty() {
                        return Err(Error::RuncShimOptions(self.name.clone()));
                    }
                }
                set("runtime_type", self.path().into());
            }
        }
        for (key, value) in if runs_runc { &defaults.runc_keys } else { &defaults.shim_keys } {
            set(key, value.clone());
        }
        if self.stands_in_for_default {
            for (key, value) in &defaults.stand_in_keys {
                set(key, value.clone());
            }
        }
        if self.privileged_without_host_devices {
            set("privileged_without_host_devices", true.into());
        }
        match &self.snapshotter {
            Some(name) if release.has_handler_snapshotters() => {
                set("snapshotter", name.as_str().into())
            }
            Some(_) => return Err(Error::HandlerSnapshotter(self.name.clone())),
            None => {}
        }
        for (key, patterns) in [
            ("pod_annotations", &self.pod_annotations),
            ("container_annotations", &self.container_annotations),
        ] {
            if !patterns.is_empty() {
                set(key, patterns.clone().into());
            }
        }
        if !options.is_empty() {
            set("options", options.into());
        }
        Ok(entry)
    }
}
