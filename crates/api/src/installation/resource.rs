//! `NodeInstallation`: the operator's assignments for one node, and the installer's reports.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::installation::assignment::Assignment;
use crate::installation::probe_pods::{MAX_PROBES, ProbeAnswer, ProbeRequest};
use crate::installation::report::RuntimeReport;
use crate::types::text::{Message, Name, Text};

pub use derived::{NodeInstallation, NodeInstallationSpec};

/// The newest format of [`NodeInstallationSpec`] that this release understands.
pub const FORMAT_VERSION: i32 = 1;

#[allow(missing_docs, reason = "kube's derive leaves the fields of NodeInstallation undocumented")]
#[allow(clippy::duplicated_attributes, reason = "columns repeat their types")]
mod derived {
    use super::*;

    /// The runtimes that are assigned to one node. Only the operator writes it.
    #[derive(
        CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema,
    )]
    #[kube(
        group = "shimwright.dev",
        version = "v1alpha1",
        kind = "NodeInstallation",
        category = "shimwright",
        doc = "The runtimes of the node of the same name. Written by Shimwright, for you to read.",
        status = "NodeInstallationStatus",
        derive = "PartialEq",
        printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
        printcolumn(name = "Runtimes", type_ = "string", json_path = ".status.summary")
    )]
    #[non_exhaustive]
    #[serde(rename_all = "camelCase")]
    pub struct NodeInstallationSpec {
        /// The format of this spec. An installer that knows only an older one starts no change, and
        /// reports that.
        #[serde(default)]
        pub format_version: i32,
        /// One assignment for each runtime. The installer leaves alone a runtime that is not
        /// listed.
        #[serde(default)]
        #[schemars(
            length(max = 64),
            extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"])
        )]
        pub runtimes: Vec<Assignment>,
        /// An answer to each of `status.probes` whose container will not start.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = MAX_PROBES))]
        pub probes: Vec<ProbeAnswer>,
    }
}

impl NodeInstallationSpec {
    /// A spec with these assignments, in this release's format.
    pub fn new(runtimes: Vec<Assignment>) -> Self {
        Self { format_version: FORMAT_VERSION, runtimes, probes: Vec::new() }
    }

    /// The assignment for one runtime.
    pub fn runtime(&self, name: &Name) -> Option<&Assignment> {
        self.runtimes.iter().find(|assignment| assignment.name == *name)
    }
}

/// What the node's installer reports.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeInstallationStatus {
    /// The last generation of the spec that the installer has finished acting on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The boot during which the proofs were made. They do not count after a reboot.
    #[serde(default, rename = "bootID", skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<Text>,
    /// The newest format of the spec that the installer understands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format_version: Option<i32>,
    /// Each runtime and its phase, in one line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Message>,
    /// One report for each runtime of the spec.
    #[serde(default)]
    #[schemars(
        length(max = 64),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"])
    )]
    pub runtimes: Vec<RuntimeReport>,
    /// The Pods that the installer is waiting for, to prove the change that is under way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PROBES))]
    pub probes: Vec<ProbeRequest>,
}

impl NodeInstallationStatus {
    /// The report about one runtime.
    pub fn runtime(&self, name: &Name) -> Option<&RuntimeReport> {
        self.runtimes.iter().find(|report| report.name == *name)
    }
}
