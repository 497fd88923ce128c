//! A NodeInstallation that is read leniently, so that one bad object cannot stop the watch of all.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use shimwright_api::{
    NodeInstallation, NodeInstallationSpec, NodeInstallationStatus, Reading, Unreadable,
};

use crate::watch::cache::Cached;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "Unparsed")]
pub(crate) struct Installation {
    /// All of the NodeInstallation that could be read.
    pub(crate) object: NodeInstallation,
    /// The parts that could not be read.
    pub(crate) unreadable: Vec<Unreadable>,
}

#[derive(Deserialize)]
struct Unparsed {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    status: Option<Value>,
}

impl From<Unparsed> for Installation {
    fn from(unparsed: Unparsed) -> Self {
        let Reading { readable: spec, mut unreadable } = NodeInstallationSpec::read(unparsed.spec);
        let status = unparsed.status.map(|stored| {
            let Reading { readable: status, unreadable: of_status } =
                NodeInstallationStatus::read(stored);
            unreadable.extend(of_status);
            status
        });
        Self { object: NodeInstallation { metadata: unparsed.metadata, spec, status }, unreadable }
    }
}

impl From<NodeInstallation> for Installation {
    fn from(object: NodeInstallation) -> Self {
        Self { object, unreadable: Vec::new() }
    }
}

impl Serialize for Installation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.object.serialize(serializer)
    }
}

impl Resource for Installation {
    type DynamicType = ();
    type Scope = <NodeInstallation as Resource>::Scope;

    fn kind(dynamic: &()) -> Cow<'_, str> {
        NodeInstallation::kind(dynamic)
    }

    fn group(dynamic: &()) -> Cow<'_, str> {
        NodeInstallation::group(dynamic)
    }

    fn version(dynamic: &()) -> Cow<'_, str> {
        NodeInstallation::version(dynamic)
    }

    fn plural(dynamic: &()) -> Cow<'_, str> {
        NodeInstallation::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.object.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.object.metadata
    }
}

impl Cached for Installation {
    /// Drops the summary, the logs of failures and each proof that the planner does not need, and
    /// shrinks each `Vec`. Parsing leaves room for four items, or for twice what there are, which
    /// adds up over thousands of nodes.
    fn trim(&mut self) {
        let NodeInstallation { metadata, spec, status } = &mut self.object;
        metadata.managed_fields = None;
        if let Some(owners) = &mut metadata.owner_references {
            owners.shrink_to_fit();
        }
        spec.runtimes.shrink_to_fit();
        if let Some(status) = status {
            status.summary = None;
            for report in &mut status.runtimes {
                report.logs = None;
                if report.withheld().next().is_none() {
                    report.proof.take_if(|proof| proof.shortfall().is_none());
                }
            }
            status.runtimes.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_logs_of_a_failure_are_not_cached() {
        let report = json!({"name": "a", "phase": "FailedToInstall", "revision": "0123456789abcdef",
            "message": "why", "logs": {"time": "2026-01-01T00:00:00Z", "daemon": "panic"}});
        let object = json!({"metadata": {"name": "node"}, "status": {"runtimes": [report]}});
        let mut installation: Installation = serde_json::from_value(object).unwrap();
        installation.trim();
        let status = installation.object.status.unwrap();
        assert!(status.runtimes[0].message.is_some() && status.runtimes[0].logs.is_none());
    }
}
