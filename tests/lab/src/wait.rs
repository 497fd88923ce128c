//! Waiting for a condition.

use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::error::{LabError, Result};

/// Long enough for an emulated node on a loaded machine. Only a failure ever takes this long.
const PATIENCE: Duration = Duration::from_secs(480);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Tries `attempt` until it succeeds.
pub fn eventually<T, E: Display>(what: &str, attempt: impl FnMut() -> Result<T, E>) -> Result<T> {
    within(PATIENCE, what, attempt)
}

/// Tries `attempt` until it succeeds, for at most `limit`.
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
                let (what, last) = (what.to_owned(), last.to_string());
                return Err(LabError::Timeout { what, seconds: limit.as_secs(), last });
            }
            // A try often starts kubectl, which takes the CPU from what is waited for.
            Err(_) => {
                std::thread::sleep((started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
            }
        }
    }
}
