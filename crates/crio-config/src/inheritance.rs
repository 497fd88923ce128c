//! The settings that our handlers copy from the node's default handler.
//!
//! A key is copied only if the node's table has it, and a release of CRI-O ignores keys that are
//! newer than it is. Keys that pick a binary or its state directory are never copied. Neither is
//! `allowed_annotations`: it lets pods ask for more, which is for each class to grant.

use toml::{Table, Value};

/// The keys that apply to a container under any handler. CRI-O has `default_annotations` from 1.32,
/// and `seccomp_profile` from 1.34.
const FOR_EVERY_HANDLER: [&str; 3] =
    ["default_annotations", "privileged_without_host_devices", "seccomp_profile"];
/// The keys that only the handler of an OCI runtime inherits. They would not suit a virtual
/// machine, or would make CRI-O drop a shim's handler.
const FOR_OCI_RUNTIMES: [&str; 8] = [
    "monitor_path",
    "monitor_cgroup",
    "monitor_env",
    "monitor_exec_cgroup",
    "container_min_memory",
    "no_sync_log",              // from 1.31
    "exec_cpu_affinity",        // from 1.34
    "container_create_timeout", // from 1.35
];
/// The keys that go with a `monitor_path` of conmon-rs, which takes other arguments than conmon.
const FOR_CONMON_RS: [&str; 2] = ["runtime_type", "stream_websockets"];
const BUILT_IN_PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The handler that CRI-O has, and makes the default, with no config.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum BuiltIn {
    /// Built in up to CRI-O 1.30.
    Runc,
    #[default]
    Crun,
}

impl BuiltIn {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Runc => "runc",
            Self::Crun => "crun",
        }
    }

    /// The settings that the built-in handler has, and that a handler in a file does not get by
    /// default.
    pub(crate) fn table(self) -> Table {
        let mut table = Table::from_iter([("monitor_env".to_owned(), vec![BUILT_IN_PATH].into())]);
        if self == Self::Crun {
            table.insert("container_min_memory".to_owned(), "500KiB".into());
        }
        table
    }
}

/// The keys that each kind of handler takes.
pub(crate) struct Inheritance {
    pub(crate) for_shims: Table,
    pub(crate) for_oci_runtimes: Table,
}

impl Inheritance {
    /// Picks the keys to inherit from the table of the `default` handler. `with_conmon` is the
    /// handler whose conmon settings are copied. That is `default` too, unless the default handler
    /// is a shim and so has none.
    pub(crate) fn new(default: &Table, with_conmon: &Table) -> Self {
        let for_shims = Table::from_iter(pick(default, &FOR_EVERY_HANDLER));
        let mut for_oci_runtimes = Table::from_iter(pick(with_conmon, &FOR_OCI_RUNTIMES));
        if text(with_conmon, "runtime_type") == Some("pod")
            && text(with_conmon, "monitor_path").is_some()
        {
            for_oci_runtimes.extend(pick(with_conmon, &FOR_CONMON_RS));
        }
        for_oci_runtimes.extend(for_shims.clone());
        Self { for_shims, for_oci_runtimes }
    }

    /// What Shimwright 0.1 copied: only the `monitor_` keys, and only for OCI runtimes.
    pub(crate) fn of_first_release(with_conmon: Option<&Table>) -> Self {
        let mut for_oci_runtimes = with_conmon.cloned().unwrap_or_default();
        for_oci_runtimes.retain(|key, _| key.starts_with("monitor_"));
        Self { for_shims: Table::new(), for_oci_runtimes }
    }
}

pub(crate) fn is_shim(table: &Table) -> bool {
    text(table, "runtime_type") == Some("vm")
}

fn pick<'a>(table: &'a Table, keys: &'a [&str]) -> impl Iterator<Item = (String, Value)> + 'a {
    keys.iter().filter_map(|key| Some(((*key).to_owned(), get(table, key)?.clone())))
}

/// The value of the key `wanted`. Case is ignored, as CRI-O ignores it.
fn get<'a>(table: &'a Table, wanted: &str) -> Option<&'a Value> {
    table.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
}

fn text<'a>(table: &'a Table, key: &str) -> Option<&'a str> {
    get(table, key)?.as_str().filter(|text| !text.is_empty())
}
