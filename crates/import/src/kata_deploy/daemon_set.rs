//! kata-deploy's DaemonSet, as the values that would make it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::error::Error;
use crate::kata::flavours::Flavour;
use crate::kata::release::Release;
use crate::kata_deploy::by_arch::SUFFIXES;
use crate::kata_deploy::env::words;
use crate::kata_deploy::recognition::is_named_kata_deploy;
use crate::source::{Source, is_blank};

const POD: &str = "/spec/template/spec";
/// The shims of a DaemonSet that names none, if its image shows no version: those of Kata 3.0.
const FIRST_SHIMS: &str = "clh dragonball fc qemu";

/// The DaemonSet's variables, each with its key under `env` in the values. A variable may have an
/// architecture's suffix.
const ENV_KEYS: [(&str, &str); 15] = [
    ("AGENT_HTTPS_PROXY", "agentHttpsProxy"),
    ("AGENT_NO_PROXY", "agentNoProxy"),
    ("ALLOWED_HYPERVISOR_ANNOTATIONS", "allowedHypervisorAnnotations"),
    ("CREATE_DEFAULT_RUNTIMECLASS", "createDefaultRuntimeClass"),
    ("CREATE_RUNTIMECLASSES", "createRuntimeClasses"),
    ("DEBUG", "debug"),
    ("DEFAULT_SHIM", "defaultShim"),
    ("EXPERIMENTAL_FORCE_GUEST_PULL", "_experimentalForceGuestPull"),
    ("EXPERIMENTAL_SETUP_SNAPSHOTTER", "_experimentalSetupSnapshotter"),
    ("HOST_OS", "hostOS"),
    ("INSTALLATION_PREFIX", "installationPrefix"),
    ("MULTI_INSTALL_SUFFIX", "multiInstallSuffix"),
    ("PULL_TYPE_MAPPING", "pullTypeMapping"),
    ("SHIMS", "shims"),
    ("SNAPSHOTTER_HANDLER_MAPPING", "snapshotterHandlerMapping"),
];

/// The values that would make this DaemonSet. `None` unless the object is a DaemonSet that installs
/// Kata.
pub(super) fn values(object: &Source) -> Result<Option<Value>, Error> {
    if object.peek("/kind") != "DaemonSet" {
        return Ok(None);
    }
    let containers = object.items(&format!("{POD}/containers"))?;
    let Some(container) = containers.iter().find(|path| installs_kata(object.peek(path))) else {
        return Ok(None);
    };
    let pod = object.peek(POD);
    let mut values = json!({
        "image": {"reference": object.peek(container)["image"]},
        "imagePullSecrets": pod["imagePullSecrets"],
        "nodeSelector": pod["nodeSelector"],
        "affinity": pod["affinity"],
        "tolerations": pod["tolerations"],
        "updateStrategy": object.peek("/spec/updateStrategy"),
        "env": {},
    });
    let elsewhere = |path: &str| {
        object.error(path, "its settings are in another object; write them out, or import what `helm get values --all` prints")
    };
    let env_from = format!("{container}/envFrom");
    if !is_blank(object.peek(&env_from)) {
        return Err(elsewhere(&env_from));
    }
    // Of two variables with one name, a container gets only the later.
    let mut variables = BTreeMap::new();
    for path in object.items(&format!("{container}/env"))? {
        let variable = object.peek(&path);
        let name = variable["name"].as_str().unwrap_or_default();
        if ["NODE_NAME", "DAEMONSET_NAME", "POD_NAMESPACE"].contains(&name) {
            continue;
        }
        let names_config_map = name == "CONTAINERD_USER_DROP_IN_SOURCE_FILE"
            || (name == "CUSTOM_RUNTIMES_ENABLED" && variable["value"] == "true");
        if names_config_map || !variable["valueFrom"].is_null() {
            return Err(elsewhere(&path));
        }
        variables.insert(name, &variable["value"]);
    }
    for (name, value) in variables {
        if !is_blank(value) {
            add_variable(&mut values, name, value.clone());
        }
    }
    let mut keys = values["env"].as_object().into_iter().flat_map(|env| env.keys());
    if !keys.any(|key| key.starts_with("shims")) {
        let image = object.peek(container)["image"].as_str().unwrap_or_default();
        values["env"]["shims"] = match Release::of_image(image) {
            Some(release) => json!(Vec::from_iter(Flavour::usual_names(release)).join(" ")),
            None => json!(FIRST_SHIMS),
        };
    }
    Ok(Some(values))
}

/// Whether a container installs Kata. The image alone does not tell, since the DaemonSet that
/// cleans up after kata-deploy has the same image with another command.
fn installs_kata(container: &Value) -> bool {
    let command = ["command", "args"].into_iter().filter_map(|field| container[field].as_array());
    let mut parts = command.flatten().filter_map(Value::as_str).flat_map(str::split_whitespace);
    container["image"].as_str().is_some_and(is_named_kata_deploy)
        && !parts.any(|word| word == "reset" || word == "cleanup")
}

fn add_variable(values: &mut Value, name: &str, value: Value) {
    match name {
        "K8S_DISTRIBUTION" => values["k8sDistribution"] = value,
        "STARTUP_TAINTS" => values["startupTaints"] = json!(value.as_str().map(words)),
        "EROFS_MERGE_MODE" => values["snapshotter"]["erofsMergeMode"] = value,
        "EROFS_SNAPSHOTTER_MODE" => values["snapshotter"]["erofsSnapshotterMode"] = value,
        "EROFS_DMVERITY" => values["snapshotter"]["erofsDmverity"] = json!(value == "dmverity"),
        "CONTAINERD_CONFIG_FILE_NAME" => values["containerd"]["configFileName"] = value,
        "DEVKIT" => values["devkit"] = value,
        "HEALTH_PORT" => values["health"]["port"] = value,
        _ => match env_key(name) {
            Some(key) => values["env"][key] = value,
            // No converter takes this field, so the variable gets a note.
            None => values["variables"][name] = value,
        },
    }
}

/// A variable's key under `env`. No two variables have the same key.
fn env_key(name: &str) -> Option<String> {
    ENV_KEYS.iter().find_map(|(variable, key)| {
        let rest = name.strip_prefix(*variable)?;
        let is_known = rest.is_empty()
            || SUFFIXES.iter().any(|(suffix, _)| rest == format!("_{}", suffix.to_uppercase()));
        is_known.then(|| format!("{key}{}", rest.to_lowercase()))
    })
}
