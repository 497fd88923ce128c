//! Decides when the guard kills an installer whose heartbeat has stopped.

use std::time::Duration;

/// An installer that has been frozen or blocked this long with CRI down is killed, since it holds
/// the lock.
const STUCK: Duration = Duration::from_secs(8);

/// The same limit for an installer that may only be slow. While CRI answers there is no hurry, and
/// the installer may be waiting for a slow disk. A runnable one is waiting for a processor, as when a
/// proof's virtual machine boots on a small node, and CRI is slow for the same reason.
const STUCK_IF_ONLY_SLOW: Duration = Duration::from_secs(60);

/// What the guard makes of an installer that lives, and whose heartbeat is silent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SilenceVerdict {
    /// The installer may yet go on.
    Wait,
    /// The installer is killed, unless the daemon answers CRI.
    StuckUnlessCriAnswers,
    /// The installer is killed.
    Stuck,
}

impl SilenceVerdict {
    /// Judges a `silence` of this length. `is_runnable` says whether the installer only waits for a
    /// processor, and is called only if that matters.
    pub fn of(silence: Duration, is_runnable: impl FnOnce() -> bool) -> Self {
        if silence > STUCK_IF_ONLY_SLOW {
            Self::Stuck
        } else if silence <= STUCK || is_runnable() {
            Self::Wait
        } else {
            Self::StuckUnlessCriAnswers
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SilenceVerdict::{Stuck, StuckUnlessCriAnswers, Wait};
    use super::*;

    /// The verdicts just before and just after each limit.
    fn verdicts(is_runnable: bool) -> [SilenceVerdict; 4] {
        [8, 9, 60, 61]
            .map(|seconds| SilenceVerdict::of(Duration::from_secs(seconds), || is_runnable))
    }

    #[test]
    fn a_frozen_installer_is_killed_after_seconds_only_if_cri_is_down() {
        assert_eq!(verdicts(false), [Wait, StuckUnlessCriAnswers, StuckUnlessCriAnswers, Stuck]);
    }

    #[test]
    fn an_installer_that_waits_for_a_processor_gets_a_minute() {
        assert_eq!(verdicts(true), [Wait, Wait, Wait, Stuck]);
    }
}
