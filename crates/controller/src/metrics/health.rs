//! Whether the leader can plan: it has listed all that it watches, and no watch keeps failing.

use std::time::{Duration, Instant};

/// How long without a failed watch counts as a recovery. A watch that is still broken fails again
/// within a minute.
const QUIET: Duration = Duration::from_secs(75);

#[derive(Debug, Default)]
pub(crate) struct Health {
    unlisted_since: Option<Instant>,
    failures: Option<Failures>,
}

/// An unbroken run of failed watches.
#[derive(Debug, Clone, Copy)]
struct Failures {
    first: Instant,
    last: Instant,
}

impl Health {
    pub(crate) fn note_listing(&mut self, now: Instant) {
        self.unlisted_since.get_or_insert(now);
    }

    pub(crate) fn note_plan(&mut self) {
        // The lists have just completed, so the caches are current and earlier failures no longer
        // count.
        if self.unlisted_since.take().is_some() {
            self.failures = None;
        }
    }

    pub(crate) fn note_failed_watch(&mut self, now: Instant) {
        let first = self.recent_failures(now).map_or(now, |failures| failures.first);
        self.failures = Some(Failures { first, last: now });
    }

    /// For how long the leader has been unable to plan from the cluster as it is now.
    pub(crate) fn stuck_for(&self, now: Instant) -> Duration {
        let unlisted = self.unlisted_since.map(|since| now.saturating_duration_since(since));
        let failing = self.recent_failures(now).map(|failures| failures.last - failures.first);
        unlisted.max(failing).unwrap_or_default()
    }

    fn recent_failures(&self, now: Instant) -> Option<Failures> {
        self.failures.filter(|failures| now.saturating_duration_since(failures.last) < QUIET)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_never_ends_shows_until_the_next_plan() {
        let mut health = Health::default();
        let start = Instant::now();
        health.note_listing(start);
        health.note_listing(start + QUIET);
        assert_eq!(health.stuck_for(start + QUIET * 2), QUIET * 2);
        health.note_plan();
        assert_eq!(health.stuck_for(start + QUIET * 2), Duration::ZERO);
    }

    #[test]
    fn a_watch_that_keeps_failing_shows_and_one_failure_does_not() {
        let mut health = Health::default();
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        health.note_failed_watch(at(0));
        assert_eq!(health.stuck_for(at(40)), Duration::ZERO);
        health.note_failed_watch(at(50));
        health.note_plan();
        health.note_failed_watch(at(100));
        assert_eq!(health.stuck_for(at(110)), Duration::from_secs(100));
        assert_eq!(health.stuck_for(at(100) + QUIET), Duration::ZERO);
    }
}
