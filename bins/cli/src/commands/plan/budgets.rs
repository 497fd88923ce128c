//! Which disruption budgets would refuse a pod's eviction, by the rules of the eviction API.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

/// The cluster's PodDisruptionBudgets, by namespace.
#[derive(Default)]
pub(super) struct Budgets(BTreeMap<String, Vec<Budget>>);

struct Budget {
    name: String,
    selector: Selector,
    /// Whether a Ready pod may be evicted now.
    has_room: bool,
    /// Whether a pod that is not Ready may be evicted even with no room.
    lets_unready_go: bool,
}

impl Budgets {
    pub(super) fn new(objects: Vec<PodDisruptionBudget>) -> Self {
        let mut budgets = Self::default();
        for object in objects {
            let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
            let spec = object.spec.unwrap_or_default();
            let status = object.status.unwrap_or_default();
            // A budget with no selector, or with one that is not valid, covers no pod.
            let Some(Ok(selector)) = spec.selector.map(Selector::try_from) else { continue };
            let is_healthy =
                status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
            let policy = spec.unhealthy_pod_eviction_policy.as_deref();
            budgets.0.entry(namespace).or_default().push(Budget {
                name,
                selector,
                has_room: status.disruptions_allowed > 0,
                lets_unready_go: is_healthy || policy == Some("AlwaysAllow"),
            });
        }
        budgets
    }

    /// The names of the budgets that keep a pod from being evicted now. If several cover the pod,
    /// that is all of them, since the API server never evicts such a pod.
    pub(super) fn refusing(&self, pod: &Pod) -> Vec<String> {
        let status = pod.status.as_ref();
        let is_pending = status.and_then(|status| status.phase.as_deref()) == Some("Pending");
        if is_pending || pod.metadata.deletion_timestamp.is_some() {
            return Vec::new();
        }
        let mut conditions =
            status.into_iter().flat_map(|status| status.conditions.iter().flatten());
        let is_ready =
            conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        let in_namespace = self.0.get(&pod.namespace().unwrap_or_default()).into_iter().flatten();
        let covering =
            Vec::from_iter(in_namespace.filter(|budget| budget.selector.matches(pod.labels())));
        match covering.as_slice() {
            [only] if only.has_room || !is_ready && only.lets_unready_go => Vec::new(),
            _ => covering.iter().map(|budget| budget.name.clone()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A budget whose one healthy pod is just enough, unless `allowed` says that it has room.
    fn budget(name: &str, selector: Value, allowed: i32) -> Value {
        json!({
            "metadata": {"namespace": "shop", "name": name},
            "spec": {"selector": selector},
            "status": {"disruptionsAllowed": allowed, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 2},
        })
    }

    fn refusing(budgets: &[Value], namespace: &str, phase: &str, ready: &str) -> Vec<String> {
        let pod = json!({
            "metadata": {"namespace": namespace, "name": "web", "labels": {"app": "web"}},
            "status": {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]},
        });
        let budgets = Budgets::new(serde_json::from_value(json!(budgets)).unwrap());
        budgets.refusing(&serde_json::from_value(pod).unwrap())
    }

    #[test]
    fn a_budget_with_no_room_keeps_only_its_own_ready_pods() {
        let full = [
            budget("web", json!({"matchLabels": {"app": "web"}}), 0),
            budget("other", json!({"matchLabels": {"app": "other"}}), 0),
            budget("none", Value::Null, 0),
        ];
        assert_eq!(refusing(&full, "shop", "Running", "True"), ["web"]);
        assert!(refusing(&full, "elsewhere", "Running", "True").is_empty());
        assert!(refusing(&full, "shop", "Running", "False").is_empty());
        assert!(refusing(&full, "shop", "Pending", "False").is_empty());
    }

    #[test]
    fn two_budgets_keep_a_pod_even_if_both_have_room() {
        let both = [budget("one", json!({}), 1), budget("two", json!({}), 1)];
        assert!(refusing(&both[..1], "shop", "Running", "True").is_empty());
        assert_eq!(refusing(&both, "shop", "Running", "True"), ["one", "two"]);
    }
}
