//! The reasons of a runtime's conditions.

use std::fmt;

/// Why a condition is as it is. A status spells each variant as it stands here.
///
/// `docs/guides/troubleshooting.md` explains each one, and a test holds the page to this list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConditionReason {
    // Ready, Reconciling and Stalled share these.
    Proven,
    Installing,
    Uninstalling,
    JobRunning,
    Paused,
    OutsideWindow,
    AwaitingApproval,
    HeldForPods,
    NoNodes,
    NoEligibleNodes,
    FailedToInstall,
    FailedToUninstall,
    NodeSilent,
    InvalidSpec,
    Conflict,
    PodsRunning,
    JobFailed,
    ClassRefused,
    WriteRefused,
    NodeUnreadable,

    // NodesStuck has this one.
    StartupTaintStays,

    // UpcomingKernelsReady has these.
    Checked,
    Pending,
    Failed,
}

impl fmt::Display for ConditionReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}
