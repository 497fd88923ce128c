//! How often a proof asks the daemon about a container.

use std::time::Duration;

use tokio::time::{Instant, sleep};

const SHORTEST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_secs(1);

/// Pauses that start short, since most containers start at once, and then grow. On a slow node,
/// frequent questions would take the processor from the very container that they wait for.
pub(super) struct Pace {
    started: Instant,
}

impl Pace {
    pub(super) fn start() -> Self {
        Self { started: Instant::now() }
    }

    pub(super) async fn pause(&self) {
        sleep((self.started.elapsed() / 16).clamp(SHORTEST, LONGEST)).await;
    }
}
