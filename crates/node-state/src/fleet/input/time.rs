//! Arithmetic on the planner's clock.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

/// The time that is `wait` after `start`. A sum that overflows is a time that never comes.
pub(crate) fn after(start: Timestamp, wait: Duration) -> Timestamp {
    start.checked_add(wait).unwrap_or(Timestamp::MAX)
}
