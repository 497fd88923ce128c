//! What an installer reports about one runtime.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::installation::assignment::{Assignment, State};
use crate::installation::equipment::Equipment;
use crate::installation::failure_logs::FailureLogs;
use crate::installation::payload::Payload;
use crate::installation::proof::Proof;
use crate::status::phase::Phase;
use crate::types::explanation::Explanation;
use crate::types::pin::Pin;
use crate::types::serialization::{display_as_serialized, is_default};
use crate::types::text::{Message, Name, ResourceName, Revision, Text};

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
    /// The retry annotation of the assignment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Text>,
    /// The handlers that the classes' selectors left out of the assignment.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub unselected: Vec<Name>,
    /// The `turn` that the installer has last finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_turn: Option<Time>,
    /// The last turn in which the files were downloaded, under the hold Fetch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fetched_turn: Option<Time>,
    /// The digests that the images had in `fetchedTurn`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub images: Vec<Pin>,
    /// Whether the node asks for another turn, because a new attempt might succeed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wants_turn: bool,
    /// Whether a repair needs a restart, and so a `repairTurn`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wants_repair: bool,
    /// The last `repairTurn` that has ended, whether or not the repair worked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repaired_turn: Option<Time>,
    /// Why the runtime has failed or is waiting, for programs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// Why the runtime has failed or is waiting, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
    /// After a failure or drift: what the node serves now, and whether it tries again. It is shown
    /// after `message`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outlook: Option<Message>,
    /// What was printed at the failure, for as long as the failure stands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logs: Option<Box<FailureLogs>>,
    /// On an Ineligible node: the device or the program of `spec.requires` that the node lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<Box<Equipment>>,
    /// With the reason Drifted: whether the repair is put off, because drift keeps coming back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_drifting: bool,
    /// The resource that the node has stopped offering, and whose pods it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withdrawn: Option<ResourceName>,
    /// The pods that started under the runtime's default handler or snapshotter, and that the
    /// change waits for, as `namespace/name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = RuntimeReport::MAX_PODS))]
    pub pods_to_replace: Option<Vec<Text>>,
    /// With a default class: how many pods that name no class started before it was installed, and
    /// so do not run under it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub older_pods: Option<i32>,
    /// What the node serves now. After a failed upgrade, that is the previous revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proven: Option<Proven>,
    /// How and when `proven` was proven. A reboot or a repair does not replace it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Box<Proof>>,
}

impl RuntimeReport {
    /// The most pods that a report lists.
    pub const MAX_PODS: usize = 1024;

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
            outlook: None,
            logs: None,
            missing: None,
            keeps_drifting: false,
            withdrawn: None,
            pods_to_replace: None,
            older_pods: None,
            proven: None,
            proof: None,
        }
    }

    /// The message, if there is one, with its outlook.
    pub fn explanation(&self) -> Option<Explanation> {
        let message = self.message.as_ref()?.to_string();
        Some(Explanation { message, outlook: self.outlook.clone() })
    }

    /// The withheld handlers: those that have passed the proof, and that the installer has since
    /// taken out of `proven` so that they get no new pods.
    pub fn withheld(&self) -> impl Iterator<Item = &Name> {
        let proofs = self.proof.iter().flat_map(|proof| &proof.handlers);
        let is_left_out = |handler: &&Name| {
            self.proven.as_ref().is_some_and(|proven| !proven.handlers.contains(handler))
        };
        proofs.filter_map(|proof| proof.handler.as_ref()).filter(is_left_out)
    }

    /// Whether this report is about `assignment`, and not about an earlier one.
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
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Proven {
    /// The revision.
    pub revision: Revision,
    /// The revision's handlers.
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "set"))]
    pub handlers: Vec<Name>,
    /// Whether the node has the revision without its default handler and snapshotter.
    #[serde(default, skip_serializing_if = "is_default")]
    pub defaults_withdrawn: bool,
}

impl Proven {
    /// The revision of `payload`, with every one of its handlers.
    pub fn of(payload: &Payload) -> Self {
        let handlers = payload.handlers.iter().map(|handler| handler.name.clone()).collect();
        Self {
            revision: payload.revision(),
            handlers,
            defaults_withdrawn: payload.defaults_withdrawn,
        }
    }

    /// Whether this is `revision`, with any defaults of its in force.
    pub fn is_in_force(&self, revision: &Revision) -> bool {
        self.revision == *revision && !self.defaults_withdrawn
    }
}

/// Why a runtime has failed on a node, or is waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Reason {
    /// Pods still use a handler that is to be taken out, or a resource whose files are to change.
    PodsRunning,
    /// Someone removed or changed what was installed, and the installer is repairing it.
    Drifted,
    /// The node has no service manager, so a person must restart it.
    RestartNeeded,
    /// Shimwright cannot put this runtime on this node.
    Unsupported,
    /// The node fails `requires`.
    RequirementUnmet,
    /// An artifact could not be fetched.
    DownloadFailed,
    /// A server has a rate limit. The node waits for as long as the server asks.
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
    /// A service did not start, or did not stay up.
    ServiceFailed,
    /// An artifact cannot be unpacked, or lacks a file that a class names.
    BadArtifact,
    /// The node's config cannot be edited, or already has the handler.
    ConfigRefused,
    /// The new config failed on a throwaway copy of the container runtime.
    RehearsalFailed,
    /// The container runtime did not come back with the new config.
    RestartFailed,
    /// A handler did not pass its proof, a check failed, or a device is missing.
    ProofFailed,
    /// A change could not be undone. The node needs attention.
    RestoreFailed,
    /// The node's disk, service manager or container runtime did not do its part.
    NodeError,
    /// A reason that a newer installer gave, and this release does not know.
    #[serde(other)]
    Unknown,
}

display_as_serialized!(Reason);
