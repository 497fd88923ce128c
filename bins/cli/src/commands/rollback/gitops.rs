//! Which tool manages a NodeRuntime, and would undo a rollback. No I/O.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(super) enum Tool {
    #[serde(rename = "ArgoCD")]
    ArgoCd,
    Flux,
    Helm,
}

/// What a tool leaves on the objects that it manages.
struct Traces {
    tool: Tool,
    /// Keys of labels or annotations.
    keys: &'static [&'static str],
    field_managers: &'static [&'static str],
}

/// Helm comes last, since the other two install charts and so leave its traces too.
const TRACES: [Traces; 3] = [
    Traces {
        tool: Tool::ArgoCd,
        keys: &["argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"],
        field_managers: &["argocd-controller", "argocd-application-controller"],
    },
    Traces {
        tool: Tool::Flux,
        keys: &["kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"],
        field_managers: &["kustomize-controller", "helm-controller"],
    },
    Traces { tool: Tool::Helm, keys: &["meta.helm.sh/release-name"], field_managers: &["helm"] },
];

impl Tool {
    pub(super) fn managing(metadata: &ObjectMeta) -> Option<Self> {
        let has_key = |key: &&str| {
            metadata.labels.iter().chain(&metadata.annotations).any(|map| map.contains_key(*key))
        };
        let has_manager = |name: &&str| {
            let mut entries = metadata.managed_fields.iter().flatten();
            entries.any(|entry| entry.manager.as_deref() == Some(*name))
        };
        let found = TRACES.iter().find(|traces| {
            traces.keys.iter().any(has_key) || traces.field_managers.iter().any(has_manager)
        });
        found.map(|traces| traces.tool)
    }

    /// What to do so that the rollback of `name` to `revision` lasts.
    pub(super) fn warning(self, name: &str, revision: &str) -> String {
        let advice = match self {
            Self::ArgoCd => {
                "Argo CD manages this NodeRuntime, and its next sync undoes the rollback. Turn the Application's automated sync off until you have reverted the change in Git"
            }
            Self::Flux => {
                "Flux manages this NodeRuntime, and may undo the rollback when it next reconciles. Run `flux suspend` on its Kustomization or HelmRelease until you have reverted the change in Git"
            }
            Self::Helm => {
                "Helm manages this NodeRuntime, and its release still has the other spec. Run `helm rollback` on the release, or upgrade it with the earlier values"
            }
        };
        format!("{advice}. `shimwright history {name} --revision {revision}` prints the manifest")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn managing(metadata: Value) -> Option<Tool> {
        Tool::managing(&serde_json::from_value(metadata).unwrap())
    }

    #[test]
    fn a_tool_is_known_by_a_label_an_annotation_or_its_field_manager() {
        let by = |manager: &str| json!({"managedFields": [{"manager": manager}]});
        assert_eq!(managing(by("kubectl-client-side-apply")), None);
        assert_eq!(managing(by("argocd-controller")), Some(Tool::ArgoCd));
        let mut release = json!({"annotations": {"meta.helm.sh/release-name": "runtimes"}});
        assert_eq!(managing(release.clone()), Some(Tool::Helm));
        release["labels"] = json!({"helm.toolkit.fluxcd.io/name": "runtimes"});
        assert_eq!(managing(release), Some(Tool::Flux));
    }
}
