//! Decides how long to wait for a daemon that is being restarted. No I/O.
//!
//! Undoing a restart that was about to work costs a second outage, so the wait goes on for as long
//! as the daemon shows progress, and ends early only on a real failure.

use std::fmt::Debug;
use std::time::Duration;

/// A daemon that does nothing this long is stuck. A node turns NotReady about 30 s after CRI dies,
/// and the undo must fit into that time as well.
pub(super) const QUIET: Duration = Duration::from_secs(12);
/// [`QUIET`] for a distribution's containerd, which may start only after a whole control plane.
pub(super) const QUIET_EMBEDDED: Duration = Duration::from_secs(90);
/// The limit for a daemon that is busy all the time, and for an undo, which has no alternative.
pub(super) const LONGEST: Duration = Duration::from_secs(300);

/// What the new daemon says to CRI's `Status`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CriState {
    Answers,
    Silent,
    LoadingPods,
    NotServed,
}

/// What the service manager shows of the restart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum UnitState {
    /// The manager is still stopping the old daemon, or starting the new one.
    JobRuns,
    /// The job is done, and the service's process has used this many clock ticks.
    Runs {
        cpu: u64,
    },
    Exited,
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum RestartFailure {
    #[error("the daemon is running, but its CRI plugin is not")]
    NotServed,
    #[error("it exited")]
    Exited,
    #[error("CRI did not answer, and it did nothing for {} s", .0.as_secs())]
    Stuck(Duration),
    #[error("it was still starting after {} s", LONGEST.as_secs())]
    TooLong,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum WaitDecision {
    Up,
    Wait,
    Failed(RestartFailure),
}

/// Remembers when the restart last showed progress.
pub(super) struct RestartProgress {
    /// How long it may show none.
    quiet: Duration,
    last_movement: Duration,
    last_cpu: Option<u64>,
}

impl RestartProgress {
    pub(super) fn new(quiet: Duration) -> Self {
        Self { quiet, last_movement: Duration::ZERO, last_cpu: None }
    }

    /// Takes in one look at the daemon and its unit. `elapsed` counts from the request to restart.
    pub(super) fn judge(
        &mut self,
        cri: CriState,
        unit: UnitState,
        elapsed: Duration,
    ) -> WaitDecision {
        let has_worked = match unit {
            UnitState::Runs { cpu } => self.last_cpu.replace(cpu).is_some_and(|last| last != cpu),
            UnitState::JobRuns | UnitState::Exited | UnitState::Unknown => false,
        };
        if has_worked || unit == UnitState::JobRuns || cri == CriState::LoadingPods {
            self.last_movement = elapsed;
        }
        match (cri, unit) {
            (CriState::Answers, _) => WaitDecision::Up,
            (CriState::NotServed, _) => WaitDecision::Failed(RestartFailure::NotServed),
            (_, UnitState::Exited) => WaitDecision::Failed(RestartFailure::Exited),
            _ if elapsed > LONGEST => WaitDecision::Failed(RestartFailure::TooLong),
            _ if elapsed > self.last_movement + self.quiet => {
                WaitDecision::Failed(RestartFailure::Stuck(self.quiet))
            }
            _ => WaitDecision::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which the wait ends, and how. `seen_at` says what each second shows.
    fn end_of(seen_at: impl Fn(u64) -> (CriState, UnitState)) -> (u64, WaitDecision) {
        let mut progress = RestartProgress::new(QUIET);
        let mut decisions = (0..).map(|second| {
            let (cri, unit) = seen_at(second);
            (second, progress.judge(cri, unit, Duration::from_secs(second)))
        });
        decisions.find(|(_, decision)| *decision != WaitDecision::Wait).unwrap()
    }

    #[test]
    fn a_slow_start_is_waited_for_whichever_way_it_shows_progress() {
        let signs: [fn(u64) -> (CriState, UnitState); 3] = [
            |_| (CriState::Silent, UnitState::JobRuns),
            |second| (CriState::Silent, UnitState::Runs { cpu: second / 5 }),
            |_| (CriState::LoadingPods, UnitState::Unknown),
        ];
        for sign in signs {
            let slow = |second| {
                if second < 200 { sign(second) } else { (CriState::Answers, UnitState::Unknown) }
            };
            assert_eq!(end_of(slow), (200, WaitDecision::Up));
            assert_eq!(end_of(sign), (301, WaitDecision::Failed(RestartFailure::TooLong)));
        }
    }

    #[test]
    fn silence_counts_from_the_end_of_the_job() {
        let idle_after_a_slow_stop = |second: u64| {
            (
                CriState::Silent,
                if second <= 40 { UnitState::JobRuns } else { UnitState::Runs { cpu: 7 } },
            )
        };
        assert_eq!(
            end_of(idle_after_a_slow_stop),
            (53, WaitDecision::Failed(RestartFailure::Stuck(QUIET)))
        );
    }

    #[test]
    fn a_real_failure_ends_the_wait_at_once() {
        assert_eq!(
            end_of(|_| (CriState::Silent, UnitState::Exited)),
            (0, WaitDecision::Failed(RestartFailure::Exited))
        );
        let no_cri = end_of(|_| (CriState::NotServed, UnitState::JobRuns));
        assert_eq!(no_cri, (0, WaitDecision::Failed(RestartFailure::NotServed)));
    }
}
