//! How long to wait for a daemon that is being restarted. No I/O.
//!
//! Undoing a restart that was about to work costs a second outage, so the wait goes on for as long
//! as anything moves, and ends early only on a real failure.

use std::time::Duration;

/// A daemon that does nothing this long is stuck. A node turns NotReady about 30 s after CRI dies,
/// and the way back must fit in as well.
pub(super) const QUIET: Duration = Duration::from_secs(12);
/// A distribution may wait for a whole control plane before it starts its containerd.
pub(super) const QUIET_EMBEDDED: Duration = Duration::from_secs(90);
/// For a daemon that is busy all the time, and for the way back, which has no alternative.
pub(super) const LONGEST: Duration = Duration::from_secs(300);

/// What the new daemon says to CRI's `Status`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cri {
    Answers,
    Silent,
    LoadingPods,
    NotServed,
}

/// What the service manager shows of the restart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    /// It is still stopping the old daemon, or starting the new one.
    JobRuns,
    /// The job is done, and the service's process has used this many clock ticks.
    Runs {
        cpu: u64,
    },
    Exited,
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Failure {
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
pub(super) enum Verdict {
    Up,
    Wait,
    Failed(Failure),
}

pub(super) struct Progress {
    quiet: Duration,
    last_movement: Duration,
    last_cpu: Option<u64>,
}

impl Progress {
    pub(super) fn new(quiet: Duration) -> Self {
        Self { quiet, last_movement: Duration::ZERO, last_cpu: None }
    }

    /// `elapsed` counts from the request to restart.
    pub(super) fn judge(&mut self, cri: Cri, unit: Unit, elapsed: Duration) -> Verdict {
        let has_worked = match unit {
            Unit::Runs { cpu } => self.last_cpu.replace(cpu).is_some_and(|last| last != cpu),
            Unit::JobRuns | Unit::Exited | Unit::Unknown => false,
        };
        if has_worked || unit == Unit::JobRuns || cri == Cri::LoadingPods {
            self.last_movement = elapsed;
        }
        match (cri, unit) {
            (Cri::Answers, _) => Verdict::Up,
            (Cri::NotServed, _) => Verdict::Failed(Failure::NotServed),
            (_, Unit::Exited) => Verdict::Failed(Failure::Exited),
            _ if elapsed > LONGEST => Verdict::Failed(Failure::TooLong),
            _ if elapsed > self.last_movement + self.quiet => {
                Verdict::Failed(Failure::Stuck(self.quiet))
            }
            _ => Verdict::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which the wait ends, and how.
    fn end_of(seen_at: impl Fn(u64) -> (Cri, Unit)) -> (u64, Verdict) {
        let mut progress = Progress::new(QUIET);
        let mut verdicts = (0..).map(|second| {
            let (cri, unit) = seen_at(second);
            (second, progress.judge(cri, unit, Duration::from_secs(second)))
        });
        verdicts.find(|(_, verdict)| *verdict != Verdict::Wait).unwrap()
    }

    #[test]
    fn a_slow_start_is_waited_for_whichever_way_it_shows_progress() {
        let signs: [fn(u64) -> (Cri, Unit); 3] = [
            |_| (Cri::Silent, Unit::JobRuns),
            |second| (Cri::Silent, Unit::Runs { cpu: second / 5 }),
            |_| (Cri::LoadingPods, Unit::Unknown),
        ];
        for sign in signs {
            let slow =
                |second| if second < 200 { sign(second) } else { (Cri::Answers, Unit::Unknown) };
            assert_eq!(end_of(slow), (200, Verdict::Up));
            assert_eq!(end_of(sign), (301, Verdict::Failed(Failure::TooLong)));
        }
    }

    #[test]
    fn silence_counts_from_the_end_of_the_job() {
        let idle_after_a_slow_stop = |second: u64| {
            (Cri::Silent, if second <= 40 { Unit::JobRuns } else { Unit::Runs { cpu: 7 } })
        };
        assert_eq!(end_of(idle_after_a_slow_stop), (53, Verdict::Failed(Failure::Stuck(QUIET))));
    }

    #[test]
    fn a_real_failure_ends_the_wait_at_once() {
        assert_eq!(end_of(|_| (Cri::Silent, Unit::Exited)), (0, Verdict::Failed(Failure::Exited)));
        let no_cri = end_of(|_| (Cri::NotServed, Unit::JobRuns));
        assert_eq!(no_cri, (0, Verdict::Failed(Failure::NotServed)));
    }
}
