//! The part of the daemon's log that was written during an attempt.
//!
//! Only its start and its end are noted at the time. It is read afterwards, so that no undo waits for
//! that.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_node_plan::distribution;
use shimwright_node_plan::logs::{JournalLines, daemon_lines};

use super::log_file::last_lines_in;
use super::process::Process;
use super::root::Root;
use super::socket::Socket;
use super::systemd::client::Systemd;
use super::unit_log::read_journal;

/// How far back from a failure the journal is read. A daemon at the level `debug` writes a lot.
const LONGEST: Duration = Duration::from_secs(120);
/// How long after a failure its last line may get its time, since journald stamps a line as it reads it.
const JOURNALS_LAG: Duration = Duration::from_millis(250);
/// How much of a file is read.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Where the daemon logs, and which part of that is wanted.
#[derive(Debug, Clone)]
pub(crate) struct DaemonLog {
    /// The systemd units that may run the daemon.
    units: BTreeSet<String>,
    since: SystemTime,
    /// `None` until the part is closed.
    until: Option<SystemTime>,
    files: Vec<LogFile>,
}

#[derive(Debug, Clone)]
struct LogFile {
    path: Utf8PathBuf,
    part: Range<u64>,
}

impl DaemonLog {
    /// The log of the daemon behind `socket`, from now on. The daemon need not be running.
    pub(crate) async fn from_now(root: &Root, socket: &Socket) -> Self {
        let real = |path: &Utf8Path| root.real(path).ok();
        let mut units = BTreeSet::new();
        let mut paths = BTreeSet::new();
        for row in distribution::all() {
            if real(Utf8Path::new(row.socket)) == real(socket.0.as_path()) {
                units.extend(row.units.iter().map(|unit| (*unit).to_owned()));
                paths.extend(row.log_file.map(Utf8PathBuf::from));
            }
        }
        // Under OpenRC, the daemon's standard error is a file. A pipe's or a socket's link has no path.
        if let Ok(daemon) = socket.pid(root).await.and_then(Process::open)
            && let Ok(path) = daemon.path("fd/2").read_link_utf8()
            && path.is_absolute()
        {
            paths.insert(path);
        }
        let from_its_end = |path: Utf8PathBuf| {
            let start = length_of(root, &path)?;
            Some(LogFile { path, part: start..u64::MAX })
        };
        let files = paths.into_iter().filter_map(from_its_end).collect();
        Self { units, since: SystemTime::now(), until: None, files }
    }

    /// Adds a unit that is known to run the daemon.
    pub(crate) fn add_unit(&mut self, unit: &str) {
        self.units.insert(unit.to_owned());
    }

    /// The same part of the log, without what is written from now on.
    pub(crate) fn until_now(&self, root: &Root) -> Self {
        let mut closed = self.clone();
        closed.until = Some(SystemTime::now() + JOURNALS_LAG);
        for file in &mut closed.files {
            file.part.end = length_of(root, &file.path).unwrap_or_default();
        }
        closed
    }

    /// The lines that may be shown. A log that cannot be read has none.
    pub(crate) async fn read(&self, root: &Root) -> JournalLines {
        let mut lines = self.read_units(root).await;
        for LogFile { path, part } in &self.files {
            let Ok(mut file) = root.local(path).and_then(File::open) else { continue };
            let kept = daemon_lines(&last_lines_in(&mut file, part.clone(), MAX_FILE_BYTES));
            lines.daemon = format!("{}\n{kept}", lines.daemon).trim().to_owned();
        }
        lines
    }

    async fn read_units(&self, root: &Root) -> JournalLines {
        if self.units.is_empty() || !Systemd::is_running(root) {
            return JournalLines::default();
        }
        let until = self.until.unwrap_or_else(|| SystemTime::now() + JOURNALS_LAG);
        let since = self.since.max(until - LONGEST);
        let mut query = Vec::from_iter(self.units.iter().map(|unit| format!("--unit={unit}")));
        query.push(format!("--since={}", journal_time(since)));
        query.push(format!("--until={}", journal_time(until)));
        let query = query.iter().map(String::as_str).chain(["--output=json", "--all"]);
        JournalLines::read(&read_journal(root, &Vec::from_iter(query)).await)
    }
}

/// The length of a regular file.
fn length_of(root: &Root, path: &Utf8Path) -> Option<u64> {
    root.metadata(path).filter(|found| found.is_file()).map(|found| found.len())
}

/// A time as `journalctl` takes it.
pub(crate) fn journal_time(time: SystemTime) -> String {
    let elapsed = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    format!("@{}.{:06}", elapsed.as_secs(), elapsed.subsec_micros())
}
