//! Picks from a daemon's log the lines that may be shown.
//!
//! Below the level of a warning, a daemon logs other pods' environments and, as it starts, its whole
//! config with the registries' passwords. So of those lines only the ones about our own probes stay.

use serde_json::Value;
use shimwright_api::{ProbeRequest, Reason};

use super::text::{clean, shortened};

/// What the names of probe Pods and of containers to the side start with.
const OUR_NAMES: [&str; 3] = [ProbeRequest::POD_PREFIX, "shimwright-proof-", "shimwright-trial-"];
/// The words of OCI runtimes' errors that go on to quote a container's variable.
const QUOTES_A_VARIABLE: [&str; 2] = ["environment variable", "setenv"];
/// How many characters into a line its level is looked for. Only a time comes before that.
const LEVEL_WITHIN: usize = 80;
/// The longest line that is kept whole, so that one line does not push out all the others.
const MAX_LINE_CHARS: usize = 1200;

/// Whether the daemon's log may tell why a change has failed for this reason.
pub fn bears_on_daemon(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::NodeError
            | Reason::ProofFailed
            | Reason::RestartFailed
            | Reason::RestoreFailed
            | Reason::SnapshotterFailed
    )
}

/// The lines that may be shown of what a daemon has written to a file.
pub fn daemon_lines(log: &str) -> String {
    let mut sieve = Sieve::default();
    let kept = log.lines().filter(|line| sieve.keeps(line));
    presentable(&Vec::from_iter(kept).join("\n"))
}

/// The line of a daemon's log that best says why its restart has failed: the last about a CRI plugin
/// that failed to load, or else the last above the level `info`. That skips what the old daemon logs
/// as it stops.
pub fn complaint_in(log: &str) -> Option<&str> {
    let is_routine = |line: &&str| {
        ["level=info", "level=debug", "level=trace"].iter().any(|level| line.contains(level))
    };
    let mut lines = log.lines().rev().filter(|line| !line.trim().is_empty() && !is_routine(line));
    let about_cri =
        lines.clone().find(|line| line.contains("failed to load plugin") && line.contains("cri"));
    about_cri.or_else(|| lines.next())
}

/// The lines that may be shown of the log of a runtime's service: all but those for debugging.
pub fn service_lines(log: &str) -> String {
    let kept = log.lines().filter(|line| level_of(line) != Some(Level::Debug));
    presentable(&Vec::from_iter(kept).join("\n"))
}

/// The lines that may be shown of the journal of the daemon's unit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JournalLines {
    /// What the daemon has printed, and what systemd has said of it.
    pub daemon: String,
    /// The warnings and errors that shims, such as Kata's, have sent to the journal themselves.
    pub shims: String,
}

impl JournalLines {
    /// Reads what `journalctl --output=json` has printed.
    pub fn read(entries: &str) -> Self {
        let mut daemon = Vec::new();
        let mut shims = Vec::new();
        let mut sieve = Sieve::default();
        // journald splits a long line, and only its first part shows its level. The first entry may be
        // a later part too.
        let mut may_be_later_part = true;
        for entry in entries.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            let message = message_of(&entry);
            if entry["_TRANSPORT"] == "stdout" {
                let has_no_start = may_be_later_part && level_of(&message).is_none();
                may_be_later_part = entry["_LINE_BREAK"] == "line-max";
                if !has_no_start && sieve.keeps(&message) {
                    daemon.push(message);
                }
            } else if entry["_PID"] == "1" {
                may_be_later_part = false;
                daemon.push(format!("systemd: {message}"));
            } else if matches!(entry["PRIORITY"].as_str(), Some("0" | "1" | "2" | "3" | "4"))
                && !quotes_a_variable(&message)
            {
                shims.push(message);
            }
        }
        Self { daemon: presentable(&daemon.join("\n")), shims: presentable(&shims.join("\n")) }
    }
}

/// An entry's text. `journalctl` gives a list of bytes for one that is not printable.
fn message_of(entry: &Value) -> String {
    match &entry["MESSAGE"] {
        Value::String(text) => text.clone(),
        Value::Array(numbers) => {
            let bytes = numbers.iter().filter_map(|number| u8::try_from(number.as_u64()?).ok());
            String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned()
        }
        _ => String::new(),
    }
}

fn presentable(log: &str) -> String {
    Vec::from_iter(clean(log).lines().map(|line| shortened(line, MAX_LINE_CHARS))).join("\n")
}

/// Judges a daemon's lines, in their order.
#[derive(Default)]
struct Sieve {
    /// Whether the last line that is not indented was kept. An indented line continues that one.
    has_kept_last: bool,
}

impl Sieve {
    fn keeps(&mut self, line: &str) -> bool {
        if line.trim().is_empty() {
            return false;
        }
        if !line.starts_with(char::is_whitespace) {
            self.has_kept_last = match level_of(line) {
                _ if is_of_kubernetes(line) => false,
                Some(Level::Debug) => false,
                Some(Level::Info) => OUR_NAMES.into_iter().any(|name| line.contains(name)),
                // A daemon's last words have no level, and nor has a panic.
                Some(Level::Trouble) | None => true,
            };
        }
        self.has_kept_last && !quotes_a_variable(line)
    }
}

fn quotes_a_variable(line: &str) -> bool {
    QUOTES_A_VARIABLE.into_iter().any(|words| line.contains(words))
}

/// Whether the line starts as klog's do, with a letter and a date: `E0131 `. k3s runs the kubelet in
/// the daemon's unit, and the kubelet's errors quote whole containers.
fn is_of_kubernetes(line: &str) -> bool {
    match line.as_bytes().get(..6) {
        Some([b'I' | b'W' | b'E' | b'F', date @ .., b' ']) => date.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Level {
    Debug,
    Info,
    /// A warning, or worse.
    Trouble,
}

/// The level that a line starts with: as `level=info`, as `"level":"info"`, or as `INFO`.
fn level_of(line: &str) -> Option<Level> {
    let start = String::from_iter(line.chars().take(LEVEL_WITHIN));
    let mut previous = "";
    for word in start.split(|letter: char| !letter.is_ascii_alphabetic()) {
        if word.is_empty() {
            continue;
        }
        // A colour's sequence ends in an `m`, which then stands before the level.
        let name = word.strip_prefix('m').unwrap_or(word);
        if previous == "level" || name.bytes().all(|letter| letter.is_ascii_uppercase()) {
            match name.to_ascii_lowercase().as_str() {
                "trace" | "trac" | "debug" | "debu" => return Some(Level::Debug),
                "info" => return Some(Level::Info),
                "warning" | "warn" | "error" | "erro" | "fatal" | "fata" | "panic" | "pani" => {
                    return Some(Level::Trouble);
                }
                _ => {}
            }
        }
        previous = word;
    }
    // In JSON, logrus sorts the fields by name, so the level may come after a long `error`.
    if !line.starts_with('{') {
        return None;
    }
    let fields = serde_json::from_str::<Value>(line).unwrap_or_default();
    match fields["level"].as_str() {
        Some("warning" | "warn" | "error" | "fatal" | "panic") => Some(Level::Trouble),
        Some("info") => Some(Level::Info),
        _ => Some(Level::Debug),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_trouble_and_lines_about_our_probes_are_kept() {
        let kept = [
            r#"time="2026-01-01T00:00:00Z" level=warning msg="failed to load plugin""#,
            r#"time="2026-01-01T00:00:00Z" level=info msg="RunPodSandbox for shimwright-probe-1""#,
            r#"{"level":"error","msg":"shim died"}"#,
            "containerd: failed to read the debug address",
            "panic: nil map",
        ];
        for line in kept {
            assert_eq!(daemon_lines(line), line);
        }
        let long_json = json!({"error": "e".repeat(200), "level": "debug"}).to_string();
        let dropped = [
            r#"time="2026-01-01T00:00:00Z" level=info msg="Start cri plugin with /opt/shimwright""#,
            r#"time="2026-01-01T00:00:00Z" level=debug msg="level=error shimwright-probe-1""#,
            r#"level=error msg="invalid environment variable \"DB=hunter2\"""#,
            "\u{1b}[37mDEBU\u{1b}[0m[0001] spec",
            "[2026-01-01T00:00:00Z INFO  runwasi] spec",
            "E0131 10:00:00.000000 1 manager.go:1] start failed err=<\n\tDB=hunter2\n >",
            long_json.as_str(),
        ];
        for line in dropped {
            assert_eq!(daemon_lines(line), "", "{line}");
        }
    }

    #[test]
    fn a_line_that_is_kept_is_redacted() {
        let line = "level=error msg=\"Get https://example.com/a?sig=hunter2 failed\"";
        assert!(daemon_lines(line).ends_with("/a?<hidden> failed\""));
    }

    #[test]
    fn a_service_keeps_all_but_its_debugging() {
        let log = "level=info msg=started\nlevel=debug msg=login\nno such device";
        assert_eq!(service_lines(log), "level=info msg=started\nno such device");
    }

    #[test]
    fn the_journal_is_sorted_by_who_wrote_it_and_no_part_of_a_split_line_gets_through() {
        let entries = [
            json!({"_TRANSPORT": "stdout", "MESSAGE": "the end of an earlier line"}),
            json!({"_TRANSPORT": "journal", "_PID": "1", "PRIORITY": "6", "MESSAGE": "Starting"}),
            json!({"_TRANSPORT": "stdout", "MESSAGE": "level=debug spec", "_LINE_BREAK": "line-max"}),
            json!({"_TRANSPORT": "journal", "_PID": "7", "PRIORITY": "6", "MESSAGE": "a request"}),
            json!({"_TRANSPORT": "stdout", "MESSAGE": "DB=hunter2"}),
            json!({"_TRANSPORT": "journal", "_PID": "7", "PRIORITY": "3", "MESSAGE": "no KVM"}),
            json!({"_TRANSPORT": "stdout", "MESSAGE": b"\x1b[31mno config"}),
        ];
        let printed = entries.map(|entry| entry.to_string()).join("\n");
        let JournalLines { daemon, shims } = JournalLines::read(&format!("cut off\"}}\n{printed}"));
        assert_eq!(daemon, "systemd: Starting\nno config");
        assert_eq!(shims, "no KVM");
    }

    #[test]
    fn the_daemons_complaint_is_quoted_and_its_routine_is_not() {
        let routine = "time=1 level=info msg=\"Stop CRI service\"\n";
        assert_eq!(complaint_in(routine), None);
        let fatal = format!("{routine}containerd: no such address\n{routine}");
        assert_eq!(complaint_in(&fatal), Some("containerd: no such address"));
    }

    #[test]
    fn a_cri_plugin_that_failed_to_load_is_quoted_before_any_later_complaint() {
        let of_cri = "level=warning msg=\"failed to load plugin io.containerd.grpc.v1.cri\"";
        let log = format!("{of_cri}\nlevel=warning msg=\"failed to load plugin zfs\"\n");
        assert_eq!(complaint_in(&log), Some(of_cri));
    }
}
