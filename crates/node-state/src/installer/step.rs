//! The installer's jobs, each with what it is for.

use std::sync::Arc;

use shimwright_api::{Assignment, NodeInstallationStatus, Pin, RuntimeRevision, State};

use crate::installer::entry::Check;
use crate::installer::protocol::{Job, Restart};
use crate::installer::state::InstallerState;

/// A job, with what it is for.
#[derive(Debug, Clone)]
pub(super) enum Step {
    Report(NodeInstallationStatus),
    /// Reports that a turn begins. Until the operator sees that report it may take the turn back,
    /// so `then` runs only if the API server's answer shows the assignments unchanged. Otherwise
    /// the state goes back to `before`.
    Announce {
        status: NodeInstallationStatus,
        before: Box<InstallerState>,
        then: Box<Step>,
    },
    Fetch(Assignment, Vec<Pin>),
    Apply(Vec<Assignment>),
    Repair(Assignment, Restart),
    Verify(Assignment),
    Check(Assignment, Check),
    Inspect(Vec<RuntimeRevision>),
}

impl Step {
    pub(super) fn job(&self) -> Job {
        match self.clone() {
            Self::Report(status) | Self::Announce { status, .. } => Job::Report(status),
            Self::Check(assignment, Check::Requirements) => Job::CheckRequirements(assignment),
            Self::Check(assignment, Check::Pods) => Job::CheckPods(assignment),
            Self::Verify(assignment) | Self::Check(assignment, Check::SecondProof) => Job::Verify(
                assignment.name,
                (assignment.state == State::Present).then_some(assignment.revision),
            ),
            Self::Fetch(mut assignment, images) => {
                // Use the digests that the download found, since a tag may have moved meanwhile.
                assignment.payload =
                    Arc::new(Arc::unwrap_or_clone(assignment.payload).pinned(&images));
                Job::Fetch(assignment)
            }
            Self::Apply(batch) => Job::Apply(batch),
            Self::Repair(assignment, restart) => Job::Repair(assignment.name, restart),
            Self::Inspect(serving) => Job::Inspect(serving),
        }
    }
}
