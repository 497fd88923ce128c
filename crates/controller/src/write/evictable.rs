//! Which pods a node's evictions take. The evictor and the preview both go by this.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use shimwright_node_state::fleet::Evictions;

use crate::settings::Settings;

/// The operator's own pods and the chart's, which are evicted only by name. In a small cluster an
/// evicted operator would have nowhere to go, and nobody would be left to uncordon the node.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Spared {
    namespace: String,
    app: String,
}

impl Spared {
    pub(crate) fn of(settings: &Settings) -> Self {
        Self { namespace: settings.namespace.clone(), app: settings.names.app.clone() }
    }

    pub(crate) fn contains(&self, pod: &Pod) -> bool {
        let app = pod.labels().get("app.kubernetes.io/name");
        pod.metadata.namespace.as_ref() == Some(&self.namespace)
            && app.is_some_and(|app| app == "shimwright" || *app == self.app)
    }
}

/// Whether `evictions` take a pod.
pub(crate) fn must_go(pod: &Pod, evictions: &Evictions, spared: &Spared) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let is_static = pod.annotations().contains_key("kubernetes.io/config.mirror");
    let class = pod.spec.as_ref().and_then(|spec| spec.runtime_class_name.as_deref());
    let is_of_daemon_set = pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
    let containers = pod
        .spec
        .iter()
        .flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
    // Only the limits are searched, since Kubernetes makes a pod list each extended resource there.
    let mut limits =
        containers.filter_map(|container| container.resources.as_ref()?.limits.as_ref()).flatten();
    let has_resource =
        limits.any(|(name, count)| evictions.resources.contains(name) && count.0 != "0");
    let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
    let is_taken = if spared.contains(pod) {
        evictions.own.contains(&name)
    } else {
        has_resource || evictions.named.contains(&name) || evictions.takes(class, is_of_daemon_set)
    };
    !matches!(phase, Some("Succeeded" | "Failed")) && !is_static && is_taken
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_full_drain_spares_ended_static_and_daemon_set_pods_and_our_own() {
        let mut settings = Settings::new("ours", "a");
        settings.names.app = "acme".to_owned();
        let mut everything = Evictions::default();
        everything.everything = true;
        let app = |namespace: &str, name: &str| json!({"metadata": {"namespace": namespace, "labels": {"app.kubernetes.io/name": name}}});
        let daemon_set =
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1"});
        for (pod, goes) in [
            (app("ours", "other"), true),
            (app("apps", "shimwright"), true),
            (app("ours", "shimwright"), false),
            (app("ours", "acme"), false),
            (json!({"status": {"phase": "Succeeded"}}), false),
            (json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}}), false),
            (json!({"metadata": {"ownerReferences": [daemon_set]}}), false),
        ] {
            let parsed = serde_json::from_value(pod.clone()).unwrap();
            assert_eq!(must_go(&parsed, &everything, &Spared::of(&settings)), goes, "{pod}");
        }
    }

    #[test]
    fn a_pod_that_is_named_as_our_own_goes_only_if_it_is_ours() {
        let goes = |namespace: &str, evictions: &Evictions| {
            let labels = json!({"app.kubernetes.io/name": "shimwright"});
            let owner =
                json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1"});
            let metadata = json!({"namespace": namespace, "name": "a", "labels": labels, "ownerReferences": [owner]});
            let pod = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            must_go(&pod, evictions, &Spared::of(&Settings::new("ours", "a")))
        };
        let both = ["ours/a", "apps/a"].map(str::to_owned);
        let mut own = Evictions::default();
        own.own.extend(both.clone());
        assert!(goes("ours", &own) && !goes("apps", &own));
        let mut named = Evictions::default();
        named.named.extend(both);
        assert!(!goes("ours", &named) && goes("apps", &named));
    }
}
