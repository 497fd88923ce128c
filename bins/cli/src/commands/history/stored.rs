//! Reads the specs that a runtime's history names.

use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::Api;
use serde_json::Value;
use shimwright_api::{HistoryEntry, StoredSpec};

use crate::cluster::Cluster;
use crate::error::{Error, HistoryError};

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
