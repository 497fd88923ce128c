//! Waiting for a condition.

use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::error::{LabError, Result};

/// The default timeout, which is long enough for an emulated node on a loaded machine. Only a
/// failure ever takes this long.
const PATIENCE: Duration = Duration::from_secs(480);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Tries `attempt` until it succeeds.
///
/// # Errors
///
/// [`LabError::Timeout`], with the last failure, after 8 minutes.
pub fn eventually<T, E: Display>(what: &str, attempt: impl FnMut() -> Result<T, E>) -> Result<T> {
    within(PATIENCE, what, attempt)
}

/// Tries `attempt` until it succeeds, for at most `limit`.
///
/// # Errors
///
/// [`LabError::Timeout`], with the last failure, after `limit`.
pub fn within<T, E: Display>(
    limit: Duration,
    what: &str,
    mut attempt: impl FnMut() -> Result<T, E>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(last) if started.elapsed() > limit => {
                return Err(LabError::Timeout {
                    what: what.to_owned(),
                    seconds: limit.as_secs(),
                    last: last.to_string(),
                });
            }
            // The pauses grow, because a try often starts a process, which takes CPU from the work
            // that is being waited for.
            Err(_) => {
                std::thread::sleep((started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
            }
        }
    }
}
