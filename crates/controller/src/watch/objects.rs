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
use shimwright_api::{NodeRuntime, NodeRuntimeStatus, labels};
use shimwright_node_state::fleet;

use crate::watch::cache::Cached;
use crate::watch::shared::{Pool, SharedLabels};

/// Whether `owner` owns `object`. This goes by uid, so what is left of an earlier owner of the same
/// name belongs to nobody.
pub(crate) fn is_owned_by(object: &impl Resource, owner: &impl Resource) -> bool {
    let uid = owner.meta().uid.as_ref();
    object.owner_references().iter().any(|reference| Some(&reference.uid) == uid)
}

/// A NodeRuntime with its spec unparsed, so that one bad spec cannot stop the watch of all.
#[derive(Debug, Clone, PartialEq, Resource, Serialize, Deserialize)]
#[resource(inherit = NodeRuntime)]
pub(crate) struct RawRuntime {
    #[serde(flatten)]
    types: Option<TypeMeta>,
    pub(crate) metadata: ObjectMeta,
    #[serde(default)]
    pub(crate) spec: serde_json::Value,
    #[serde(default, deserialize_with = "readable_status")]
    pub(crate) status: Option<NodeRuntimeStatus>,
}

/// Reads a status. One that cannot be read, such as a newer operator's, counts as missing and is
/// written anew.
fn readable_status<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Option<NodeRuntimeStatus>, D::Error> {
    Ok(serde_json::from_value(serde_json::Value::deserialize(from)?).ok())
}

impl RawRuntime {
    pub(crate) fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == labels::FINALIZER)
    }

    /// The runtime in the planner's terms. Gives `None` for a name that the CRD does not admit.
    pub(crate) fn for_planning(&self) -> Option<fleet::Runtime> {
        let spec = serde_path_to_error::deserialize(&self.spec).map_err(|error| error.to_string());
        let mut runtime = fleet::Runtime::new(self.name_any().parse().ok()?, spec);
        runtime.created = self.creation_timestamp().map(|time| time.0);
        runtime.deleted = self.metadata.deletion_timestamp.as_ref().map(|time| time.0);
        runtime.removal = Deserialize::deserialize(&self.spec["removal"]).unwrap_or_default();
        match self.spec.get("jobs").map(serde_path_to_error::deserialize) {
            Some(Ok(jobs)) => runtime.jobs.wanted = jobs,
            Some(Err(error)) => runtime.jobs.mistake = Some(error.to_string()),
            None => {}
        }
        runtime.guarded_secrets = fleet::GuardedSecrets::in_modules(&self.spec["kernelModules"]);
        runtime.pin(self.status.as_ref().map_or(&[], |status| &status.images));
        runtime.silenced = self.status.as_ref().and_then(|status| status.silenced.clone());
        runtime.built_images =
            self.status.as_ref().map(|status| status.built_images.clone()).unwrap_or_default();
        runtime.has_finalizer = self.has_finalizer();
        runtime.retry = self.annotations().get(labels::RETRY).and_then(|retry| retry.parse().ok());
        runtime.promote =
            self.annotations().get(labels::PROMOTE).and_then(|value| value.parse().ok());
        runtime.approvals =
            self.status.as_ref().map(|status| status.approvals.clone()).unwrap_or_default();
        Some(runtime)
    }
}

/// The few parts of a Node that the planner reads. The rest of its spec and its status is never
/// parsed.
#[derive(Debug, Clone, PartialEq, Resource, Deserialize)]
#[resource(inherit = Node)]
pub(crate) struct SlimNode {
    pub(crate) metadata: ObjectMeta,
    /// The labels are moved here from `metadata`, so `ResourceExt::labels` gives none.
    #[serde(skip)]
    labels: SharedLabels,
    #[serde(default)]
    pub(crate) spec: SlimSpec,
    #[serde(default)]
    pub(crate) status: SlimStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct SlimSpec {
    pub(crate) unschedulable: bool,
    pub(crate) taints: Vec<Taint>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SlimStatus {
    conditions: Vec<SlimCondition>,
    pub(crate) node_info: SlimInfo,
    #[serde(deserialize_with = "extended_resources")]
    pub(crate) allocatable: Vec<String>,
}

/// Reads the names of the extended resources of which the Node has any.
fn extended_resources<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let all = std::collections::BTreeMap::<String, String>::deserialize(from)?.into_iter();
    Ok(all
        .filter(|(name, count)| name.contains('/') && count != "0")
        .map(|(name, _)| name)
        .collect())
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct SlimCondition {
    r#type: String,
    status: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub(crate) struct SlimInfo {
    #[serde(default, rename = "bootID")]
    pub(crate) boot_id: String,
    #[serde(default, rename = "kernelVersion")]
    pub(crate) kernel: String,
    #[serde(default, rename = "containerRuntimeVersion")]
    pub(crate) container_runtime: String,
}

impl SlimNode {
    pub(crate) fn share_labels(&mut self, pool: &mut Pool) {
        self.labels = pool.labels(self.metadata.labels.take().unwrap_or_default());
    }

    pub(crate) fn shared_labels(&self) -> &SharedLabels {
        &self.labels
    }
}

impl SlimStatus {
    /// The status of the Ready condition: `True`, `False` or `Unknown`.
    pub(crate) fn readiness(&self) -> Option<&str> {
        let ready = self.conditions.iter().find(|condition| condition.r#type == "Ready")?;
        Some(&ready.status)
    }
}

impl Cached for SlimNode {
    /// Compares only what the planner reads, none of which a heartbeat changes.
    fn same_for_planning(&self, other: &Self) -> bool {
        self.metadata.uid == other.metadata.uid
            && self.labels == other.labels
            && self.annotations() == other.annotations()
            && self.spec == other.spec
            && self.status == other.status
    }

    fn trim(&mut self) {
        let ObjectMeta { name, uid, resource_version, creation_timestamp, mut annotations, .. } =
            std::mem::take(&mut self.metadata);
        let is_read = |key: &str| {
            key.starts_with("shimwright.dev/")
                || labels::PROTECTIONS.contains(&key)
                || fleet::MACHINE_CONFIG_ANNOTATIONS.contains(&key)
        };
        if let Some(annotations) = &mut annotations {
            annotations.retain(|key, _| is_read(key));
        }
        annotations.take_if(|kept| kept.is_empty());
        self.metadata = ObjectMeta {
            name,
            uid,
            resource_version,
            creation_timestamp,
            annotations,
            ..ObjectMeta::default()
        };
        self.status.conditions.retain(|condition| condition.r#type == "Ready");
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
