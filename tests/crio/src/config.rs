//! How CRI-O loads and checks its config.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::error::Result;
use crate::release::is_1_37;

const KNOWN_ANNOTATIONS: [&str; 2] = ["io.kubernetes.cri-o.Devices", "io.kubernetes.cri-o.ShmSize"];

/// A handler that has been loaded.
pub(crate) struct Handler {
    pub(crate) path: PathBuf,
    /// The handler's conmon. A handler that uses a shim has none.
    pub(crate) conmon: Option<PathBuf>,
}

/// Merges the main config and its drop-ins. As in CRI-O, every file under `drop_ins` counts,
/// whatever its name.
pub(crate) fn load(main: &Path, drop_ins: &Path) -> Result<Table> {
    let mut config = Table::new();
    let mut pending = vec![drop_ins.to_owned(), main.to_owned()];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            let mut entries: Vec<_> =
                path.read_dir()?.flatten().map(|entry| entry.path()).collect();
            entries.sort();
            pending.extend(entries.into_iter().rev());
        } else if path.exists() {
            merge(&mut config, std::fs::read_to_string(path)?.parse()?, false);
        }
    }
    Ok(config)
}

fn merge(into: &mut Table, from: Table, replace_whole: bool) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Value::Table(old)), Value::Table(new)) if !replace_whole => {
                merge(old, new, key == "runtimes")
            }
            (_, value) => drop(into.insert(key, value)),
        }
    }
}

/// Fails if one of `additional_devices` is missing. CRI-O checks them even for `crio config`.
pub(crate) fn ensure_devices_exist(config: &Table) -> Result<()> {
    let listed = config.get("crio").and_then(|crio| crio.get("runtime")?.get("additional_devices"));
    for entry in listed.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str) {
        let path = entry.split(':').next().unwrap_or_default();
        let kind = Path::new(path).metadata().map(|found| found.file_type());
        if !kind.is_ok_and(|kind| kind.is_char_device() || kind.is_block_device()) {
            return Err(format!("{path} is not a valid device").into());
        }
    }
    Ok(())
}

/// Returns the valid handlers, and drops the invalid ones from `config`. A missing conmon is an
/// error, as it is fatal to CRI-O.
pub(crate) fn load_handlers(config: &mut Table) -> Result<BTreeMap<String, Handler>> {
    let runtime = config.get_mut("crio").and_then(|crio| crio.get_mut("runtime"));
    let runtime = runtime.ok_or("no [crio.runtime]")?;
    let shared_conmon = text(runtime, "conmon").map(str::to_owned);
    let tables = runtime.get_mut("runtimes").and_then(Value::as_table_mut).ok_or("no handlers")?;
    let mut loaded = BTreeMap::new();
    for (name, table) in &*tables {
        let text = |key| text(table, key);
        let path = text("runtime_path").map_or(Path::new("/usr/sbin").join(name), PathBuf::from);
        let is_vm = text("runtime_type") == Some("vm");
        let conmon = shared_conmon.as_deref().or(text("monitor_path")).unwrap_or("/usr/bin/conmon");
        if !is_vm && !Path::new(conmon).exists() {
            return Err(format!("no conmon for {name}").into());
        }
        let annotations = table.get("allowed_annotations").and_then(Value::as_array);
        let is_known =
            |name: &Value| KNOWN_ANNOTATIONS.contains(&name.as_str().unwrap_or_default());
        if path.exists()
            && (!is_vm || is_1_37() || path.to_string_lossy().ends_with("-v2"))
            && text("runtime_config_path").is_none_or(|file| is_vm && Path::new(file).exists())
            && annotations.into_iter().flatten().all(is_known)
        {
            loaded.insert(name.clone(), Handler { path, conmon: (!is_vm).then(|| conmon.into()) });
        }
    }
    tables.retain(|name, _| loaded.contains_key(name));
    Ok(loaded)
}

fn text<'a>(table: &'a Value, key: &str) -> Option<&'a str> {
    table.get(key)?.as_str().filter(|text| !text.is_empty())
}
