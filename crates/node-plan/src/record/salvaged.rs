//! The payload that stands for a runtime whose own payload is lost.
//!
//! Such a payload is called salvaged: it is made from what the node shows once the record is lost.
//! It keeps the runtime's handlers, snapshotters, services and links exactly as they are on the
//! node.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use serde_json::{Value, json};
use shimwright_api::{Name, Payload, Revision};
use shimwright_containerd_config as containerd;

use crate::paths::CURRENT;

/// The name of a salvaged payload's one file, which is never written. The payload cannot hash to
/// the revision that it stands for, so this file's content holds that revision, if there is one.
const REVISION_FILE: &str = ".shimwright-salvaged";

/// Whether a payload was made from what is on the node, and not from a manifest.
pub fn is_salvaged(payload: &Payload) -> bool {
    matches!(&payload.files[..], [file] if file.path.as_str() == REVISION_FILE)
}

/// The revision that a salvaged payload stands for, if it has files.
pub fn revision_of(salvaged: &Payload) -> Option<Revision> {
    salvaged.files.first()?.content.as_ref()?.as_str().parse().ok()
}

/// Gives the runtime `name` each salvaged handler of no known owner that its manifest's `payload`
/// has. A handler with no files does not show its owner, so until now it has stood as a runtime of
/// its own.
pub fn reunite(runtimes: &mut BTreeMap<Name, Payload>, name: &Name, payload: &Payload) {
    for handler in payload.handlers.iter().filter(|handler| handler.name != *name) {
        let is_ownerless = |found: &Payload| is_salvaged(found) && revision_of(found).is_none();
        if runtimes.get(&handler.name).is_some_and(is_ownerless)
            && runtimes.get(name).is_none_or(is_salvaged)
            && let Some(ownerless) = runtimes.remove(&handler.name)
        {
            (runtimes.entry(name.clone()))
                .and_modify(|owner| owner.handlers.extend(ownerless.handlers.clone()))
                .or_insert(ownerless);
        }
    }
}

/// The runtime in whose live revision `path` is. `top` is the install root.
pub fn runtime_at(top: &Utf8Path, path: &str) -> Option<Name> {
    let mut inside = Utf8Path::new(path).strip_prefix(top).ok()?.iter();
    let name = inside.next()?.parse().ok()?;
    (inside.next() == Some(CURRENT)).then_some(name)
}

/// What a node has of one runtime.
#[derive(Default)]
pub struct FoundRuntime {
    /// Its live revision, if it has files.
    pub revision: Option<Revision>,
    /// Its handlers in the daemon's config.
    pub handlers: Vec<FoundHandler>,
    /// Its snapshotters in the daemon's config.
    pub snapshotters: Vec<containerd::Snapshotter>,
    /// Its services that have a unit.
    pub services: Vec<Name>,
}

/// An entry of the config, as a payload's handler.
pub struct FoundHandler {
    name: String,
    /// The path of its binary, and then that of any config file.
    paths: Vec<String>,
    fields: Value,
}

impl FoundHandler {
    /// An entry of containerd's config.
    pub fn of_containerd(handler: &containerd::Handler) -> Self {
        let binary = if handler.is_shim() {
            json!({"shim": {"path": handler.path(), "type": handler.shim_type()}})
        } else {
            json!({"ociRuntime": {"path": handler.path()}})
        };
        let config_file = handler.options.get("ConfigPath").and_then(toml::Value::as_str);
        Self {
            name: handler.name.clone(),
            paths: [handler.path()].into_iter().chain(config_file).map(str::to_owned).collect(),
            fields: json!({
                "name": handler.name,
                "binary": binary,
                "privilegedWithoutHostDevices": handler.privileged_without_host_devices,
                "containerd": {
                    "options": handler.options,
                    "podAnnotations": handler.pod_annotations,
                    "containerAnnotations": handler.container_annotations,
                    "snapshotter": handler.snapshotter,
                },
                "verify": "Handler",
            }),
        }
    }

    /// An entry of our drop-in for CRI-O. `None` if it names no binary.
    pub fn of_crio(name: &str, entry: &toml::Table) -> Option<Self> {
        let text = |key: &str| entry.get(key).and_then(toml::Value::as_str);
        let path = text("runtime_path")?;
        let kind = if text("runtime_type") == Some("vm") { "shim" } else { "ociRuntime" };
        Some(Self {
            name: name.to_owned(),
            paths: [path]
                .into_iter()
                .chain(text("runtime_config_path"))
                .map(str::to_owned)
                .collect(),
            fields: json!({
                "name": name,
                "binary": {kind: {"path": path}},
                "crio": {"options": entry},
                "verify": "Handler",
                // If the entry hides a handler of the node's own, it has done so all along.
                "adopt": true,
            }),
        })
    }

    /// The runtime whose files it uses. One that uses none stands for a runtime of its own name.
    pub fn owner(&self, top: &Utf8Path) -> Option<Name> {
        self.paths.iter().find_map(|path| runtime_at(top, path)).or_else(|| self.name.parse().ok())
    }
}

impl FoundRuntime {
    /// Whether any of its handlers names this snapshotter.
    pub fn uses_snapshotter(&self, name: &str) -> bool {
        self.handlers.iter().any(|handler| handler.fields["containerd"]["snapshotter"] == name)
    }

    /// The payload that stands for the runtime. `links` lead into `live`, the runtime's `current`.
    ///
    /// # Errors
    ///
    /// If something that was found is not valid in a payload.
    pub fn payload(
        mut self,
        live: &Utf8Path,
        links: &BTreeMap<Utf8PathBuf, Utf8PathBuf>,
        log_level: Option<&str>,
    ) -> Result<Payload, serde_json::Error> {
        self.handlers.sort_by(|one, other| one.name.cmp(&other.name));
        let links = links.iter().filter_map(|(path, target)| {
            Some(json!({"path": path, "target": Utf8Path::new(".").join(target.strip_prefix(live).ok()?)}))
        });
        let snapshotters = self.snapshotters.iter().map(|snapshotter| {
            json!({
                "name": snapshotter.name,
                "command": [],
                "socket": snapshotter.address,
                "dataDirectory": snapshotter.root,
            })
        });
        let services = self.services.iter().map(|name| json!({"name": name, "command": []}));
        let payload = json!({
            "files": [{"path": REVISION_FILE, "content": self.revision}],
            "links": Vec::from_iter(links),
            "snapshotters": Vec::from_iter(snapshotters),
            "services": Vec::from_iter(services),
            "runtimeLogLevel": log_level,
            "handlers": Vec::from_iter(self.handlers.iter().map(|handler| &handler.fields)),
        });
        // Each `$` is escaped, since text on the node has had its variables expanded already.
        serde_json::from_str(&payload.to_string().replace('$', "$$"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn salvaged(handlers: &[&str]) -> Payload {
        let found = |name: &&str| {
            FoundHandler::of_containerd(&containerd::Handler::oci_runtime(name, "/usr/bin/crun"))
        };
        let found = FoundRuntime {
            handlers: handlers.iter().map(found).collect(),
            ..FoundRuntime::default()
        };
        found.payload("/live".into(), &BTreeMap::new(), None).unwrap()
    }

    #[test]
    fn handlers_with_no_files_go_to_the_runtime_whose_manifest_has_them() {
        let runtime = |name: &str, handlers: &[&str]| (name.parse().unwrap(), salvaged(handlers));
        let mut runtimes = BTreeMap::from(["a", "b", "c"].map(|name| runtime(name, &[name])));
        reunite(&mut runtimes, &"owner".parse().unwrap(), &salvaged(&["a", "b"]));
        assert_eq!(runtimes, BTreeMap::from([runtime("c", &["c"]), runtime("owner", &["a", "b"])]));
    }
}
