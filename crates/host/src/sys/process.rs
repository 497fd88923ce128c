//! The node's processes, as `/proc` shows them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use camino::Utf8PathBuf;
use nix::time::{ClockId, clock_gettime};
use procfs::net::{TcpNetEntry, TcpState};
use procfs::process::{FDInfo, FDTarget, MMPermissions, MMapPath, MemoryMap};
use shimwright_node_plan::arguments::Arguments;
use shimwright_node_plan::preflight::TcpListener;
use shimwright_node_plan::record::ProcessId;

use super::cgroups::Membership;
use super::namespaces::in_namespaces_of;
use super::root::Root;

/// `/proc` counts 100 ticks a second, whatever the kernel's own rate.
const MILLISECONDS_PER_TICK: u64 = 10;

/// A process, which may have ended since it was found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    /// Its start, in clock ticks since the boot. That tells it from a later process with the same
    /// ID.
    started: u64,
}

impl From<ProcessId> for Process {
    fn from(ProcessId { pid, started }: ProcessId) -> Self {
        Self { pid, started }
    }
}

/// The folder of whichever process has this ID now.
fn in_proc(pid: u32) -> procfs::ProcResult<procfs::process::Process> {
    procfs::process::Process::new(pid.cast_signed())
}

fn stat_of(pid: u32) -> io::Result<procfs::process::Stat> {
    in_proc(pid).and_then(|folder| folder.stat()).map_err(io::Error::other)
}

impl Process {
    pub(crate) fn open(pid: u32) -> io::Result<Self> {
        Ok(Self { pid, started: stat_of(pid)?.starttime })
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let folders = procfs::process::all_processes().into_iter().flatten().flatten();
        let stats = folders.filter_map(|folder| folder.stat().ok());
        stats.map(|stat| Self { pid: stat.pid.unsigned_abs(), started: stat.starttime })
    }

    /// Each `mountinfo` on the node, with one of the processes that share it.
    pub(crate) fn mount_tables() -> impl Iterator<Item = (Self, String)> {
        let mut known: BTreeSet<[Option<Utf8PathBuf>; 2]> = BTreeSet::new();
        Self::all().filter_map(move |process| {
            // A process sees only those mounts of its namespace that are under its own root.
            let view = ["ns/mnt", "root"].map(|link| process.path(link).read_link_utf8().ok());
            if known.contains(&view) {
                return None;
            }
            let table = process.text("mountinfo");
            // A process that has just ended cannot stand for the others.
            if !table.is_empty() && view.iter().all(Option::is_some) {
                known.insert(view);
            }
            Some((process, table))
        })
    }

    /// The form in which a process is stored.
    pub(crate) fn id(self) -> ProcessId {
        ProcessId { pid: self.pid, started: self.started }
    }

    /// The kubelet that runs in `root`. In k3s and MicroK8s it has no process of its own.
    pub(crate) fn kubelet(root: &Root) -> Option<Self> {
        Self::all()
            .find(|process| process.name() == "kubelet" && process.is_in(root).unwrap_or(false))
    }

    pub(crate) fn is_alive(self) -> bool {
        Self::open(self.pid).is_ok_and(|now| now == self)
    }

    /// Whether one of its threads runs, or waits only for a processor.
    pub(crate) fn is_runnable(self) -> bool {
        let Ok(threads) = in_proc(self.pid).and_then(|folder| folder.tasks()) else { return false };
        threads.flatten().any(|thread| thread.stat().is_ok_and(|stat| stat.state == 'R'))
    }

    /// Whether it started at or after a time since the boot.
    pub(crate) fn started_since(self, uptime: Duration) -> bool {
        u128::from(self.started) >= uptime.as_millis() / u128::from(MILLISECONDS_PER_TICK)
    }

    pub(crate) fn parent(self) -> Option<Self> {
        Self::open(stat_of(self.pid).ok()?.ppid.try_into().ok()?).ok()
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
        let stat = stat_of(self.pid)?;
        Ok(stat.utime + stat.stime + stat.cutime.unsigned_abs() + stat.cstime.unsigned_abs())
    }

    /// A setting under `/proc/sys/net`, as it is in this process's network namespace.
    pub(crate) fn network_setting(self, name: &str) -> io::Result<String> {
        in_namespaces_of(self.pid, &["net"], || fs::read_to_string(format!("/proc/sys/net/{name}")))
    }

    pub(crate) fn path(self, file: &str) -> Utf8PathBuf {
        format!("/proc/{}/{file}", self.pid).into()
    }

    /// One of the process's files in `/proc`, or an empty text if the process has ended.
    pub(crate) fn text(self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(file)).unwrap_or_default()).into_owned()
    }

    /// The first 15 bytes of its program's name.
    pub(crate) fn name(self) -> String {
        stat_of(self.pid).map(|stat| stat.comm).unwrap_or_default()
    }

    /// Whether the process has `root` as its `/`.
    pub(crate) fn is_in(self, root: &Root) -> io::Result<bool> {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        Ok(root.metadata("/".into()).map(identity)
            == Some(identity(fs::metadata(self.path("root"))?)))
    }

    pub(crate) fn executable(self) -> io::Result<Utf8PathBuf> {
        // A package upgrade replaces the binary under the running process.
        Ok(self.path("exe").read_link_utf8()?.as_str().trim_end_matches(" (deleted)").into())
    }

    /// Its program as it was called, and its arguments. `procfs` would drop an empty argument.
    pub(crate) fn command_line(self) -> Vec<String> {
        self.text("cmdline").split_terminator('\0').map(str::to_owned).collect()
    }

    pub(crate) fn arguments(self) -> Arguments {
        Arguments(self.command_line().into_iter().skip(1).collect())
    }

    /// The value of a flag that names a file, as the process resolves it.
    pub(crate) fn path_flag(self, names: &[&str]) -> Option<Utf8PathBuf> {
        let directory = self.path("cwd").read_link_utf8().unwrap_or_default();
        let arguments = self.arguments();
        let path = arguments.value(names).filter(|path| !path.is_empty())?;
        Some(directory.join(path))
    }

    pub(crate) fn environment(self) -> BTreeMap<String, String> {
        let variables = in_proc(self.pid).and_then(|folder| folder.environ()).unwrap_or_default();
        let text = |word: OsString| word.to_string_lossy().into_owned();
        variables.into_iter().map(|(name, value)| (text(name), text(value))).collect()
    }

    pub(crate) fn cgroups(self) -> Membership {
        let listed = in_proc(self.pid).and_then(|folder| folder.cgroups());
        listed.map(|cgroups| Membership(cgroups.0)).unwrap_or_default()
    }

    pub(crate) fn variable(self, name: &str) -> Option<String> {
        self.environment().remove(name)
    }

    /// The TCP sockets that listen in its network namespace.
    pub(crate) fn tcp_listeners(self) -> Vec<TcpListener> {
        let Ok(folder) = in_proc(self.pid) else { return Vec::new() };
        let inode = |file: FDInfo| {
            if let FDTarget::Socket(inode) = file.target { Some(inode) } else { None }
        };
        let own: BTreeSet<u64> = self.descriptors().filter_map(inode).collect();
        let sockets = [folder.tcp(), folder.tcp6()].into_iter().flatten().flatten();
        let listener = |socket: TcpNetEntry| TcpListener {
            address: SocketAddr::new(
                socket.local_address.ip().to_canonical(),
                socket.local_address.port(),
            ),
            is_own: own.contains(&socket.inode),
        };
        sockets.filter(|socket| socket.state == TcpState::Listen).map(listener).collect()
    }

    /// The files that it has open, by their paths in its own mount namespace.
    pub(crate) fn open_files(self) -> BTreeSet<Utf8PathBuf> {
        let path = |file: FDInfo| match file.target {
            FDTarget::Path(path) => path.try_into().ok(),
            _ => None,
        };
        self.descriptors().filter_map(path).collect()
    }

    /// Its open file descriptors. A process that has ended has none.
    fn descriptors(self) -> impl Iterator<Item = FDInfo> {
        in_proc(self.pid).and_then(|folder| folder.fd()).into_iter().flatten().flatten()
    }

    /// Its loader and its shared libraries.
    pub(crate) fn libraries(self) -> Vec<Utf8PathBuf> {
        let maps = in_proc(self.pid).and_then(|folder| folder.maps()).into_iter().flatten();
        let code = maps.filter(|map| map.perms.contains(MMPermissions::EXECUTE));
        let file = |map: MemoryMap| match map.pathname {
            MMapPath::Path(path) => path.try_into().ok(),
            _ => None,
        };
        code.filter_map(file).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_shows_its_own_listener_and_its_variables() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let own = Process::open(std::process::id()).unwrap();
        assert!(own.tcp_listeners().iter().any(|found| found.address == address && found.is_own));
        assert_eq!(own.variable("PATH"), std::env::var("PATH").ok());
    }

    #[test]
    fn a_process_shows_a_file_only_while_it_has_it_open() {
        let (file, name) = tempfile::NamedTempFile::new().unwrap().into_parts();
        let path = Utf8PathBuf::try_from(name.canonicalize().unwrap()).unwrap();
        let own = Process::open(std::process::id()).unwrap();
        assert!(own.open_files().contains(&path));
        drop(file);
        assert!(!own.open_files().contains(&path));
    }

    #[test]
    fn a_busy_process_is_runnable_and_a_stopped_one_is_not() {
        use nix::sys::signal::{Signal, kill};
        use nix::sys::wait::{WaitPidFlag, waitpid};

        assert!(Process::open(std::process::id()).unwrap().is_runnable());
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let pid = nix::unistd::Pid::from_raw(child.id().cast_signed());
        kill(pid, Signal::SIGSTOP).unwrap();
        waitpid(pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
        let is_runnable = Process::open(child.id()).unwrap().is_runnable();
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(!is_runnable);
    }

    #[test]
    fn a_process_is_told_from_a_later_one_with_its_id() {
        let own = Process::open(std::process::id()).unwrap();
        assert!(own.is_alive() && !Process { started: own.started + 1, ..own }.is_alive());
        assert_eq!(own.parent().unwrap().pid, std::os::unix::process::parent_id());
    }
}
