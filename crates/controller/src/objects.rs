//! The objects that are watched, in the form in which they are kept.

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Node, Pod, Taint};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::rbac::v1::Role;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::TypeMeta;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use shimwright_api::{NodeInstallation, NodeRuntime, NodeRuntimeStatus, labels};
use shimwright_node_state::fleet;

use crate::cache::Cached;
use crate::shared::{Pool, SharedLabels};

/// A NodeRuntime with its spec unparsed, so that one bad spec cannot stop the watch of all.
#[derive(Debug, Clone, PartialEq, Resource, Serialize, Deserialize)]
#[resource(inherit = NodeRuntime)]
pub(crate) struct RawRuntime {
    #[serde(flatten)]
    types: Option<TypeMeta>,
    pub(crate) metadata: ObjectMeta,
    #[serde(default)]
    spec: serde_json::Value,
    #[serde(default, deserialize_with = "readable_status")]
    pub(crate) status: Option<NodeRuntimeStatus>,
}

/// A status that cannot be read, such as a newer operator's, is written anew.
fn readable_status<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Option<NodeRuntimeStatus>, D::Error> {
    Ok(serde_json::from_value(serde_json::Value::deserialize(from)?).ok())
}

impl RawRuntime {
    pub(crate) fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|it| it == labels::FINALIZER)
    }

    /// `None` for a name that the CRD does not admit.
    pub(crate) fn for_planning(&self) -> Option<fleet::Runtime> {
        let spec = serde_path_to_error::deserialize(&self.spec).map_err(|error| error.to_string());
        let mut runtime = fleet::Runtime::new(self.name_any().parse().ok()?, spec);
        runtime.deleted = self.metadata.deletion_timestamp.as_ref().map(|it| it.0);
        runtime.removal = Deserialize::deserialize(&self.spec["removal"]).unwrap_or_default();
        runtime.pin(self.status.as_ref().map_or(&[], |it| &it.images));
        runtime.silenced = self.status.as_ref().and_then(|status| status.silenced.clone());
        runtime.built_images =
            self.status.iter().flat_map(|status| status.built_images.clone()).collect();
        runtime.has_finalizer = self.has_finalizer();
        runtime.retry = self.annotations().get(labels::RETRY).and_then(|it| it.parse().ok());
        Some(runtime)
    }
}

/// The little of a Node that the planner reads. The rest is never even parsed.
#[derive(Debug, Clone, PartialEq, Resource, Deserialize)]
#[resource(inherit = Node)]
pub(crate) struct SlimNode {
    pub(crate) metadata: ObjectMeta,
    /// They are moved here from `metadata`, so `ResourceExt::labels` gives none.
    #[serde(skip)]
    labels: SharedLabels,
    #[serde(default)]
    spec: SlimSpec,
    #[serde(default)]
    status: SlimStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct SlimSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SlimStatus {
    conditions: Vec<SlimCondition>,
    node_info: SlimInfo,
    #[serde(deserialize_with = "extended_resources")]
    allocatable: Vec<String>,
}

/// The names of those of which there are any.
fn extended_resources<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let all = std::collections::BTreeMap::<String, String>::deserialize(from)?.into_iter();
    Ok(all.filter(|(name, count)| name.contains('/') && count != "0").map(|it| it.0).collect())
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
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

impl SlimNode {
    pub(crate) fn share_labels(&mut self, pool: &mut Pool) {
        self.labels = pool.labels(self.metadata.labels.take().unwrap_or_default());
    }

    pub(crate) fn for_planning(&self) -> fleet::Node<'_> {
        let is_ready = |status: &str| {
            let mut conditions = self.status.conditions.iter();
            conditions.any(|condition| condition.r#type == "Ready" && condition.status == status)
        };
        let name = self.metadata.name.as_deref().unwrap_or_default();
        let mut node =
            fleet::Node::new(name, &self.labels, is_ready("True"), &self.status.node_info.boot_id);
        (node.annotations, node.taints, node.unschedulable) =
            (self.annotations(), &self.spec.taints, self.spec.unschedulable);
        (node.kernel, node.resources) = (&self.status.node_info.kernel, &self.status.allocatable);
        node.is_unreachable = is_ready("Unknown");
        node.container_runtime = &self.status.node_info.container_runtime;
        node.created = self.creation_timestamp().map_or(node.created, |it| it.0);
        node
    }

    /// False for what is left of an earlier node of the same name.
    pub(crate) fn owns(&self, installation: &NodeInstallation) -> bool {
        installation.owner_references().iter().any(|it| Some(&it.uid) == self.metadata.uid.as_ref())
    }
}

impl Cached for SlimNode {
    /// A heartbeat changes none of these.
    fn same_for_planning(&self, other: &Self) -> bool {
        let (one, other) = [self, other]
            .map(|it| (&it.metadata.uid, &it.labels, it.annotations(), &it.spec, &it.status))
            .into();
        one == other
    }

    fn trim(&mut self) {
        let ObjectMeta { name, uid, resource_version, creation_timestamp, mut annotations, .. } =
            std::mem::take(&mut self.metadata);
        let is_read =
            |key: &str| key.starts_with("shimwright.dev/") || labels::PROTECTIONS.contains(&key);
        annotations.iter_mut().for_each(|all| all.retain(|key, _| is_read(key)));
        annotations.take_if(|it| it.is_empty());
        self.metadata = ObjectMeta {
            name,
            uid,
            resource_version,
            creation_timestamp,
            annotations,
            ..ObjectMeta::default()
        };
        self.status.conditions.retain(|it| it.r#type == "Ready");
        self.status.conditions.shrink_to_fit();
    }
}

impl Cached for RawRuntime {}
impl Cached for RuntimeClass {}
impl Cached for ControllerRevision {}
impl Cached for Job {}
impl Cached for Role {}
impl Cached for Pod {}
impl Cached for Event {}
