//! How long to wait before trying again.

use std::time::Duration;

/// A wait that doubles with each try, up to a limit.
pub(super) struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    /// The back-off for a try that disturbs nothing.
    pub(super) const RETRY: Self =
        Self { first: Duration::from_secs(5), longest: Duration::from_secs(300) };
    /// The back-off for a repair whose restart of the daemon did not help, or that something keeps
    /// undoing.
    pub(super) const REPAIR: Self =
        Self { first: Duration::from_secs(30), longest: Duration::from_secs(1800) };

    /// The wait that follows when there have been `earlier` waits before it.
    pub(super) fn after(&self, earlier: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(earlier)).min(self.longest)
    }

    /// Gives the next wait, and counts it in `waits`.
    pub(super) fn next(&self, waits: &mut u32) -> Duration {
        let wait = self.after(*waits);
        *waits = waits.saturating_add(1);
        wait
    }
}
