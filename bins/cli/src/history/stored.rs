//! Reads a whole NodeRuntime, and the specs that its history names.

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::ListParams;
use kube::core::TypeMeta;
use kube::{Api, Resource};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shimwright_api::{HistoryEntry, Name, NodeRuntime, StoredSpec};

use crate::cluster::Cluster;
use crate::error::Error;
use crate::history_error::HistoryError;

/// A NodeRuntime with its spec unparsed, so that writing it back loses no field of another release.
#[derive(Debug, Clone, Resource, Serialize, Deserialize)]
#[resource(inherit = NodeRuntime)]
pub(crate) struct WholeRuntime {
    #[serde(flatten)]
    types: Option<TypeMeta>,
    pub(crate) metadata: ObjectMeta,
    #[serde(default)]
    pub(crate) spec: Value,
    #[serde(default, skip_serializing)]
    pub(crate) status: Value,
}

impl WholeRuntime {
    /// This lists with a field selector, because a plain get answers 404 both for a missing object
    /// and for a missing CRD.
    pub(crate) async fn get(cluster: &Cluster, name: &Name) -> Result<Self, Error> {
        let one = ListParams::default().fields(&format!("metadata.name={name}"));
        let mut found = cluster.list(Api::<Self>::all(cluster.client.clone()), one, Some).await?;
        found.pop().ok_or_else(|| Error::NoRuntime(name.clone()))
    }
}

/// The spec of an entry, with the digests that its tags had then.
pub(crate) async fn spec_of(cluster: &Cluster, entry: &HistoryEntry) -> Result<Value, Error> {
    let namespace = cluster.namespace().await?;
    let object = entry.stored_in.clone();
    let api = Api::<ControllerRevision>::namespaced(cluster.client.clone(), &namespace);
    let found = api.get_opt(object.as_str()).await.map_err(|error| cluster.error(error))?;
    let Some(found) = found else {
        return Err(HistoryError::SpecGone { object, namespace }.into());
    };
    let data = found.data.map(|data| data.0).unwrap_or_default();
    let stored: StoredSpec = serde_json::from_value(data)
        .map_err(|cause| HistoryError::SpecUnreadable(object, cause))?;
    Ok(stored.into_pinned())
}
