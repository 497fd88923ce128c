//! A Node, as it is parsed and as it is kept.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Resource;
use kube::runtime::watcher::Event;
use serde::Deserialize;
use shimwright_api::labels;
use shimwright_node_state::fleet;

use crate::watch::cache::{Cached, Metadata};
use crate::watch::shared::{Pool, SharedLabels, SharedStatus};

/// What the operator keeps of each of thousands of Nodes: only what the planner reads.
#[derive(Debug, PartialEq)]
pub(crate) struct CachedNode {
    pub(crate) name: Arc<str>,
    pub(crate) uid: Option<String>,
    pub(crate) resource_version: Option<String>,
    pub(crate) created: Option<Time>,
    pub(crate) labels: SharedLabels,
    pub(crate) annotations: Arc<BTreeMap<String, String>>,
    pub(crate) spec: SlimSpec,
    pub(crate) boot_id: String,
    pub(crate) status: Arc<SharedStatus>,
}

impl CachedNode {
    /// The same event, with its Node in the form in which it is kept.
    pub(crate) fn event(event: Event<SlimNode>, pool: &mut Pool) -> Event<Self> {
        match event {
            Event::Apply(node) => Event::Apply(Self::of(node, pool)),
            Event::Delete(node) => Event::Delete(Self::of(node, pool)),
            Event::Init => Event::Init,
            Event::InitApply(node) => Event::InitApply(Self::of(node, pool)),
            Event::InitDone => Event::InitDone,
        }
    }

    fn of(node: SlimNode, pool: &mut Pool) -> Self {
        let SlimNode { metadata, mut spec, status } = node;
        // Parsing leaves room for four taints, which adds up over thousands of nodes.
        spec.taints.shrink_to_fit();
        let mut annotations = metadata.annotations.unwrap_or_default();
        annotations.retain(|key, _| is_read(key));
        Self {
            name: metadata.name.unwrap_or_default().into(),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            created: metadata.creation_timestamp,
            labels: pool.labels(metadata.labels.unwrap_or_default()),
            annotations: pool.annotations(annotations),
            spec,
            boot_id: status.node_info.boot_id,
            status: pool.status(SharedStatus {
                readiness: status.readiness,
                kernel: status.node_info.kernel,
                container_runtime: status.node_info.container_runtime,
                allocatable: status.allocatable,
            }),
        }
    }
}

/// Whether the planner reads an annotation.
fn is_read(key: &str) -> bool {
    key.starts_with("shimwright.dev/")
        || labels::PROTECTIONS.contains(&key)
        || fleet::MACHINE_CONFIG_ANNOTATIONS.contains(&key)
}

impl Metadata for CachedNode {
    fn key(&self) -> Arc<str> {
        Arc::clone(&self.name)
    }

    fn version_text(&self) -> Option<&str> {
        self.resource_version.as_deref()
    }

    /// A cached Node has none.
    fn drop_managed_fields(&mut self) {}
}

impl Cached for CachedNode {
    /// Leaves out the resource version, which is all that a heartbeat changes here.
    fn same_for_planning(&self, other: &Self) -> bool {
        self.uid == other.uid
            && self.labels == other.labels
            && self.annotations == other.annotations
            && self.spec == other.spec
            && self.boot_id == other.boot_id
            && self.status == other.status
    }
}

/// A Node as it is parsed. Most of its spec and its status is skipped.
#[derive(Debug, Clone, Resource, Deserialize)]
#[resource(inherit = Node)]
pub(crate) struct SlimNode {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: SlimSpec,
    #[serde(default)]
    status: SlimStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct SlimSpec {
    pub(crate) unschedulable: bool,
    pub(crate) taints: Vec<Taint>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SlimStatus {
    #[serde(rename = "conditions", deserialize_with = "ready_status")]
    readiness: Option<String>,
    node_info: SlimInfo,
    #[serde(deserialize_with = "extended_resources")]
    allocatable: Vec<String>,
}

fn ready_status<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let mut conditions = Vec::<SlimCondition>::deserialize(from)?.into_iter();
    Ok(conditions.find(|condition| condition.r#type == "Ready").map(|ready| ready.status))
}

/// Reads the names of the extended resources of which the Node has any.
fn extended_resources<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let all = BTreeMap::<String, String>::deserialize(from)?.into_iter();
    Ok(all
        .filter(|(name, count)| name.contains('/') && count != "0")
        .map(|(name, _)| name)
        .collect())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SlimCondition {
    r#type: String,
    status: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
struct SlimInfo {
    #[serde(default, rename = "bootID")]
    boot_id: String,
    #[serde(default, rename = "kernelVersion")]
    kernel: String,
    #[serde(default, rename = "containerRuntimeVersion")]
    container_runtime: String,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nodes_share_the_annotations_that_are_read_and_keep_no_others() {
        let mut pool = Pool::default();
        let [one, other] = ["a", "b"].map(|name| {
            let annotations = json!({"shimwright.dev/labels": "kata", "example.com/host": name});
            let node = json!({"metadata": {"name": name, "annotations": annotations}});
            CachedNode::of(serde_json::from_value(node).unwrap(), &mut pool)
        });
        assert_eq!(Vec::from_iter(one.annotations.keys()), [labels::NODE_LABELS]);
        assert!(Arc::ptr_eq(&one.annotations, &other.annotations));
    }
}
