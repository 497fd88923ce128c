//! What the node's default handler gives every container, read as containerd reads it.

use std::collections::{BTreeMap, BTreeSet};

use toml::{Table, Value};

use crate::handler::{RUNC_SHIM, built_in_runc};
use crate::{Config, Error, Files, Footprint, Release, tables};

pub(crate) const SYSTEMD_CGROUP: &str = "SystemdCgroup";
const BASE_SPEC: &str = "base_runtime_spec";
/// The first shim, which containerd 2 has dropped.
const LINUX_SHIM: &str = "io.containerd.runtime.v1.linux";
const RUNC_V1_SHIM: &str = "io.containerd.runc.v1";

/// The keys of a handler that mean the same under any shim.
const KEYS_FOR_ANY_SHIM: [&str; 3] =
    ["cni_conf_dir", "cni_max_conf_num", "privileged_without_host_devices"];
/// The keys that open up the node's own kernel, which another shim may be there to shield.
const KEYS_FOR_RUNC_SHIM: [&str; 2] =
    ["cgroup_writable", "privileged_without_host_devices_all_devices_allowed"];
/// The runc shim's options, but for the driver and those that belong to one binary.
const OPTIONS: [&str; 7] = [
    "NoPivotRoot",
    "NoNewKeyring",
    "ShimCgroup",
    "IoUid",
    "IoGid",
    "CriuImagePath",
    "CriuWorkPath",
];

/// What our handlers take from the node's.
#[derive(Debug, Default)]
pub(crate) struct Defaults {
    pub(crate) systemd_cgroup: bool,
    /// The keys of a handler that the runc shim runs, and its options.
    pub(crate) runc_keys: Table,
    pub(crate) runc_options: Table,
    /// The keys of any other handler.
    pub(crate) shim_keys: Table,
}

/// What a config's meaning rests on, outside its own files.
#[derive(Debug, Clone, Default)]
pub(crate) struct Surroundings {
    pub(crate) runs_systemd: bool,
    /// The paths of the base specs that have no hooks.
    hookless_specs: BTreeSet<String>,
}

impl Surroundings {
    pub(crate) fn of(config: &Config, source: &impl Files) -> Self {
        let settings = config.cri_settings();
        let specs = settings.handlers.values().filter_map(|entry| settings.text(entry, BASE_SPEC));
        let is_hookless = |path: &&str| {
            let text = source.read((*path).into()).ok().flatten().unwrap_or_default();
            serde_json::from_str(&text).is_ok_and(|spec: serde_json::Value| {
                let mut stages = spec["hooks"].as_object().into_iter().flatten();
                stages.all(|(_, hooks)| hooks.as_array().is_none_or(Vec::is_empty))
            })
        };
        let in_run = source.list("/run/systemd".into()).unwrap_or_default();
        Self {
            runs_systemd: in_run.iter().any(|name| name == "system"),
            hookless_specs: specs.filter(is_hookless).map(str::to_owned).collect(),
        }
    }
}

/// The CRI plugin's settings that concern handlers, with what containerd fills in.
pub(crate) struct CriSettings {
    release: Release,
    default_handler: String,
    handlers: BTreeMap<String, Table>,
    /// The plugin's own `systemd_cgroup`, from before handlers had options.
    has_plugin_wide_systemd: bool,
}

impl CriSettings {
    pub(crate) fn of(release: Release, plugin: &Table) -> Self {
        let nothing = Table::new();
        let table = |parent, name| field(release, parent, name).and_then(Value::as_table);
        let containerd = table(plugin, "containerd").unwrap_or(&nothing);
        let mut handlers: BTreeMap<_, _> = (table(containerd, "runtimes").into_iter().flatten())
            .filter_map(|(name, entry)| Some((name.clone(), entry.as_table()?.clone())))
            .collect();
        // What a config says of runc is laid over the built-in handler, which has options.
        if release.merges_imports() || handlers.contains_key("runc") {
            let runc = handlers.entry("runc".to_owned()).or_default();
            if field(release, runc, "runtime_type").is_none() {
                runc.extend(built_in_runc());
            }
            if field(release, runc, "options").is_none() {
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
        if let Some(entry) = table(containerd, "default_runtime")
            && !release.merges_imports()
            && settings.text(entry, "runtime_type").is_some()
        {
            "default".clone_into(&mut settings.default_handler);
            settings.handlers.insert("default".to_owned(), entry.clone());
        }
        settings
    }

    /// Whether the node's pods use the systemd cgroup driver.
    pub(crate) fn systemd_cgroup(&self, runs_systemd: bool) -> bool {
        let default = self.handlers.get(&self.default_handler);
        if self.release.tells_cgroup_driver() {
            // The answer that the kubelet gets: that of the first handler that has runc's options.
            let first = default.into_iter().chain(self.handlers.values()).find(|entry| {
                self.text(entry, "runtime_type") == Some(RUNC_SHIM) && self.options(entry).is_some()
            });
            return first.map_or(runs_systemd, |entry| self.stated_driver(entry) == Some(true));
        }
        match default {
            Some(entry) if self.runs_runc(entry) => {
                let has_options = self.options(entry).is_some_and(|options| !options.is_empty());
                self.stated_driver(entry).unwrap_or(self.has_plugin_wide_systemd && !has_options)
            }
            _ => {
                (default.into_iter().chain(self.handlers.get("runc")).chain(self.handlers.values()))
                    .find_map(|entry| self.stated_driver(entry))
                    .unwrap_or(self.has_plugin_wide_systemd)
            }
        }
    }

    /// The default handler, unless its settings are another shim's. Then it is runc.
    fn model(&self) -> Option<&Table> {
        let candidates = [self.default_handler.as_str(), "runc"].into_iter();
        candidates.filter_map(|name| self.handlers.get(name)).find(|entry| self.runs_runc(entry))
    }

    fn runs_runc(&self, entry: &Table) -> bool {
        matches!(self.text(entry, "runtime_type"), Some(RUNC_SHIM | RUNC_V1_SHIM | LINUX_SHIM))
    }

    fn stated_driver(&self, entry: &Table) -> Option<bool> {
        field(self.release, self.options(entry)?, SYSTEMD_CGROUP)?.as_bool()
    }

    fn options<'a>(&self, entry: &'a Table) -> Option<&'a Table> {
        field(self.release, entry, "options")?.as_table()
    }

    fn text<'a>(&self, entry: &'a Table, name: &str) -> Option<&'a str> {
        field(self.release, entry, name)?.as_str().filter(|text| !text.is_empty())
    }

    /// Those of `names` that `table` sets to something, each in its usual spelling.
    fn pick(&self, table: Option<&Table>, names: &[&str]) -> Table {
        let found =
            |name: &&str| Some(((*name).to_owned(), field(self.release, table?, name)?.clone()));
        names.iter().filter_map(found).filter(|(_, value)| !tables::is_zero(value)).collect()
    }
}

/// The value that containerd takes for one of its fields, whose key need not have the field's case.
pub(crate) fn field<'a>(release: Release, table: &'a Table, name: &str) -> Option<&'a Value> {
    if release.takes_keys_in_any_case() {
        // It sorts the keys, and a later one overwrites an earlier.
        let spellings = table.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name));
        return spellings.max_by_key(|(key, _)| *key).map(|(_, value)| value);
    }
    let (first, rest) = name.split_at_checked(1)?;
    [name.to_owned(), name.to_lowercase(), name.to_uppercase(), first.to_lowercase() + rest]
        .iter()
        .find_map(|key| table.get(key))
}

/// Whether an entry has a key that only inheritance puts there.
pub(crate) fn shows_inheritance(entry: &Table) -> bool {
    let keys = KEYS_FOR_ANY_SHIM.into_iter().chain(KEYS_FOR_RUNC_SHIM).chain([BASE_SPEC]);
    keys.filter(|key| *key != "privileged_without_host_devices").any(|key| entry.contains_key(key))
}

impl Config {
    fn cri_settings(&self) -> CriSettings {
        let mut merged = Table::new();
        self.layers().for_each(|(_, layer)| tables::fill_in(&mut merged, layer));
        CriSettings::of(self.release, &merged)
    }

    /// Whether the node's pods use the systemd cgroup driver.
    pub fn systemd_cgroup(&self) -> bool {
        self.cri_settings().systemd_cgroup(self.surroundings.runs_systemd)
    }

    /// Like [`Self::systemd_cgroup`], with no say for the handlers that are `ours`.
    pub fn systemd_cgroup_without(&self, ours: &Footprint) -> Result<bool, Error> {
        Ok(self.stripped(ours)?.systemd_cgroup())
    }

    /// The driver of a handler that does not [inherit](crate::Handler::inherits). Shimwright 0.1
    /// read it so, and such a handler must be written as it was, so this never changes.
    pub fn systemd_cgroup_by_exact_keys(&self) -> bool {
        let get = |path: &[&str]| self.layers().find_map(|(_, layer)| tables::get(layer, path));
        let of_handler =
            |name: &str, key: &[&str]| get(&[&["containerd", "runtimes", name], key].concat());
        let has_a_say = |name: &&str| {
            let kind = of_handler(name, &["runtime_type"]).and_then(Value::as_str);
            kind == Some(RUNC_SHIM) || of_handler(name, &["options", SYSTEMD_CGROUP]).is_some()
        };
        let handler = Some(self.default_handler()).filter(has_a_say).unwrap_or("runc");
        let plugin_wide = get(&["systemd_cgroup"]).filter(|_| !self.release.merges_imports());
        [of_handler(handler, &["options", SYSTEMD_CGROUP]), plugin_wide]
            .contains(&Some(&true.into()))
    }

    pub(crate) fn defaults(&self) -> Defaults {
        let settings = self.cri_settings();
        let model = settings.model();
        let spec = settings.pick(model, &[BASE_SPEC]);
        let mut shim_keys = settings.pick(model, &KEYS_FOR_ANY_SHIM);
        let mut runc_keys = spec.clone();
        runc_keys.extend(shim_keys.clone());
        runc_keys.extend(settings.pick(model, &KEYS_FOR_RUNC_SHIM));
        // A hook works on a container's namespaces and files on the node, and a sandbox has none there.
        let path = spec.get(BASE_SPEC).and_then(Value::as_str);
        if path.is_some_and(|path| self.surroundings.hookless_specs.contains(path)) {
            shim_keys.extend(spec);
        }
        Defaults {
            systemd_cgroup: settings.systemd_cgroup(self.surroundings.runs_systemd),
            runc_keys,
            runc_options: settings.pick(model.and_then(|entry| settings.options(entry)), &OPTIONS),
            shim_keys,
        }
    }
}
