//! Tells kata-deploy's values, which have no `kind` to go by, from another chart's.

use serde_json::Value;

use crate::kata::flavours::Flavour;
use crate::kata_deploy::env;

/// The keys at the top of the values, in any release, separated by white space. The last two are
/// the headings that `helm get values` prints.
const KEYS: &str = "affinity containerd customRuntimes debug defaultShim deploymentMode devkit env
    global health image imagePullPolicy imagePullSecrets job k8sDistribution kubectlImage logLevel
    monitor node-feature-discovery nodeBinaries nodeFeatureRules nodeSelector podAnnotations
    podLabels priorityClassName resources rootless runtimeClasses selinux shims snapshotter
    startupTaints tolerations updateStrategy verification USER-SUPPLIED COMPUTED";

/// Keys that suggest kata-deploy, though another chart may have them too.
const SUGGESTIVE: [&str; 6] = [
    "/shims",
    "/k8sDistribution",
    "/customRuntimes",
    "/snapshotter/setup",
    "/runtimeClasses",
    "/image/reference",
];

/// Whether a chart, an image or a path is named for kata-deploy.
pub(super) fn is_named_kata_deploy(reference: &str) -> bool {
    let last = reference.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    last.starts_with("kata-deploy")
}

/// Whether the values have something that no other chart's have.
pub(super) fn are_surely_values(values: &Value) -> bool {
    let is_shim =
        |name: &String| name == "disableAll" || Flavour::all_names().contains(name.as_str());
    values["shims"].as_object().is_some_and(|shims| shims.keys().any(is_shim))
        || values.get("defaultShim").is_some()
        || values["image"]["reference"].as_str().is_some_and(is_named_kata_deploy)
        || env::are_old_values(values)
}

/// Whether a whole document is kata-deploy's values. Without a sure sign, the document needs a
/// hint, and must have no key that kata-deploy's chart lacks.
pub(super) fn are_values(document: &Value) -> bool {
    let Some(fields) = document.as_object() else { return false };
    let is_known = |key: &String| {
        let key = key.trim_end_matches(" VALUES");
        KEYS.split_whitespace().any(|known| known == key)
    };
    let has_mode = matches!(document["deploymentMode"].as_str(), Some("job" | "daemonset"));
    let has_hint = has_mode || SUGGESTIVE.iter().any(|key| document.pointer(key).is_some());
    let has_other_shims = document["shims"].as_object().is_some_and(|shims| !shims.is_empty());
    are_surely_values(document) || (has_hint && !has_other_shims && fields.keys().all(is_known))
}
