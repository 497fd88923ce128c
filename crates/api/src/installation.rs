//! `NodeInstallation`: the operator's orders for one node, and the installer's answer.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Message, Name, Payload, Phase, Pin, ProbeAnswer, ProbeRequest, Proof, ResourceName, Revision,
    Text,
};

pub use resource::{NodeInstallation, NodeInstallationSpec};

/// The newest form of [`NodeInstallationSpec`] that this release understands.
pub const FORMAT_VERSION: i32 = 1;
/// How many probe Pods a node may ask for at once.
pub const MAX_PROBES: usize = 16;
/// Of how many built images the digest is kept.
pub const MAX_BUILT_IMAGES: usize = 64;

#[allow(missing_docs, reason = "kube's derive leaves the fields of NodeInstallation undocumented")]
#[allow(clippy::duplicated_attributes, reason = "columns repeat their types")]
mod resource {
    use super::*;

    /// Every runtime that is cleared for one node. Only the operator writes it.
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
        /// An installer that understands only an older form does nothing, and says so.
        #[serde(default)]
        pub format_version: i32,
        /// The installer does nothing about a runtime that is not listed.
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
    /// Orders in this release's form.
    pub fn new(runtimes: Vec<Assignment>) -> Self {
        Self { format_version: FORMAT_VERSION, runtimes, probes: Vec::new() }
    }

    /// The orders about one runtime.
    pub fn runtime(&self, name: &Name) -> Option<&Assignment> {
        self.runtimes.iter().find(|each| each.name == *name)
    }
}

impl NodeInstallationStatus {
    /// The report about one runtime.
    pub fn runtime(&self, name: &Name) -> Option<&RuntimeReport> {
        self.runtimes.iter().find(|each| each.name == *name)
    }
}

/// The orders about one runtime.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Assignment {
    /// The NodeRuntime's name.
    pub name: Name,
    /// Whether the node should have it.
    pub state: State,
    /// The payload's revision.
    pub revision: Revision,
    /// The NodeRuntime's retry annotation. A failed revision is tried again when it changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Text>,
    /// When the node was last given a turn to carry this out. It tries once in each turn.
    pub turn: Time,
    /// While this is set, the installer changes nothing that is live.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// When the node was last cleared to restart its container runtime, to put back what it had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair_turn: Option<Time>,
    /// The turn ends with a second proof, this long after the first.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    #[schemars(with = "i32")]
    pub min_ready_seconds: u32,
    /// The module images that builds have pushed. The node loads such a digest wherever its tag leads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_BUILT_IMAGES))]
    pub built_images: Vec<Pin>,
    /// What reaches the node: the spec's part for it, with its images pinned.
    // Many nodes share one. The API server neither checks it nor tracks its fields at each write.
    #[schemars(schema_with = "opaque")]
    pub payload: Arc<Payload>,
}

fn opaque(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "x-kubernetes-map-type": "atomic"})
}

impl Assignment {
    /// Orders to install a payload.
    pub fn new(name: Name, payload: Payload, turn: Time) -> Self {
        let (state, revision) = (State::Present, payload.revision());
        let payload = Arc::new(payload);
        Self {
            name,
            state,
            revision,
            retry: None,
            turn,
            hold: None,
            repair_turn: None,
            min_ready_seconds: 0,
            built_images: Vec::new(),
            payload,
        }
    }

    /// The handlers that the classes' selectors leave out.
    pub fn unselected(&self) -> impl Iterator<Item = &Name> {
        self.payload.unselected.iter().map(|it| &it.name)
    }

    /// Whether both ask for the same thing, in whichever turn.
    pub fn is_same_work(&self, other: &Self) -> bool {
        (&self.name, self.state, &self.revision, &self.retry)
            == (&other.name, other.state, &other.revision, &other.retry)
            && self.unselected().eq(other.unselected())
    }
}

/// What orders wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Hold {
    /// The node has its turn, and is only to get the files, and resolve any tag.
    Fetch,
    /// The node has its turn, and is being drained.
    Drain,
    /// The node lost its turn before it began, and needs another.
    Turn,
}

/// Whether a node should have a runtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    /// Install it, and keep it.
    Present,
    /// Take it off.
    Absent,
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
    /// The newest form of the spec that the installer understands.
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

/// Where one runtime stands on the node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RuntimeReport {
    /// The NodeRuntime's name.
    pub name: Name,
    /// The phase of `revision`.
    pub phase: Phase,
    /// The revision that was asked for.
    pub revision: Revision,
    /// The retry annotation that it was asked for with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Text>,
    /// The handlers that the classes' selectors left out of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub unselected: Vec<Name>,
    /// The last turn that has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_turn: Option<Time>,
    /// The last turn in which the files were got, under the hold Fetch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fetched_turn: Option<Time>,
    /// The digests that the images had then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub images: Vec<Pin>,
    /// Whether another try might now end otherwise.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub wants_turn: bool,
    /// Whether putting back what the node had needs a restart, and so a `repairTurn`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub wants_repair: bool,
    /// The last `repairTurn` that has ended, whether or not the repair worked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repaired_turn: Option<Time>,
    /// Why it has failed or is waiting, for programs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// Why it has failed or is waiting, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
    /// The resource that the node has stopped offering, and whose pods it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withdrawn: Option<ResourceName>,
    /// What the node serves now. After a failed upgrade, that is the revision before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proven: Option<Proven>,
    /// How that was shown, and when. A reboot or a repair does not replace it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Box<Proof>>,
}

impl RuntimeReport {
    /// A report on `assignment`, with no reason and no proof.
    pub fn new(assignment: &Assignment, phase: Phase) -> Self {
        Self {
            name: assignment.name.clone(),
            phase,
            revision: assignment.revision.clone(),
            retry: assignment.retry.clone(),
            unselected: assignment.unselected().cloned().collect(),
            finished_turn: None,
            fetched_turn: None,
            images: Vec::new(),
            wants_turn: false,
            wants_repair: false,
            repaired_turn: None,
            reason: None,
            message: None,
            withdrawn: None,
            proven: None,
            proof: None,
        }
    }

    /// Whether this report is about those orders, and not earlier ones.
    pub fn answers(&self, assignment: &Assignment) -> bool {
        let about_removal = matches!(
            self.phase,
            Phase::WaitingToUninstall | Phase::Uninstalling | Phase::FailedToUninstall
        );
        self.revision == assignment.revision
            && self.retry == assignment.retry
            && self.unselected.iter().eq(assignment.unselected())
            && about_removal == (assignment.state == State::Absent)
    }
}

/// A revision that was seen to work on the node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Proven {
    /// The revision.
    pub revision: Revision,
    /// Its handlers.
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "set"))]
    pub handlers: Vec<Name>,
}

impl Proven {
    /// The claim that every handler of `payload` works.
    pub fn of(payload: &Payload) -> Self {
        let handlers = payload.handlers.iter().map(|handler| handler.name.clone()).collect();
        Self { revision: payload.revision(), handlers }
    }
}

/// Why a runtime has failed on a node, or is waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Reason {
    /// Pods still use a handler that is to be taken out, or a resource whose files are to change.
    PodsRunning,
    /// Someone removed or changed what was installed. It is being put back.
    Drifted,
    /// The node has no service manager, so a person must restart it.
    RestartNeeded,
    /// Shimwright cannot put this runtime on this node.
    Unsupported,
    /// The node fails `requires`.
    RequirementUnmet,
    /// An artifact could not be fetched.
    DownloadFailed,
    /// A server has a rate limit. The node waits for as long as that asks.
    RateLimited,
    /// The registry has no module image for the node's kernel.
    ImageMissing,
    /// A kernel module could not be loaded.
    ModuleFailed,
    /// A kernel module is in use, and so was not unloaded.
    ModuleBusy,
    /// An artifact does not have its digest.
    DigestMismatch,
    /// An image has no signature by the key that was given.
    SignatureInvalid,
    /// A hook failed, or took too long.
    HookFailed,
    /// A snapshotter did not start, or does not serve containerd.
    SnapshotterFailed,
    /// An artifact cannot be unpacked, or lacks a file that a class names.
    BadArtifact,
    /// The node's config cannot be edited, or already has the handler.
    ConfigRefused,
    /// The new config failed on a throwaway copy of the container runtime.
    RehearsalFailed,
    /// The container runtime did not come back with the new config.
    RestartFailed,
    /// A handler did not pass its proof, or a device is missing.
    ProofFailed,
    /// A change could not be undone. The node needs attention.
    RestoreFailed,
    /// The node's disk, service manager or container runtime did not do its part.
    NodeError,
    /// A reason that a newer installer gave, and this release does not know.
    #[serde(other)]
    Unknown,
}

crate::display_as_serialized!(Reason);
