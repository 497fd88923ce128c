//! What the installer remembers about keeping one runtime working. `repairs` acts on it.

use std::time::{Duration, Instant};

use shimwright_api::{Assignment, Phase, Reason, RuntimeReport};

use crate::installer::due::Due;
use crate::installer::protocol::Failure;

/// How long the node may fail to answer before that counts. After a boot, the daemon, the service
/// manager and the kubelet may each be slow.
const NODE_PATIENCE: Duration = Duration::from_secs(300);
/// The shortest and the longest wait between tries at a node that does not answer. Within those
/// bounds the wait equals the time without an answer so far, so it doubles.
const ASK_NODE_AGAIN: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(20)];

/// What to do next about a runtime in the node's record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Chore {
    /// Put back what is missing, if that needs no restart.
    Repair,
    /// Prove the runtime by running something under it.
    Verify,
}

/// What is remembered of one runtime's repairs.
#[derive(Debug, Clone, Default)]
pub(super) struct Upkeep {
    pub(super) next: Option<Due<Chore>>,
    /// Whether this process has yet to look at the runtime. A proof from before it started may be
    /// stale.
    is_unseen: bool,
    /// Whether the runtime must pass a proof before it is served again, as after a failed one.
    /// Intact files are then not enough.
    pub(super) needs_proof: bool,
    /// Whether a repair's restart took the daemon down. No later repair may then restart it.
    pub(super) must_not_restart: bool,
    /// Whether the runtime has yet to be served since the node booted.
    is_after_boot: bool,
    pub(super) failures: u32,
    /// Since when the node has failed to answer.
    pub(super) unanswered_since: Option<Instant>,
    pub(super) drift: Option<Drift>,
}

#[derive(Debug, Clone)]
pub(super) struct Drift {
    /// What had changed. It is cleared once the repair has succeeded.
    pub(super) how: Option<String>,
    pub(super) found: Instant,
    /// How many times drift has been found, each less than `DRIFT_MEMORY` after the last.
    pub(super) count: u32,
}

impl Upkeep {
    /// Starts the upkeep of a runtime that has no report. The record is checked first only if the
    /// assignment is held. Otherwise its turn will show what the node has.
    pub(super) fn new(assignment: &Assignment) -> Self {
        Self { is_unseen: assignment.hold.is_some(), needs_proof: true, ..Self::default() }
    }

    /// Starts the upkeep of a runtime on which an earlier installer has reported.
    pub(super) fn after(report: &RuntimeReport) -> Self {
        let is_unproven = report.proven.is_none();
        let was_in_place = matches!(report.phase, Phase::Installed | Phase::Installing)
            || report.reason == Some(Reason::Drifted);
        Self {
            is_unseen: true,
            needs_proof: is_unproven && !was_in_place,
            must_not_restart: is_unproven && report.reason == Some(Reason::RestartFailed),
            ..Self::default()
        }
    }

    /// Notes that the node has booted. That allows restarts again, since what kept the daemon from
    /// starting may be gone.
    pub(super) fn booted(&mut self) {
        self.must_not_restart = false;
        self.is_after_boot = true;
    }

    /// Whether repairs wait for the operator to lift `holdRepairs`. The repair after a boot does
    /// not: every pod is starting then, and the operator that would lift the hold may be among them.
    pub(super) fn is_held_by(&self, assignment: &Assignment) -> bool {
        assignment.hold_repairs && !self.is_after_boot
    }

    pub(super) fn look_again(&mut self) {
        self.is_unseen |= self.next.is_none();
    }

    pub(super) fn look_once(&mut self, now: Instant) {
        if std::mem::take(&mut self.is_unseen) {
            self.next = Some(Due { work: Chore::Repair, at: now });
        }
    }

    /// Notes that nothing is left to do. How often the runtime has drifted is still remembered.
    pub(super) fn reset(&mut self) {
        let drift = self.drift.take().map(|drift| Drift { how: None, ..drift });
        *self = Self { drift, ..Self::default() };
    }

    /// Whether a failure is only that the node does not answer, and has not lasted long enough to
    /// count. The first such failure starts the clock.
    pub(super) fn excuses(&mut self, failure: &Failure, now: Instant) -> bool {
        failure.reason == Reason::NodeError
            && now - *self.unanswered_since.get_or_insert(now) < NODE_PATIENCE
    }

    pub(super) fn next_question(&self, now: Instant) -> Instant {
        let [shortest, longest] = ASK_NODE_AGAIN;
        now + (now - self.unanswered_since.unwrap_or(now)).clamp(shortest, longest)
    }
}
