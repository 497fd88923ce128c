//! Decides how long to wait for a daemon before it is restarted, and afterwards.
//!
//! Undoing a restart that was about to work costs a second outage, so the wait goes on for as long
//! as the daemon shows progress, and ends early only on a real failure.

use std::time::Duration;

use crate::sequence::Direction;

/// A daemon that does nothing this long is stuck. A node turns NotReady about 30 s after CRI dies,
/// and the undo must fit into that time as well.
const QUIET: Duration = Duration::from_secs(12);
/// [`QUIET`] for a distribution's containerd, which may start only after a whole control plane.
const QUIET_EMBEDDED: Duration = Duration::from_secs(90);
/// The limit for a daemon that is busy all the time, and for an undo, which has no alternative.
const LONGEST: Duration = Duration::from_secs(300);
/// Before a restart, a daemon that has done nothing for this long is not starting.
const IDLE: Duration = Duration::from_secs(1);
/// How long one busy process may take to finish its start before it is restarted.
const LET_START: Duration = Duration::from_secs(60);
/// [`LET_START`] for a daemon that may be crashing over and over. It is short, because CRI stays
/// down meanwhile.
const LET_START_IN_DOUBT: Duration = Duration::from_secs(5);

/// What the new daemon says to CRI's `Status`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CriState {
    /// The daemon gives its status.
    Answers,
    /// No new daemon listens yet, or it gives no answer.
    Silent,
    /// The daemon is still finding its pods again.
    LoadingPods,
    /// The daemon runs without its CRI plugin.
    NotServed,
}

/// What the service manager shows of the restart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UnitState {
    /// The manager is still stopping the old daemon, or starting the new one.
    JobRuns,
    /// The job is done, and the service has a process.
    Runs {
        /// The clock ticks that this process has used.
        cpu: u64,
    },
    /// The job is done, and the service has no process.
    Exited,
    /// The manager was not asked, or cannot tell.
    Unknown,
}

/// Why a restart has failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum RestartFailure {
    #[error("the daemon is running, but its CRI plugin is not")]
    NotServed,
    #[error("it exited")]
    Exited,
    #[error("it did not answer on its CRI socket, and did nothing for {} s", .0.as_secs())]
    Stuck(Duration),
    #[error("it was still starting after {} s", LONGEST.as_secs())]
    TooLong,
}

/// What follows one look at a restarting daemon.
#[derive(Debug, PartialEq, Eq)]
pub enum WaitDecision {
    /// The restart has worked.
    Up,
    /// The daemon may still come up, so it is looked at again.
    Wait,
    /// The restart has failed.
    Failed(RestartFailure),
}

/// Remembers when the restart last showed progress.
pub struct RestartProgress {
    direction: Direction,
    /// How long the restart may show no progress.
    quiet: Duration,
    last_movement: Duration,
    last_cpu: Option<u64>,
}

impl RestartProgress {
    /// A restart that has just been asked for. A service that `is_embedded` is a distribution's.
    pub fn new(direction: Direction, is_embedded: bool) -> Self {
        let quiet = match direction {
            Direction::Forward if is_embedded => QUIET_EMBEDDED,
            Direction::Forward => QUIET,
            Direction::Back => LONGEST,
        };
        Self { direction, quiet, last_movement: Duration::ZERO, last_cpu: None }
    }

    /// Takes in one look at the daemon and its unit. `elapsed` counts from the request to restart.
    pub fn judge(&mut self, cri: CriState, unit: UnitState, elapsed: Duration) -> WaitDecision {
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
            // During an undo an exit is no failure yet, since systemd's own next try is the last hope.
            (_, UnitState::Exited) if self.direction == Direction::Forward => {
                WaitDecision::Failed(RestartFailure::Exited)
            }
            _ if elapsed > LONGEST => WaitDecision::Failed(RestartFailure::TooLong),
            _ if elapsed > self.last_movement + self.quiet => {
                WaitDecision::Failed(RestartFailure::Stuck(self.quiet))
            }
            _ => WaitDecision::Wait,
        }
    }
}

/// Follows a daemon that takes no connections when it is due to be restarted, as after an installer
/// died during its restart. If containerd is told to stop while it connects to its shims, it deletes
/// the bundle of each one that it has not reached, and so loses that pod.
#[derive(Default)]
pub struct UnfinishedStart {
    last_seen: Option<UnitState>,
    last_movement: Duration,
    /// Whether the last two answers have shown one process.
    is_same_process: bool,
}

impl UnfinishedStart {
    /// Takes in one look at the daemon's unit. `elapsed` counts from the first look.
    pub fn is_worth_waiting_for(&mut self, unit: UnitState, elapsed: Duration) -> bool {
        if unit == UnitState::Unknown || self.last_seen != Some(unit) {
            self.last_movement = elapsed;
        }
        // On a slow node systemd may miss an answer, which says nothing against the daemon.
        if unit != UnitState::Unknown {
            self.is_same_process = match (self.last_seen.replace(unit), unit) {
                (Some(UnitState::Runs { cpu: earlier }), UnitState::Runs { cpu }) => cpu >= earlier,
                _ => false,
            };
        }
        let limit = if self.is_same_process { LET_START } else { LET_START_IN_DOUBT };
        elapsed < limit && elapsed < self.last_movement + IDLE
    }
}

/// How long after an outage of the daemon the kubelet may still be waiting to dial it again. A Pod
/// that comes sooner fails at once, and the kubelet then leaves it for over 10 s.
///
/// The kubelet's CRI client first waits 100 ms, and then 1.6 times as long each time, up to 3 s. Each
/// wait varies by up to a fifth.
pub fn kubelets_redial(outage: Duration) -> Duration {
    (Duration::from_millis(100) + outage.mul_f64(0.6)).min(Duration::from_secs(3)).mul_f64(1.2)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which the wait ends, and how. `seen_at` says what each second shows.
    fn end_of(seen_at: impl Fn(u64) -> (CriState, UnitState)) -> (u64, WaitDecision) {
        let mut progress = RestartProgress::new(Direction::Forward, false);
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
    fn an_undo_waits_through_an_exit_and_a_distribution_through_a_minute_of_silence() {
        let minute = Duration::from_secs(60);
        let mut undo = RestartProgress::new(Direction::Back, false);
        assert_eq!(undo.judge(CriState::Silent, UnitState::Exited, minute), WaitDecision::Wait);
        let mut embedded = RestartProgress::new(Direction::Forward, true);
        assert_eq!(
            embedded.judge(CriState::Silent, UnitState::Unknown, minute),
            WaitDecision::Wait
        );
    }

    /// After how many tenths of a second a start is given up. `seen_at` says what each tenth shows.
    fn patience_with(seen_at: impl Fn(u64) -> UnitState) -> u64 {
        let mut start = UnfinishedStart::default();
        let is_given_up = |tenth: &u64| {
            !start.is_worth_waiting_for(seen_at(*tenth), Duration::from_millis(tenth * 100))
        };
        (0..).find(is_given_up).unwrap()
    }

    #[test]
    fn a_slow_start_gets_a_minute_before_a_restart_and_a_crash_loop_five_seconds() {
        assert_eq!(patience_with(|tenth| UnitState::Runs { cpu: tenth / 5 }), 600);
        assert_eq!(patience_with(|tenth| UnitState::Runs { cpu: tenth % 3 }), 51);
        assert_eq!(patience_with(|_| UnitState::Unknown), 50);
    }

    #[test]
    fn a_look_that_systemd_does_not_answer_does_not_cut_a_slow_start_short() {
        let seen_at =
            |tenth| if tenth == 70 { UnitState::Unknown } else { UnitState::Runs { cpu: tenth } };
        assert_eq!(patience_with(seen_at), 600);
    }

    #[test]
    fn an_idle_or_dead_daemon_is_restarted_after_a_second() {
        assert_eq!(patience_with(|tenth| UnitState::Runs { cpu: tenth.min(80) }), 90);
        assert_eq!(patience_with(|_| UnitState::Exited), 10);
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

    #[test]
    fn the_kubelet_dials_later_after_a_longer_outage_up_to_its_longest_wait() {
        let redial_after = |seconds: u64| kubelets_redial(Duration::from_secs(seconds));
        assert_eq!(
            [0, 1, 5, 300].map(redial_after),
            [120, 840, 3600, 3600].map(Duration::from_millis)
        );
    }
}
