//! The CRI plugin's handlers and cgroup driver, read as containerd reads them.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::model::Config;
use crate::plugin::{RUNC_SHIM, built_in_runc};
use crate::release::Release;
use crate::tables;

pub(crate) const SYSTEMD_CGROUP: &str = "SystemdCgroup";
pub(super) const BASE_SPEC: &str = "base_runtime_spec";
/// containerd's first shim, which containerd 2 has dropped.
const LINUX_SHIM: &str = "io.containerd.runtime.v1.linux";
const RUNC_V1_SHIM: &str = "io.containerd.runc.v1";

/// The CRI plugin's settings that concern handlers, with containerd's defaults filled in.
pub(crate) struct CriSettings {
    release: Release,
    default_handler: String,
    handlers: BTreeMap<String, Table>,
    /// The plugin's own `systemd_cgroup`, a setting from before handlers had options.
    has_plugin_wide_systemd: bool,
}

impl CriSettings {
    pub(crate) fn of(release: Release, plugin: &Table) -> Self {
        let nothing = Table::new();
        let table = |parent, name| field(release, parent, name).and_then(Value::as_table);
        let containerd = table(plugin, "containerd").unwrap_or(&nothing);
        let runtimes = table(containerd, "runtimes").unwrap_or(&nothing);
        let mut handlers: BTreeMap<_, _> = runtimes
            .iter()
            .filter_map(|(name, entry)| Some((name.clone(), entry.as_table()?.clone())))
            .collect();
        // What a config says of runc is laid over the built-in handler. Only containerd 2 keeps
        // that handler's options.
        if release.merges_imports() || handlers.contains_key("runc") {
            let runc = handlers.entry("runc".to_owned()).or_default();
            if field(release, runc, "runtime_type").is_none() {
                runc.extend(built_in_runc());
            }
            if release.merges_imports() && field(release, runc, "options").is_none() {
                runc.insert("options".to_owned(), Table::new().into());
            }
        }
        let named = field(release, containerd, "default_runtime_name").and_then(Value::as_str);
        let mut settings = Self {
            release,
            default_handler: named.unwrap_or("runc").to_owned(),
            handlers,
            has_plugin_wide_systemd: field(release, plugin, "systemd_cgroup") == Some(&true.into()),
        };
        // containerd 1.x still reads the older `default_runtime` table, as a handler named
        // "default".
        if let Some(entry) = table(containerd, "default_runtime")
            && !release.merges_imports()
            && settings.text(entry, "runtime_type").is_some()
        {
            "default".clone_into(&mut settings.default_handler);
            settings.handlers.insert("default".to_owned(), entry.clone());
        }
        settings
    }

    pub(super) fn handlers(&self) -> impl Iterator<Item = &Table> {
        self.handlers.values()
    }

    /// Whether the node's pods use the systemd cgroup driver. `runs_systemd` says whether the node
    /// does, which containerd 2 goes by if no handler has runc's options.
    pub(crate) fn systemd_cgroup(&self, runs_systemd: bool) -> bool {
        let default = self.handlers.get(&self.default_handler);
        if self.release.tells_cgroup_driver() {
            // containerd tells the kubelet the driver of the first handler that has runc's options.
            let first = default.into_iter().chain(self.handlers.values()).find(|entry| {
                self.text(entry, "runtime_type") == Some(RUNC_SHIM) && self.options(entry).is_some()
            });
            return first.map_or(runs_systemd, |entry| self.stated_driver(entry) == Some(true));
        }
        match default {
            Some(entry) if self.runs_runc(entry) => {
                // Even an empty table of options takes the place of the plugin's own setting.
                let has_options = self.options(entry).is_some();
                self.stated_driver(entry).unwrap_or(self.has_plugin_wide_systemd && !has_options)
            }
            _ => {
                let preferred = [default, self.handlers.get("runc")].into_iter().flatten();
                preferred
                    .chain(self.handlers.values())
                    .find_map(|entry| self.stated_driver(entry))
                    .unwrap_or(self.has_plugin_wide_systemd)
            }
        }
    }

    /// Whether only an empty table of options overrides the plugin's own `systemd_cgroup`. A dump
    /// prints missing options as an empty table too, so it cannot show the driver then.
    pub(crate) fn has_driver_by_empty_options(&self) -> bool {
        let default = self.handlers.get(&self.default_handler);
        !self.release.tells_cgroup_driver()
            && self.has_plugin_wide_systemd
            && default.and_then(|entry| self.options(entry)).is_some_and(Table::is_empty)
    }

    /// The handler that ours inherit from: the default handler or, if that runs another shim, runc.
    pub(super) fn handler_to_inherit_from(&self) -> Option<&Table> {
        let candidates = [self.default_handler.as_str(), "runc"].into_iter();
        candidates.filter_map(|name| self.handlers.get(name)).find(|entry| self.runs_runc(entry))
    }

    fn runs_runc(&self, entry: &Table) -> bool {
        matches!(self.text(entry, "runtime_type"), Some(RUNC_SHIM | RUNC_V1_SHIM | LINUX_SHIM))
    }

    fn stated_driver(&self, entry: &Table) -> Option<bool> {
        field(self.release, self.options(entry)?, SYSTEMD_CGROUP)?.as_bool()
    }

    pub(super) fn options<'a>(&self, entry: &'a Table) -> Option<&'a Table> {
        field(self.release, entry, "options")?.as_table()
    }

    pub(super) fn text<'a>(&self, entry: &'a Table, name: &str) -> Option<&'a str> {
        field(self.release, entry, name)?.as_str().filter(|text| !text.is_empty())
    }

    /// The fields among `names` that `table` sets to a nonzero value, spelled as in `names`.
    pub(super) fn pick(&self, table: Option<&Table>, names: &[&str]) -> Table {
        let found =
            |name: &&str| Some(((*name).to_owned(), field(self.release, table?, name)?.clone()));
        names.iter().filter_map(found).filter(|(_, value)| !tables::is_zero(value)).collect()
    }
}

/// The value that containerd reads for its field `name`. The key in `table` may differ in case.
pub(crate) fn field<'a>(release: Release, table: &'a Table, name: &str) -> Option<&'a Value> {
    if release.takes_keys_in_any_case() {
        // containerd sorts the keys, and a later one overwrites an earlier.
        let spellings = table.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name));
        return spellings.max_by_key(|(key, _)| *key).map(|(_, value)| value);
    }
    let (first, rest) = name.split_at_checked(1)?;
    [name.to_owned(), name.to_lowercase(), name.to_uppercase(), first.to_lowercase() + rest]
        .iter()
        .find_map(|key| table.get(key))
}

impl Config {
    pub(super) fn cri_settings(&self) -> CriSettings {
        let mut merged = Table::new();
        for layer in self.layers() {
            tables::fill_in(&mut merged, layer.settings);
        }
        CriSettings::of(self.release, &merged)
    }

    /// What runs the pods that name no handler: the path or the name of an OCI runtime, or else the
    /// type of a shim other than runc's.
    pub fn default_runtime(&self) -> String {
        let settings = self.cri_settings();
        let named = settings.handlers.get(&settings.default_handler).and_then(|entry| {
            if settings.runs_runc(entry) {
                settings.text(settings.options(entry)?, "BinaryName")
            } else {
                settings.text(entry, "runtime_type")
            }
        });
        named.unwrap_or("runc").to_owned()
    }

    /// Whether the node's pods use the systemd cgroup driver.
    pub fn systemd_cgroup(&self) -> bool {
        self.cri_settings().systemd_cgroup(self.node.runs_systemd)
    }

    /// Whether a handler that does not [inherit](crate::Handler::inherits) gets the systemd cgroup
    /// driver. This is how Shimwright 0.1 read the driver. Such a handler's entry must stay as 0.1
    /// wrote it, so this rule must never change.
    pub fn systemd_cgroup_by_exact_keys(&self) -> bool {
        let get = |path: &[&str]| self.layers().find_map(|layer| tables::get(layer.settings, path));
        let of_handler =
            |name: &str, key: &[&str]| get(&[&["containerd", "runtimes", name], key].concat());
        let decides_driver = |name: &str| {
            let kind = of_handler(name, &["runtime_type"]).and_then(Value::as_str);
            kind == Some(RUNC_SHIM) || of_handler(name, &["options", SYSTEMD_CGROUP]).is_some()
        };
        let default = self.default_handler();
        let handler = if decides_driver(default) { default } else { "runc" };
        let plugin_wide =
            if self.release.merges_imports() { None } else { get(&["systemd_cgroup"]) };
        [of_handler(handler, &["options", SYSTEMD_CGROUP]), plugin_wide]
            .contains(&Some(&true.into()))
    }
}
