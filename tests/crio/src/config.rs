//! How CRI-O loads and checks its config.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::Result;

const KNOWN_ANNOTATIONS: [&str; 2] = ["io.kubernetes.cri-o.Devices", "io.kubernetes.cri-o.ShmSize"];

/// Every file of the drop-in tree counts, whatever its name.
pub(crate) fn load(main: &Path, drop_ins: &Path) -> Result<Table> {
    let mut config = Table::new();
    let mut pending = vec![drop_ins.to_owned(), main.to_owned()];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            let mut entries: Vec<_> = path.read_dir()?.flatten().map(|it| it.path()).collect();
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

/// Even `crio config` looks for each of `additional_devices`.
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

/// Each handler's binary. An invalid one is dropped, but a missing conmon is fatal.
pub(crate) fn usable_handlers(config: &Table) -> Result<BTreeMap<String, PathBuf>> {
    let runtime = config.get("crio").and_then(|it| it.get("runtime")).ok_or("no [crio.runtime]")?;
    let mut usable = BTreeMap::new();
    for (name, handler) in runtime.get("runtimes").and_then(Value::as_table).into_iter().flatten() {
        let text = |key| handler.get(key).and_then(Value::as_str).filter(|it| !it.is_empty());
        let path = text("runtime_path").map_or(Path::new("/usr/sbin").join(name), PathBuf::from);
        let is_vm = text("runtime_type") == Some("vm");
        let conmon = text("monitor_path").or(runtime.get("conmon").and_then(Value::as_str));
        if !is_vm
            && !Path::new(conmon.filter(|it| !it.is_empty()).unwrap_or("/usr/bin/conmon")).exists()
        {
            return Err(format!("no conmon for {name}").into());
        }
        let annotations = handler.get("allowed_annotations").and_then(Value::as_array);
        let is_known = |it: &Value| KNOWN_ANNOTATIONS.contains(&it.as_str().unwrap_or_default());
        if path.exists()
            && (!is_vm || crate::is_new() || path.to_string_lossy().ends_with("-v2"))
            && text("runtime_config_path").is_none_or(|it| is_vm && Path::new(it).exists())
            && annotations.into_iter().flatten().all(is_known)
        {
            usable.insert(name.clone(), path);
        }
    }
    Ok(usable)
}
