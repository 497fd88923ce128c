//! What a systemd unit has printed, from the node's own `journalctl`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use shimwright_node_plan::program::Program;

use super::on_node::run_on_node;
use super::root::Root;

const PATIENCE: Duration = Duration::from_secs(5);
/// Half of what a status's message can hold.
const LAST_WORDS_BYTES: usize = 1000;

/// The end of a message about a unit that has failed: where its log is, and the last lines of that
/// from `since` on, if the node has kept any.
pub(crate) async fn log_of(root: &Root, unit: &str, since: SystemTime) -> String {
    // journald may not yet have read the last lines of a program that has just died.
    journalctl(root, &["--sync"]).await;
    let seconds = since.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let since = format!("--since=@{seconds}");
    let query = ["--unit", unit, &since, "--lines=20", "--output=cat", "--quiet", "--no-pager"];
    let printed = journalctl(root, &query).await;
    let end = String::from_utf8_lossy(&printed[printed.len().saturating_sub(LAST_WORDS_BYTES)..]);
    let advice = format!("see `journalctl -u {unit}` on the node");
    match end.trim() {
        "" => advice,
        last_words => format!("{advice}, which ends: {last_words}"),
    }
}

/// What `journalctl` prints, or nothing if it fails.
async fn journalctl(root: &Root, arguments: &[&str]) -> Vec<u8> {
    let arguments = arguments.iter().copied().map(str::to_owned).collect();
    let program = Program::new("journalctl".into(), arguments);
    run_on_node(&program, root, &[], PATIENCE).await.unwrap_or_default()
}
