//! `NodeRuntime`: what a user writes.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Artifact, Class, NodeRuntimeStatus, NodeSelector, Removal, Rollout, Scheduling, is_default,
};

pub use resource::{NodeRuntime, NodeRuntimeSpec};

#[allow(missing_docs, reason = "kube's derive leaves the fields of NodeRuntime undocumented")]
#[allow(clippy::duplicated_attributes, reason = "columns repeat their types")]
mod resource {
    use super::*;

    /// A container runtime, and the nodes that should have it.
    #[derive(CustomResource, Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
    #[kube(
        group = "shimwright.dev",
        version = "v1alpha1",
        kind = "NodeRuntime",
        category = "shimwright",
        doc = "A container runtime to put on nodes. Whoever can write one is root on those nodes.",
        status = "NodeRuntimeStatus",
        derive = "PartialEq",
        printcolumn(
            name = "Ready",
            type_ = "string",
            json_path = ".status.conditions[?(@.type=='Ready')].status"
        ),
        printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes.total"),
        printcolumn(name = "Up-to-date", type_ = "integer", json_path = ".status.nodes.updated"),
        printcolumn(name = "Available", type_ = "integer", json_path = ".status.nodes.ready"),
        printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
        printcolumn(
            name = "Revision",
            type_ = "string",
            json_path = ".status.revision",
            priority = 1
        ),
        printcolumn(
            name = "Classes",
            type_ = "string",
            json_path = ".status.runtimeClasses",
            priority = 1
        ),
        printcolumn(
            name = "Status",
            type_ = "string",
            json_path = ".status.conditions[?(@.type=='Ready')].message"
        )
    )]
    #[serde(rename_all = "camelCase")]
    #[schemars(extend("x-kubernetes-validations" = crate::validation::spec_rules()))]
    #[non_exhaustive]
    pub struct NodeRuntimeSpec {
        /// The nodes to install on. Absent: every Linux node.
        #[serde(default, skip_serializing_if = "is_default")]
        pub node_selector: NodeSelector,
        /// The runtime's files. All that match a node are unpacked, in order, into one directory.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 32))]
        pub artifacts: Vec<Artifact>,
        /// The RuntimeClasses to create, each with its handler.
        #[schemars(
            length(min = 1, max = 64),
            extend(
                "x-kubernetes-list-type" = "map",
                "x-kubernetes-list-map-keys" = ["name"],
                "x-kubernetes-validations" = crate::validation::class_list_rules(),
            )
        )]
        pub classes: Vec<Class>,
        /// How fast a change may spread. Editing it touches no node.
        #[serde(default, skip_serializing_if = "is_default")]
        pub rollout: Rollout,
        /// What happens when the runtime is deleted, a class is dropped, or a node leaves the selector.
        #[serde(default, skip_serializing_if = "is_default")]
        pub removal: Removal,
        /// How pods find the nodes that have the runtime.
        #[serde(default, skip_serializing_if = "is_default")]
        pub scheduling: Scheduling,
    }
}
