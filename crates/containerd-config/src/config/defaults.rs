//! What our handlers inherit from the node's default handler.

use toml::{Table, Value};

use super::cri_settings::BASE_SPEC;
use super::model::Config;

/// The keys of a handler that mean the same under any shim.
const KEYS_FOR_ANY_SHIM: [&str; 3] =
    ["cni_conf_dir", "cni_max_conf_num", "privileged_without_host_devices"];
/// The keys that give a container more of the node's kernel. Other shims do not inherit them, since
/// their purpose may be to shield that kernel.
const KEYS_FOR_RUNC_SHIM: [&str; 2] =
    ["cgroup_writable", "privileged_without_host_devices_all_devices_allowed"];
/// The keys that only a handler which replaces the default one inherits, so that pods of no class
/// do not lose them. Any other class sets these keys for itself.
const KEYS_FOR_STAND_IN: [&str; 3] = ["container_annotations", "pod_annotations", "snapshotter"];
/// The runc shim's options, without the cgroup driver and those that belong to one binary.
const RUNC_OPTIONS: [&str; 7] = [
    "NoPivotRoot",
    "NoNewKeyring",
    "ShimCgroup",
    "IoUid",
    "IoGid",
    "CriuImagePath",
    "CriuWorkPath",
];

/// The settings that our handlers inherit.
#[derive(Debug, Default)]
pub(crate) struct Defaults {
    pub(crate) systemd_cgroup: bool,
    /// The keys for a handler that the runc shim runs.
    pub(crate) runc_keys: Table,
    /// The `options` for a handler that the runc shim runs.
    pub(crate) runc_options: Table,
    /// The keys for any other handler.
    pub(crate) shim_keys: Table,
    /// More keys for a handler that takes the default one's place.
    pub(crate) stand_in_keys: Table,
}

/// Whether an entry has a key that only inheritance puts there.
pub(crate) fn shows_inheritance(entry: &Table) -> bool {
    let keys = KEYS_FOR_ANY_SHIM.into_iter().chain(KEYS_FOR_RUNC_SHIM).chain([BASE_SPEC]);
    keys.filter(|key| *key != "privileged_without_host_devices").any(|key| entry.contains_key(key))
}

impl Config {
    pub(crate) fn defaults(&self) -> Defaults {
        let settings = self.cri_settings();
        let inherited = settings.handler_to_inherit_from();
        let spec = settings.pick(inherited, &[BASE_SPEC]);
        let mut shim_keys = settings.pick(inherited, &KEYS_FOR_ANY_SHIM);
        let mut runc_keys = spec.clone();
        runc_keys.extend(shim_keys.clone());
        runc_keys.extend(settings.pick(inherited, &KEYS_FOR_RUNC_SHIM));
        // Other shims get the base spec only if it has no hooks. A hook works on a container's
        // namespaces and files on the node, and a sandboxed container has none there.
        let path = spec.get(BASE_SPEC).and_then(Value::as_str);
        if path.is_some_and(|path| self.node.hookless_specs.contains(path)) {
            shim_keys.extend(spec);
        }
        Defaults {
            systemd_cgroup: settings.systemd_cgroup(self.node.runs_systemd),
            runc_keys,
            runc_options: settings
                .pick(inherited.and_then(|entry| settings.options(entry)), &RUNC_OPTIONS),
            shim_keys,
            stand_in_keys: settings.pick(inherited, &KEYS_FOR_STAND_IN),
        }
    }
}
