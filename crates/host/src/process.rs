//! The node's processes, as `/proc` shows them.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use camino::Utf8PathBuf;
use nix::sched::{CloneFlags, setns};
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::root::Root;

/// `/proc` counts 100 ticks a second, whatever the kernel's own rate.
const MILLISECONDS_PER_TICK: u64 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    /// In clock ticks since the boot. It tells this process from a later one with its ID.
    started: u64,
}

/// A field of `/proc/<pid>/stat`, by its number in proc(5).
fn stat_field(pid: u32, number: usize) -> io::Result<u64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The second field is a name in brackets, which may hold anything.
    let field = stat.rsplit_once(") ").and_then(|(_, rest)| rest.split(' ').nth(number - 3));
    field.and_then(|it| it.parse().ok()).ok_or(io::ErrorKind::InvalidData.into())
}

impl Process {
    pub(crate) fn open(pid: u32) -> io::Result<Self> {
        Ok(Self { pid, started: stat_field(pid, 22)? })
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|it| Self::open(it.file_name().to_str()?.parse().ok()?).ok())
    }

    /// k3s and MicroK8s have none of its own.
    pub(crate) fn kubelet(root: &Root) -> Option<Self> {
        Self::all().find(|it| it.name() == "kubelet" && it.runs_in(root).unwrap_or(false))
    }

    pub(crate) fn is_alive(self) -> bool {
        Self::open(self.pid).is_ok_and(|now| now == self)
    }

    /// Whether it started at or after a time since the boot.
    pub(crate) fn started_since(self, uptime: Duration) -> bool {
        u128::from(self.started) >= uptime.as_millis() / u128::from(MILLISECONDS_PER_TICK)
    }

    pub(crate) fn parent(self) -> Option<Self> {
        Self::open(stat_field(self.pid, 4).ok()?.try_into().ok()?).ok()
    }

    /// The process, its parent, and so on.
    pub(crate) fn lineage(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |process| process.parent())
    }

    pub(crate) fn start_time(self) -> SystemTime {
        let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::ZERO, Duration::from);
        let started = Duration::from_millis(self.started * MILLISECONDS_PER_TICK);
        SystemTime::now() - uptime.saturating_sub(started)
    }

    /// The processor time that it and its ended children have used.
    pub(crate) fn cpu_ticks(self) -> io::Result<u64> {
        (14..=17).map(|field| stat_field(self.pid, field)).sum()
    }

    /// A setting under `/proc/sys/net`, as it is in this process's network namespace.
    pub(crate) fn network_setting(self, name: &str) -> io::Result<String> {
        let read = || {
            setns(fs::File::open(self.path("ns/net"))?, CloneFlags::CLONE_NEWNET)?;
            fs::read_to_string(format!("/proc/sys/net/{name}"))
        };
        // A namespace belongs to a thread, so this one is used for nothing else.
        let joined = std::thread::scope(|scope| scope.spawn(read).join());
        joined.unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
    }

    pub(crate) fn path(self, file: &str) -> Utf8PathBuf {
        format!("/proc/{}/{file}", self.pid).into()
    }

    /// One of its files, or nothing if it has ended.
    pub(crate) fn text(self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(file)).unwrap_or_default()).into_owned()
    }

    /// The first 15 bytes of its program's name.
    pub(crate) fn name(self) -> String {
        self.text("comm").trim_end().to_owned()
    }

    pub(crate) fn runs_in(self, root: &Root) -> io::Result<bool> {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        Ok(root.metadata("/".into()).map(identity)
            == Some(identity(fs::metadata(self.path("root"))?)))
    }

    pub(crate) fn executable(self) -> io::Result<Utf8PathBuf> {
        // A package upgrade replaces the binary under the running process.
        Ok(self.path("exe").read_link_utf8()?.as_str().trim_end_matches(" (deleted)").into())
    }

    /// Its program as it was called, and its arguments.
    pub(crate) fn command_line(self) -> Vec<String> {
        self.text("cmdline").split_terminator('\0').map(str::to_owned).collect()
    }

    pub(crate) fn arguments(self) -> Arguments {
        Arguments(self.command_line().into_iter().skip(1).collect())
    }

    /// The value of a flag that names a file, as the process resolves it.
    pub(crate) fn path_flag(self, names: &[&str]) -> Option<Utf8PathBuf> {
        let directory = self.path("cwd").read_link_utf8().unwrap_or_default();
        self.arguments().value(names).filter(|it| !it.is_empty()).map(|it| directory.join(it))
    }

    pub(crate) fn environment(self) -> BTreeMap<String, String> {
        let pair =
            |it: &str| it.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
        self.text("environ").split('\0').filter_map(pair).collect()
    }

    pub(crate) fn variable(self, name: &str) -> Option<String> {
        self.environment().remove(name)
    }

    /// The inodes of the sockets that it has open.
    pub(crate) fn socket_inodes(self) -> BTreeSet<u64> {
        let open = fs::read_dir(self.path("fd")).into_iter().flatten().flatten();
        let inode = |target: PathBuf| {
            target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
        };
        open.filter_map(|entry| inode(fs::read_link(entry.path()).ok()?)).collect()
    }

    /// Its loader and its shared libraries.
    pub(crate) fn libraries(self) -> Vec<Utf8PathBuf> {
        let maps = self.text("maps");
        let code = maps.lines().filter(|it| it.contains(" r-xp "));
        code.filter_map(|line| Some(line[line.find('/')?..].into())).collect()
    }
}

/// A command line, without the program.
#[derive(Debug, Clone, Default)]
pub(crate) struct Arguments(pub(crate) Vec<String>);

impl Arguments {
    /// The last value of a flag, in any of the spellings that Go's flags take.
    pub(crate) fn value(&self, names: &[&str]) -> Option<&str> {
        let mut words = self.0.iter().map(String::as_str);
        let mut found = None;
        while let Some(word) = words.next() {
            let (flag, value) = word.split_once('=').map_or((word, None), |it| (it.0, Some(it.1)));
            if flag.starts_with('-') && names.contains(&flag.trim_start_matches('-')) {
                found = value.or_else(|| words.next());
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_flag_is_read() {
        let value = |line: &str| {
            let arguments = Arguments(line.split(' ').map(str::to_owned).collect());
            arguments.value(&["config", "c"]).map(str::to_owned)
        };
        for line in ["-c /a", "--config /a", "--config=/a", "-c=/b --log-level info -config /a"] {
            assert_eq!(value(line).as_deref(), Some("/a"));
        }
        assert_eq!(value("--root c /a"), None);
    }

    #[test]
    fn a_process_is_told_from_a_later_one_with_its_id() {
        let own = Process::open(std::process::id()).unwrap();
        assert!(own.is_alive() && !Process { started: own.started + 1, ..own }.is_alive());
        assert_eq!(own.parent().unwrap().pid, std::os::unix::process::parent_id());
    }
}
