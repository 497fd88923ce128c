//! runtime-class-manager's `Shim`, and kwasm's before it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shimwright_api::{Arch, Name, pointer};

use crate::error::Error;
use crate::source::{Source, literal};

const OPTIONS: &str = "/spec/containerdRuntimeOptions";
/// The option that tells a Wasm shim the node's cgroup driver.
const CGROUP_OPTION: &str = "SystemdCgroup";
const NODES_DRIVER: &str = "$(systemdCgroup)";

pub(crate) fn convert(source: &mut Source, name: &Name) -> Result<Value, Error> {
    let class = source.take("/spec/runtimeClass/name")?.unwrap_or(name.clone());
    let handler = source.take("/spec/runtimeClass/handler")?.unwrap_or(name.clone());
    // runtime-class-manager 0.1 named a handler for the program in the archive, whatever the Shim's
    // name. Later releases take only the program that is named for the Shim.
    let program = if is_named_as_a_shim(&handler) { &handler } else { name };
    if handler != *program {
        let message = format_args!(
            "is installed as {handler}, which pods ask for; the old installer named it {name}"
        );
        source.note("/spec/runtimeClass/handler", message);
    }
    Ok(json!({
        "nodeSelector": {"matchLabels": source.take::<BTreeMap<String, String>>("/spec/nodeSelector")?},
        "artifacts": artifacts(source)?,
        "classes": [{
            "name": class,
            "handler": handler,
            "adopt": true,
            "shim": {"path": format!("containerd-shim-{program}")},
            "containerd": {"options": options(source)?},
        }],
        "scheduling": {"nodeLabels": {name.as_str(): "provisioned"}},
        "rollout": {"maxUnavailable": budget(source)?},
    }))
}

/// Whether a name ends in a version such as `-v2`, as the name of a shim's program does.
fn is_named_as_a_shim(name: &Name) -> bool {
    name.as_str().rsplit_once("-v").is_some_and(|(_, version)| version.parse::<u8>().is_ok())
}

fn artifacts(source: &mut Source) -> Result<Vec<Value>, Error> {
    const FETCH: &str = "/spec/fetchStrategy";
    source.leave(FETCH, &["type"], "the old installer ignores it too");
    let platforms = source.items(&format!("{FETCH}/platforms"))?;
    if platforms.is_empty() {
        return Ok(vec![
            json!({"url": literal(&source.require::<String>(&format!("{FETCH}/anonHttp/location"))?)}),
        ]);
    }
    source.leave(FETCH, &["anonHttp"], "platforms overrides it");
    let mut artifacts = Vec::<Value>::new();
    for (index, path) in platforms.iter().enumerate() {
        let arch: Arch = source.require(&format!("{path}/arch"))?;
        let is_linux = source.text(&format!("{path}/os"))?.is_none_or(|os| os == "linux");
        if !is_linux || artifacts.iter().any(|artifact| artifact["arch"] == json!(arch)) {
            source.leave(
                FETCH,
                &[&format!("platforms/{index}")],
                "only the first for Linux on each architecture is used",
            );
            continue;
        }
        let digest = source.take::<String>(&format!("{path}/sha256"))?;
        artifacts.push(json!({
            "arch": arch,
            "url": literal(&source.require::<String>(&format!("{path}/location"))?),
            "digest": digest.map(|digest| format!("sha256:{}", digest.trim_start_matches("sha256:"))),
        }));
    }
    if artifacts.is_empty() {
        return Err(source.error(&format!("{FETCH}/platforms"), "none is for Linux"));
    }
    Ok(artifacts)
}

/// Takes the handler's options. A `Shim` gives each value as TOML text.
fn options(source: &mut Source) -> Result<BTreeMap<String, Value>, Error> {
    let mut options = BTreeMap::new();
    let mut fixed_driver = None;
    for field in ["/spec/runtimeOptions", OPTIONS] {
        for key in source.keys(field)? {
            let path = format!("{field}/{}", pointer::escape(&key));
            let text = source.text(&path)?.unwrap_or_default();
            let value = text.trim().parse::<toml::Value>().unwrap_or_else(|_| {
                source.note(&path, "is not TOML, and is taken as a string");
                text.into()
            });
            // runwasi also reads the option as `systemd_cgroup`, and refuses to get it twice.
            if key.replace('_', "").eq_ignore_ascii_case(CGROUP_OPTION) {
                fixed_driver = Some(path.clone());
            }
            if options.insert(key, from_toml(value)).is_some() {
                source.note(&path, "takes the place of the same option in runtimeOptions");
            }
        }
    }
    if let Some(path) = fixed_driver {
        source.note(&path, format_args!("is kept, and suits only nodes with that cgroup driver; write {NODES_DRIVER} to follow each node's"));
    } else {
        options.insert(CGROUP_OPTION.to_owned(), NODES_DRIVER.into());
        source.note(OPTIONS, format_args!("{CGROUP_OPTION}: {NODES_DRIVER} is added, or pods would escape their limits on nodes with the systemd cgroup driver"));
    }
    Ok(options)
}

fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => literal(&text).into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Table(table) => {
            table.into_iter().map(|(key, value)| (key, from_toml(value))).collect()
        }
        plain => json!(plain),
    }
}

fn budget(source: &mut Source) -> Result<Value, Error> {
    const STRATEGY: &str = "/spec/rolloutStrategy";
    match source.text(&format!("{STRATEGY}/type"))?.as_deref() {
        Some("recreate") => {
            source.leave(STRATEGY, &["rolling"], "the type is recreate");
            Ok(json!("100%"))
        }
        Some("rolling") | None => source
            .take::<shimwright_api::Budget>(&format!("{STRATEGY}/rolling/maxUpdate"))
            .map(|budget| json!(budget)),
        Some(other) => Err(source.error(
            &format!("{STRATEGY}/type"),
            format!("{other:?} is neither recreate nor rolling"),
        )),
    }
}
