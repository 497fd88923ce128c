//! A NodeInstallation that is read leniently, so that one bad object cannot stop the watch of all.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use shimwright_api::{
    NodeInstallation, NodeInstallationSpec, NodeInstallationStatus, Reading, Unreadable,
};

use crate::watch::cache::Cached;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "Unparsed")]
pub(crate) struct Installation {
    /// All of the NodeInstallation that could be read. Once cached it may lack its owner, so a
    /// write starts from [`Self::for_writing`].
    pub(crate) object: NodeInstallation,
    /// The parts that could not be read.
    pub(crate) unreadable: Vec<Unreadable>,
    /// The uid of the Node that is the only owner. It stands in for the far larger reference.
    node_uid: Option<Box<str>>,
}

impl Installation {
    /// Whether the Node of this uid is an owner.
    pub(crate) fn belongs_to(&self, node_uid: Option<&str>) -> bool {
        let owners = self.object.owner_references().iter().map(|owner| owner.uid.as_str());
        owners.chain(self.node_uid.as_deref()).any(|uid| Some(uid) == node_uid)
    }

    /// The object as the operator writes it back: with its owner, and without the status, which
    /// the API server ignores in a write of the spec.
    pub(crate) fn for_writing(&self) -> NodeInstallation {
        let NodeInstallation { metadata, spec, .. } = &self.object;
        let mut metadata = metadata.clone();
        if let Some(uid) = &self.node_uid {
            metadata.owner_references = Some(vec![node_reference(&self.object.name_any(), uid)]);
        }
        NodeInstallation { metadata, spec: spec.clone(), status: None }
    }
}

/// The reference by which a Node owns its NodeInstallation.
pub(crate) fn node_reference(name: &str, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: "v1".to_owned(),
        kind: "Node".to_owned(),
        name: name.to_owned(),
        uid: uid.to_owned(),
        ..OwnerReference::default()
    }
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
        let object = NodeInstallation { metadata: unparsed.metadata, spec, status };
        Self { object, unreadable, node_uid: None }
    }
}

impl From<NodeInstallation> for Installation {
    fn from(object: NodeInstallation) -> Self {
        Self { object, unreadable: Vec::new(), node_uid: None }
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
    /// Drops the summary, the logs of failures and each proof that the planner does not need. They
    /// add up over thousands of nodes.
    fn trim(&mut self) {
        let NodeInstallation { metadata, status, .. } = &mut self.object;
        metadata.managed_fields = None;
        if let Some([owner]) = metadata.owner_references.as_deref()
            && *owner == node_reference(metadata.name.as_deref().unwrap_or_default(), &owner.uid)
        {
            self.node_uid = Some(owner.uid.as_str().into());
            metadata.owner_references = None;
        }
        if let Some(status) = status {
            status.summary = None;
            for report in &mut status.runtimes {
                report.logs = None;
                if report.withheld().next().is_none() {
                    report.proof.take_if(|proof| proof.shortfall().is_none());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cached_object_is_written_back_with_the_owners_that_it_had() {
        let node = node_reference("a", "1");
        let blocking = OwnerReference { block_owner_deletion: Some(true), ..node.clone() };
        for owners in [vec![node.clone()], vec![blocking], vec![node, node_reference("b", "2")]] {
            let object = json!({"metadata": {"name": "a", "ownerReferences": owners}});
            let mut installation: Installation = serde_json::from_value(object).unwrap();
            installation.trim();
            assert_eq!(installation.for_writing().metadata.owner_references, Some(owners));
            assert!(installation.belongs_to(Some("1")));
            assert!(!installation.belongs_to(Some("3")) && !installation.belongs_to(None));
        }
    }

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
