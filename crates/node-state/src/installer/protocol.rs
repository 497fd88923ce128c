//! What an [`Installer`](super::Installer) is told, and what it asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use shimwright_api::{
    Assignment, Equipment, FailureLogs, Message, Name, NodeInstallationStatus, Payload, Pin, Proof,
    Proven, Reason, ResourceName, Revision, RuntimeRevision, Text,
};
use shimwright_node_plan::logs::{Effect, clean, shortened};

use crate::installer::assignments::Assignments;

/// Something that has happened.
#[derive(Debug, Clone)]
pub enum Event {
    /// The watch has shown the NodeInstallation.
    Assignments(Assignments),
    /// The status on the API server cannot be read, and must be written again.
    StatusDamaged,
    /// The job has put requests for probe Pods in the status, so the status must be written again
    /// to clear them.
    ProbesRequested,
    /// The time that `Installer::next_due` gave has come.
    Tick,
    /// Something on the node has changed, or the last inspection was long ago.
    MayHaveDrifted,
    /// A download has ended, with the digests of its images.
    Downloaded(DownloadId, Result<Vec<Pin>, Failure>),
    /// The job has ended.
    Finished(Outcome),
    /// The installer is to report on the job that is under way, and begin nothing else.
    Stop,
}

/// Something to do.
#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    /// Run the job to its end, and answer with [`Event::Finished`]. No other `Run` comes until
    /// then.
    Run(Job),
    /// Download in the background, and answer with [`Event::Downloaded`].
    Download(DownloadId, Download),
    /// Abandon a download. No answer is needed.
    Cancel(DownloadId),
    /// Delete what was downloaded for a runtime's earlier assignment, and has not been used.
    Discard(Name),
}

/// Identifies a download, so that the late result of a cancelled one is not taken for its
/// successor's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DownloadId(pub(super) u64);

/// What to download.
#[derive(Debug, Clone, PartialEq)]
pub enum Download {
    /// The files of an assignment's payload.
    Assigned(Name, Arc<Payload>),
    /// Whatever a repair of the runtime would need. Mostly that is nothing.
    Recorded(Name),
}

/// One call to the node or the API server.
#[derive(Debug, Clone, PartialEq)]
pub enum Job {
    /// Write the status. It ends with [`Outcome::Reported`] or [`Outcome::NotReported`].
    Report(NodeInstallationStatus),
    /// Find out whether the node meets `requires`. It ends with [`Outcome::Checked`].
    CheckRequirements(Assignment),
    /// Find out whether pods are in the way. It ends with [`Outcome::Checked`].
    CheckPods(Assignment),
    /// Unpack what was downloaded, and change nothing live. It ends with [`Outcome::Fetched`].
    Fetch(Assignment),
    /// Carry out these assignments in one transaction. It ends with [`Outcome::Applied`].
    Apply(Vec<Assignment>),
    /// Make the node match its record of the runtime again. It ends with [`Outcome::Repaired`].
    Repair(Name, Restart),
    /// Prove the revision of the runtime that is in the node's record. The second field is the
    /// assigned revision. Probe Pods are used only if the two are the same, since the operator
    /// makes those Pods from the assignment. It ends with [`Outcome::Verified`].
    Verify(Name, Option<Revision>),
    /// Compare the node with these revisions. It ends with [`Outcome::Inspected`].
    Inspect(Vec<RuntimeRevision>),
}

/// Whether a repair may restart the daemon.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    /// The node has a `repairTurn`.
    Allowed,
    /// A repair that needs a restart changes nothing, and fails with [`Reason::Drifted`].
    Forbidden,
}

/// How a [`Job`] ended.
#[derive(Debug, Clone)]
pub enum Outcome {
    /// The API server has the status.
    Reported {
        /// The generation of the spec that the API server had at that moment.
        generation: Option<i64>,
    },
    /// The API server may not have the status.
    NotReported,
    /// What is in the way, if anything.
    Checked(Result<(), Failure>),
    /// The digests of the images.
    Fetched(Result<Vec<Pin>, Failure>),
    /// One result for each assignment, in order.
    Applied(Vec<Result<Done, Failure>>),
    /// What the node serves now, or `None` if its record does not have the runtime.
    Repaired(Result<Option<Served>, Failure>),
    /// What passed its proof, or `None` if the node's record does not have the runtime.
    Verified(Result<Option<Served>, Failure>),
    /// How the node differs from the revisions that it should serve.
    Inspected(Findings),
}

/// An assignment that was carried out.
#[derive(Debug, Clone, Default)]
pub struct Done {
    /// The handlers that the node did not get.
    pub left_out: Option<LeftOut>,
    /// What was seen to work. A removal has none.
    pub proof: Option<Proof>,
}

/// A revision that the node has, and that has just passed a proof.
#[derive(Debug, Clone)]
pub struct Served {
    /// The revision and its handlers.
    pub proven: Proven,
    /// What was seen to work.
    pub proof: Proof,
}

/// What an inspection has found.
#[derive(Debug, Clone, Default)]
pub struct Findings {
    /// Each runtime that is no longer as it was installed, and how.
    pub drifted: BTreeMap<Name, String>,
    /// Each runtime with a class that was left out, and whose `requires` the node now meets.
    pub outgrown: BTreeSet<Name>,
    /// For each runtime with a default class: how many pods that name no class started before that
    /// class was installed.
    pub older_pods: BTreeMap<Name, usize>,
}

/// The handlers that an install left out, because the node fails their `requires`.
#[derive(Debug, Clone)]
pub struct LeftOut {
    /// The handlers' names.
    pub handlers: Vec<Name>,
    /// What the node lacks.
    pub message: Message,
}

/// Why a job or a download did not succeed.
#[derive(Debug, Clone)]
pub struct Failure {
    /// The cause, for programs.
    pub reason: Reason,
    /// The cause, for people.
    pub message: Message,
    /// What a turn that failed has left of its change.
    pub effect: Effect,
    /// What was printed on the node.
    pub logs: Option<Box<FailureLogs>>,
    /// With [`Reason::PodsRunning`]: the handlers whose pods are in the way.
    pub handlers: Box<[Name]>,
    /// With [`Reason::PodsRunning`]: the resource whose pods are in the way.
    pub resource: Option<ResourceName>,
    /// With [`Reason::PodsRunning`]: whether the pods are in the way even if they do not use the
    /// runtime, as of a restart of the daemon.
    pub is_for_bystanders: bool,
    /// With [`Reason::PodsRunning`]: the pods that started under a default that is given back.
    pub pods_to_replace: Box<[Text]>,
    /// With [`Reason::RequirementUnmet`]: what the whole runtime needs, and the node lacks.
    pub missing: Option<Box<Equipment>>,
    /// With [`Reason::RateLimited`]: how long the server is to be left alone.
    pub retry_after: Option<std::time::Duration>,
}

impl Failure {
    /// How long a cause may be, so that the report has room to say what follows from it.
    const MAX_CAUSE_CHARS: usize = 1500;

    /// A failure that has changed nothing, and names no handler and no resource. Secrets are
    /// hidden in its message, which may quote the daemon, a probe Pod's status or a config.
    pub fn new(reason: Reason, message: impl std::fmt::Display) -> Self {
        let cause = clean(&message.to_string());
        Self {
            reason,
            message: Message::clipped(shortened(&cause, Self::MAX_CAUSE_CHARS)),
            effect: Effect::default(),
            logs: None,
            handlers: Box::default(),
            resource: None,
            is_for_bystanders: false,
            pods_to_replace: Box::default(),
            missing: None,
            retry_after: None,
        }
    }
}
