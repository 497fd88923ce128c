//! Reading, comparing and printing the benchmarks' figures.

use std::fmt::Display;
use std::time::Duration;

use crate::error::Result;

pub(crate) fn report(what: &str, figure: impl Display) {
    println!("{what:48}{figure}");
}

pub(crate) fn against(time: Duration, baseline: Duration) -> String {
    format!("{time:.2?}, {:.2} times {baseline:.2?}", time.div_duration_f64(baseline))
}

pub(crate) fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}

/// The value of a field of /proc/PID/status, such as `VmHWM`, in MiB.
pub(crate) fn memory(status: &str, field: &str) -> Result<f64> {
    let line =
        status.lines().find_map(|line| line.strip_prefix(field)).ok_or("the process has ended")?;
    Ok(line.trim_matches(|character: char| !character.is_ascii_digit()).parse::<f64>()? / 1024.0)
}

pub(crate) fn mebibytes(status: &str, field: &str) -> Result<String> {
    memory(status, field).map(|size| format!("{size:.1} MiB"))
}
