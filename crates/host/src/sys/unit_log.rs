//! What a systemd unit has printed, from the node's own `journalctl`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use shimwright_node_plan::logs::service_lines;
use shimwright_node_plan::program::Program;

use super::on_node::run_on_node;
use super::root::Root;

const PATIENCE: Duration = Duration::from_secs(5);
/// Half of what a status's message can hold.
const LAST_WORDS_BYTES: usize = 1000;

/// The end of a message about a unit that has failed: where its log is, and the last lines of that
/// from `since` on, if the node has kept any.
pub(crate) async fn log_of(root: &Root, unit: &str, since: SystemTime) -> String {
    let seconds = since.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let log = lines_of(root, unit, &[&format!("--since=@{seconds}"), "--lines=20"]).await;
    let end = &log[log.ceil_char_boundary(log.len().saturating_sub(LAST_WORDS_BYTES))..];
    let advice = format!("see `journalctl -u {unit}` on the node");
    match end.trim() {
        "" => advice,
        last_words => format!("{advice}, which ends: {last_words}"),
    }
}

/// The end of a service's log, for the logs of a failure.
pub(crate) async fn end_of_log(root: &Root, unit: &str) -> String {
    lines_of(root, unit, &["--lines=100"]).await
}

/// The lines that may be shown of those that `filters` pick from a unit's log.
async fn lines_of(root: &Root, unit: &str, filters: &[&str]) -> String {
    let query = [&["--unit", unit, "--output=cat"][..], filters].concat();
    service_lines(&read_journal(root, &query).await)
}

/// What `journalctl` prints for `query`, or nothing if it fails.
pub(super) async fn read_journal(root: &Root, query: &[&str]) -> String {
    // journald may not yet have read the last lines of a program that has just died.
    journalctl(root, &["--sync"]).await;
    let arguments = [query, &["--quiet", "--no-pager"][..]].concat();
    String::from_utf8_lossy(&journalctl(root, &arguments).await).into_owned()
}

/// What `journalctl` prints, or nothing if it fails.
async fn journalctl(root: &Root, arguments: &[&str]) -> Vec<u8> {
    let arguments = arguments.iter().copied().map(str::to_owned).collect();
    let program = Program::new("journalctl".into(), arguments);
    run_on_node(&program, root, &[], PATIENCE).await.unwrap_or_default()
}
