//! The operator's writes. Each is conditional on the object that it was planned from.

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use k8s_openapi::api::rbac::v1::Role;
use kube::ResourceExt;
use kube::runtime::events;
use serde_json::json;
use shimwright_api::{Name, NodeInstallation, ProbeAnswer};
use shimwright_node_state::fleet::NodePatch;
use shimwright_runtime_class as runtime_class;

use crate::watch::objects::RawRuntime;
use crate::watch::spec_object::SpecObject;

/// Writes that are made in order, up to the first that fails. Chains are independent.
pub(crate) type Chain = Vec<Write>;

pub(crate) enum Write {
    Finalizers(Box<RawRuntime>),
    Status(Box<RawRuntime>),
    /// Creates a NodeInstallation, replaces it or, if it has no runtimes, deletes it.
    Installation(Box<NodeInstallation>),
    Node {
        node: String,
        version: Option<String>,
        patch: NodePatch,
    },
    Class(Name, runtime_class::Write),
    /// Stores a runtime's newly proven revision.
    Record(ControllerRevision),
    /// Deletes the revision that was proven before.
    Forget(ControllerRevision),
    /// Stores a spec for a runtime's history.
    StoreSpec(ControllerRevision),
    /// Deletes a spec that the history no longer lists.
    DropSpec(SpecObject),
    /// Creates the Job of a build, of a check, or of one of a runtime's own `jobs`.
    StartJob(Box<Job>),
    EndJob(Box<Job>),
    ProbeClass(runtime_class::Write),
    StartProbe(Box<Pod>),
    EndProbe(Box<Pod>),
    SecretRole(Box<Role>),
    /// Deletes one of the operator's own pods, for its Deployment to replace.
    MoveOperator(Box<Pod>),
    /// Replaces `spec.probes` of a node's NodeInstallation.
    Answers {
        node: String,
        version: Option<String>,
        answers: Vec<ProbeAnswer>,
    },
    Event(ObjectReference, events::Event),
}

impl Write {
    /// What is written, for the log.
    pub(crate) fn describe(&self) -> String {
        use runtime_class::Write::{Create, Delete, Update};

        match self {
            Self::Finalizers(runtime) => {
                format!("finalizers of NodeRuntime {}", runtime.name_any())
            }
            Self::Status(runtime) => format!("status of NodeRuntime {}", runtime.name_any()),
            Self::Installation(object) => format!("NodeInstallation {}", object.name_any()),
            Self::Node { node, .. } => format!("Node {node}"),
            Self::Class(runtime, Create(class) | Update(class) | Delete(class)) => {
                format!("RuntimeClass {} of {runtime}", class.name_any())
            }
            Self::Record(revision) | Self::Forget(revision) | Self::StoreSpec(revision) => {
                format!("ControllerRevision {}", revision.name_any())
            }
            Self::DropSpec(object) => format!("ControllerRevision {}", object.name_any()),
            Self::StartJob(job) | Self::EndJob(job) => format!("Job {}", job.name_any()),
            Self::ProbeClass(Create(class) | Update(class) | Delete(class)) => {
                format!("RuntimeClass {}", class.name_any())
            }
            Self::SecretRole(role) => format!("Role {}", role.name_any()),
            Self::StartProbe(pod) | Self::EndProbe(pod) | Self::MoveOperator(pod) => {
                format!("Pod {}", pod.name_any())
            }
            Self::Answers { node, .. } => format!("answers in NodeInstallation {node}"),
            Self::Event(_, event) => format!("Event {}", event.reason),
        }
    }
}

/// The body of a Node's merge patch, which holds only while the Node is at `version`.
pub(crate) fn node_patch(version: Option<&str>, patch: &NodePatch) -> serde_json::Value {
    let mut body = json!({
        "metadata": {"resourceVersion": version, "labels": patch.labels, "annotations": patch.annotations},
    });
    if let Some(unschedulable) = patch.unschedulable {
        body["spec"]["unschedulable"] = json!(unschedulable);
    }
    if let Some(taints) = &patch.taints {
        body["spec"]["taints"] = json!(taints);
    }
    body
}
