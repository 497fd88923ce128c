//! The objects that are watched, in the form in which they are kept.

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::rbac::v1::Role;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::TypeMeta;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use shimwright_api::{NodeRuntime, NodeRuntimeStatus, labels};
use shimwright_node_state::fleet;

use crate::watch::cache::Cached;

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

    /// Whether this is `earlier` with other artifacts, and none of those can be a containerd.
    pub(crate) fn only_swaps_artifacts_of(&self, earlier: &Self) -> bool {
        let rest = |runtime: &Self| {
            let mut fields = runtime.spec.as_object().cloned().unwrap_or_default();
            fields.retain(|name, _| name != "artifacts" && name != "version");
            fields
        };
        self.metadata.deletion_timestamp.is_none()
            && self.spec["replaceContainerd"].is_null()
            && rest(self) == rest(earlier)
    }

    /// Whether the runtime has pods evicted before a node's turn, even one for another runtime.
    pub(crate) fn asks_for_drain(&self) -> bool {
        self.spec["rollout"]["drain"].as_str().is_some_and(|drain| drain != "Never")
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

impl Cached for RawRuntime {}
impl Cached for RuntimeClass {}
impl Cached for ControllerRevision {}
impl Cached for Job {}
impl Cached for Role {}
impl Cached for Pod {}
impl Cached for Event {}
