//! Which revisions a person has approved.
//!
//! The promote annotation holds one value, and stays behind when the spec moves on. So an approval
//! counts only once the status has tied it to a revision, in a write that is conditional on the
//! spec and the annotation that it was planned from.

use shimwright_api::{Revision, RevisionApproval, Text};

use crate::fleet::input::runtime::{Runtime, is_pinned};

/// A runtime's approvals, and what they mean for its target.
#[derive(Default)]
pub(crate) struct Approvals {
    /// The next value of `status.approvals`.
    pub(crate) to_record: Vec<RevisionApproval>,
    pub(crate) of_target: TargetApproval,
    /// Whether another revision has had the spec's `version`, which then approves nothing.
    pub(crate) is_version_reused: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum TargetApproval {
    #[default]
    Missing,
    /// The annotation approves the target, and the status does not say so yet.
    BeingRecorded,
    Recorded,
}

impl Approvals {
    pub(crate) fn of(runtime: &Runtime) -> Self {
        let mut approvals = Self { to_record: runtime.approvals.clone(), ..Self::default() };
        let (Some(spec), Some(target)) = (runtime.live_spec(), runtime.target()) else {
            return approvals;
        };
        if spec.rollout.canary.is_none() {
            return approvals;
        }
        // A revision that the whole fleet has run needs no approval when it comes back.
        let proven = runtime.proven.as_ref().map(|proven| &proven.hashed.revision);
        if let Some(proven) = proven {
            if approvals.to_record.iter().all(|entry| entry.revision != *proven) {
                approvals.to_record.push(RevisionApproval::pending(proven.clone(), None));
            }
            approvals.approve(proven);
        }
        // Until its tags are resolved, the spec has no revision to approve.
        if is_pinned(&target.payload) {
            approvals.add_target(runtime, &target.revision, spec.version.as_ref());
        }
        approvals.forget_oldest(&target.revision, proven, runtime.promote.as_ref());
        approvals
    }

    fn add_target(&mut self, runtime: &Runtime, revision: &Revision, version: Option<&Text>) {
        let has_version = |entry: &RevisionApproval| entry.version.as_ref() == version;
        if !self.to_record.iter().any(|entry| entry.revision == *revision && has_version(entry)) {
            self.to_record.push(RevisionApproval::pending(revision.clone(), version.cloned()));
        }
        self.is_version_reused = version.is_some()
            && self.to_record.iter().any(|entry| entry.revision != *revision && has_version(entry));
        let is_promoted = runtime.promote.as_ref().is_some_and(|value| {
            value.as_str() == revision.as_str() || Some(value) == version && !self.is_version_reused
        });
        let is_approved_in =
            |entries: &[RevisionApproval]| entries.iter().any(|entry| entry.approves(revision));
        if is_promoted || is_approved_in(&self.to_record) {
            self.approve(revision);
            self.of_target = if is_approved_in(&runtime.approvals) {
                TargetApproval::Recorded
            } else {
                TargetApproval::BeingRecorded
            };
        }
    }

    fn approve(&mut self, revision: &Revision) {
        for entry in &mut self.to_record {
            entry.approved |= entry.revision == *revision;
        }
    }

    /// Keeps the list within its limit. The entries of the version that the annotation names go
    /// late: without them, the annotation would approve the next revision of that version.
    fn forget_oldest(
        &mut self,
        target: &Revision,
        proven: Option<&Revision>,
        promote: Option<&Text>,
    ) {
        let rank = |entry: &RevisionApproval| {
            let is_in_use = entry.revision == *target || Some(&entry.revision) == proven;
            (is_in_use, promote.is_some() && entry.version.as_ref() == promote)
        };
        while self.to_record.len() > RevisionApproval::MAX_KEPT {
            let entries = self.to_record.iter().enumerate();
            let oldest = entries.min_by_key(|(_, entry)| rank(entry)).map_or(0, |(index, _)| index);
            self.to_record.remove(oldest);
        }
    }
}
