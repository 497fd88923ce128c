//! The parts of Shimwright's objects that this command reads.
//!
//! The operator may be of another release, so one object that cannot be read must not hide the
//! rest.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::ListParams;
use kube::core::TypeMeta;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use shimwright_api::{
    Name, NodeInstallation, NodeInstallationStatus, NodeRuntime, NodeRuntimeStatus, Phase,
    PhaseSummary, Reading, Unreadable,
};

use crate::cluster::Cluster;
use crate::error::Error;

/// A NodeRuntime without its spec, which may be one that this release cannot read.
#[derive(Debug, Clone, Resource, Deserialize)]
#[resource(inherit = NodeRuntime)]
pub(crate) struct Runtime {
    pub(crate) metadata: ObjectMeta,
    #[serde(default, deserialize_with = "readable_status")]
    pub(crate) status: Option<NodeRuntimeStatus>,
}

/// Reads a status. One that this release cannot read counts as missing, so that the other runtimes
/// are still shown.
fn readable_status<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<NodeRuntimeStatus>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(from)?).ok())
}

/// A NodeInstallation without its spec.
#[derive(Debug, Clone, Resource, Deserialize)]
#[resource(inherit = NodeInstallation)]
pub(crate) struct Installation {
    pub(crate) metadata: ObjectMeta,
    pub(crate) status: Option<Reports>,
}

/// An installer's status, as far as this release can read it.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "Value")]
pub(crate) struct Reports {
    pub(crate) readable: NodeInstallationStatus,
    pub(crate) unreadable: Vec<Unreadable>,
}

impl From<Value> for Reports {
    fn from(json: Value) -> Self {
        let Reading { readable, unreadable } = NodeInstallationStatus::read(json);
        Self { readable, unreadable }
    }
}

impl Runtime {
    /// The summaries of the nodes that have failed to install or to uninstall.
    pub(crate) fn failed_phases(&self) -> impl Iterator<Item = &PhaseSummary> {
        let phases = self.status.as_ref().map_or(&[][..], |status| &status.phases);
        phases.iter().filter(|summary| {
            matches!(summary.phase, Phase::FailedToInstall | Phase::FailedToUninstall)
        })
    }

    /// The reason of the condition of type `kind`, if the status has one.
    pub(crate) fn reason_of(&self, kind: &str) -> Option<&str> {
        let conditions = &self.status.as_ref()?.conditions;
        let found = conditions.iter().find(|condition| condition.type_ == kind)?;
        Some(found.reason.as_str())
    }

    pub(crate) async fn all(cluster: &Cluster) -> Result<Vec<Self>, Error> {
        cluster.list(Api::all(cluster.client.clone()), ListParams::default(), Some).await
    }

    pub(crate) async fn get(cluster: &Cluster, name: &Name) -> Result<Self, Error> {
        get_runtime(cluster, name).await
    }
}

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
    pub(crate) async fn get(cluster: &Cluster, name: &Name) -> Result<Self, Error> {
        get_runtime(cluster, name).await
    }
}

/// Gets one runtime. This lists with a field selector, because a plain get answers 404 both for a
/// missing object and for a missing CRD.
async fn get_runtime<K>(cluster: &Cluster, name: &Name) -> Result<K, Error>
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + DeserializeOwned,
{
    let one = ListParams::default().fields(&format!("metadata.name={name}"));
    let mut found = cluster.list(Api::<K>::all(cluster.client.clone()), one, Some).await?;
    found.pop().ok_or_else(|| Error::NoRuntime(name.clone()))
}
