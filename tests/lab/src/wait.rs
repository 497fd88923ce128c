//! Waiting for a condition.

use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::error::{LabError, Result};

/// Long enough for a loaded machine. Only a failure ever takes this long.
const PATIENCE: Duration = Duration::from_secs(180);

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
            Err(_) => std::thread::sleep(Duration::from_millis(200)),
        }
    }
}
