//! Runs the node's daemon in a throwaway copy of the node.
//!
//! A second containerd that can reach the node steals the live one's sockets, and its garbage
//! collector deletes a proxy snapshotter's data. So this one gets its own mount, network, PID and
//! IPC namespaces, and sees the node's files through overlays whose writes go to memory. A socket
//! seen through an overlay is a different inode, so none on the node can be reached, wherever it
//! is.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, io};

use camino::{Utf8Path, Utf8PathBuf};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use shimwright_node_plan::logs::{clean, daemon_lines};
use shimwright_node_plan::record::{DraftPlace, Swap};
use tokio::sync::oneshot;

use super::loopback;
use super::process::Process;
use super::root::{Root, SEARCH_PATH};
use super::swap::make_swap;
use crate::interface::cause::{Cause, in_context};
use crate::interface::error::Error;

/// A directory in memory, as the isolated program sees it.
pub(crate) const SCRATCH: &str = "/.shimwright";
/// Where the isolated root is put together. It always exists, and never holds the node's root.
const TEMPORARY_MOUNT: &str = "/proc";
/// What a dynamically linked program needs to start.
const SYSTEM_DIRECTORIES: [&str; 5] = ["/etc", "/lib", "/lib64", "/usr/bin", "/usr/lib"];
/// How long an isolated program may take. A daemon with no pods is done in a fraction of a second,
/// but the node may be starved, and waiting for a rehearsal costs no pod anything.
pub(crate) const REHEARSAL_TIMEOUT: Duration = Duration::from_secs(240);
const MAX_COPY_BYTES: u64 = 256 << 10;
const NULL_MINOR: u64 = 3;
const URANDOM_MINOR: u64 = 9;
const CHECK_EVERY: Duration = Duration::from_millis(2);

/// What a program has printed: its output if it has succeeded, and otherwise its complaint.
pub(crate) type Printed = Result<String, Cause>;

/// Why an isolated containerd does not serve CRI.
#[derive(Debug, thiserror::Error)]
#[error("{complaint}")]
pub(crate) struct NotServing {
    complaint: String,
    /// The lines of its log that may be shown.
    pub(crate) log: String,
}

/// A program of the node's, and how the throwaway copy of the node is to look to it.
#[derive(Debug, Clone)]
pub(crate) struct IsolatedDaemon {
    root: Root,
    program: Utf8PathBuf,
    /// Paths that must be visible even if they are on a mount of their own.
    needed: Vec<Utf8PathBuf>,
    swaps: Vec<Swap>,
    /// Texts that replace files, after the swaps.
    files: Vec<(Utf8PathBuf, String)>,
    /// Small files that are copied in if they are on a mount that the program does not see.
    copies: Vec<(Utf8PathBuf, Vec<u8>)>,
    /// Paths under `/dev` that are to look like devices.
    devices: Vec<Utf8PathBuf>,
    environment: BTreeMap<&'static str, String>,
}

/// An isolated program that runs. Dropping this ends it, and all that it started.
pub(crate) struct IsolatedProcess {
    scratch: File,
    exit: oneshot::Receiver<ExitStatus>,
    _alive: mpsc::Sender<()>,
}

impl IsolatedDaemon {
    /// Prepares to run `program`. `live` is the process that runs it on the node, if one does. The
    /// isolated program then looks for its libraries and helpers in the same places.
    pub(crate) fn new(root: &Root, program: &Utf8Path, live: Option<Process>) -> Self {
        let mut environment = BTreeMap::from([("PATH", SEARCH_PATH.to_owned())]);
        environment.extend(
            ["PATH", "LD_LIBRARY_PATH"]
                .into_iter()
                .filter_map(|name| Some((name, live?.variable(name)?))),
        );
        let mut needed = live.map(Process::libraries).unwrap_or_default();
        needed.extend(
            SYSTEM_DIRECTORIES.map(Utf8PathBuf::from).into_iter().chain([program.to_owned()]),
        );
        Self {
            root: root.clone(),
            program: program.to_owned(),
            needed,
            swaps: Vec::new(),
            files: Vec::new(),
            copies: Vec::new(),
            devices: Vec::new(),
            environment,
        }
    }

    /// Makes `paths` visible too, even if they are on mounts of their own.
    pub(crate) fn showing<'a>(mut self, paths: impl Iterator<Item = &'a Utf8Path>) -> Self {
        self.needed.extend(paths.map(Utf8Path::to_owned));
        self
    }

    /// Shows the node as it would be after `swaps`.
    pub(crate) fn after(self, swaps: &[Swap]) -> Self {
        Self { swaps: swaps.to_vec(), ..self.showing(swaps.iter().map(|swap| swap.path())) }
    }

    /// Replaces each of these files with its text.
    pub(crate) fn with_files(self, files: Vec<(Utf8PathBuf, String)>) -> Self {
        Self { files, ..self }
    }

    /// Copies in those of `paths` that are small regular files, in case their mounts are not
    /// visible.
    pub(crate) fn with_copies_of(self, paths: impl Iterator<Item = Utf8PathBuf>) -> Self {
        let read = |path: Utf8PathBuf| {
            let file = self.root.metadata(&path)?;
            if !file.is_file() || file.len() > MAX_COPY_BYTES {
                return None;
            }
            let content = self.root.local(&path).and_then(fs::read).ok()?;
            Some((self.root.real(&path).ok()?, content))
        };
        Self { copies: paths.filter_map(read).collect(), ..self }
    }

    /// Makes these devices exist. Each acts as `/dev/null` when it is opened.
    pub(crate) fn with_devices(self, devices: &[Utf8PathBuf]) -> Self {
        Self { devices: devices.to_vec(), ..self }
    }

    /// The error for a program that has outlasted [`REHEARSAL_TIMEOUT`], which says nothing about
    /// its config.
    pub(crate) fn too_slow(&self, running: &IsolatedProcess) -> Error {
        Error::RehearsalTooSlow {
            program: self.program.clone(),
            timeout: REHEARSAL_TIMEOUT,
            last_words: running.complaint(),
        }
    }

    /// Runs the program to its end, and gives what it printed or why it failed.
    pub(crate) async fn output(&self, arguments: &[&str]) -> Result<Printed, Error> {
        let mut running = self.start(arguments).await?;
        match tokio::time::timeout(REHEARSAL_TIMEOUT, running.exit()).await {
            Ok(Some(status)) if status.success() => Ok(Ok(running.printed("stdout"))),
            Ok(_) => Ok(Err(running.complaint().into())),
            Err(_) => Err(self.too_slow(&running)),
        }
    }

    pub(crate) async fn start(&self, arguments: &[&str]) -> Result<IsolatedProcess, Error> {
        let mut command = Command::new(&self.program);
        command.args(arguments).env_clear().envs(&self.environment);
        let daemon = self.clone();
        let (started, start) = oneshot::channel();
        let (exited, exit) = oneshot::channel();
        let (alive, dropped) = mpsc::channel();
        // Namespaces belong to a thread, so this thread is used for nothing else.
        let supervise = move || match daemon.enter().and_then(|()| spawn(command)) {
            Err(error) => drop(started.send(Err(error))),
            Ok(Spawned { child, scratch }) => {
                drop(started.send(Ok(scratch)));
                if let Ok(status) = wait_or_kill(child, &dropped) {
                    let _ = exited.send(status);
                }
            }
        };
        std::thread::Builder::new().spawn(supervise).map_err(Error::Isolation)?;
        let scratch = start.await.map_err(io::Error::other).flatten().map_err(Error::Isolation)?;
        Ok(IsolatedProcess { scratch, exit, _alive: alive })
    }

    /// The directories that get an overlay. An overlay shows one mount only, so each directory on
    /// the way to a needed path gets its own.
    fn directories(&self) -> io::Result<BTreeSet<Utf8PathBuf>> {
        let mut directories = BTreeSet::new();
        for step in self.needed.iter().flat_map(|path| path.ancestors()) {
            directories.extend(self.root.real(step)?.ancestors().map(Utf8Path::to_owned));
        }
        directories.retain(|path| self.root.metadata(path).is_some_and(|found| found.is_dir()));
        Ok(directories)
    }

    /// Moves the calling thread into the throwaway copy of the node, for good.
    fn enter(&self) -> io::Result<()> {
        let namespaces =
            CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWPID;
        unshare(CloneFlags::CLONE_FS | CloneFlags::CLONE_NEWIPC | namespaces)?;
        loopback::set_up()?;
        remount("/".as_ref(), MsFlags::MS_REC | MsFlags::MS_PRIVATE)?;
        mount_new("tmpfs", TEMPORARY_MOUNT.as_ref(), "size=256m")?;
        let top = Path::new(TEMPORARY_MOUNT).join("root");
        for (index, directory) in self.directories()?.iter().enumerate() {
            let layer = format!("{TEMPORARY_MOUNT}/{index}");
            for folder in ["upper", "work"] {
                fs::create_dir_all(Path::new(&layer).join(folder))?;
            }
            // The lower layer is named as `.`, so that its path needs no escaping in the options.
            std::env::set_current_dir(self.root.local(directory)?)?;
            let options = format!("lowerdir=.,upperdir={layer}/upper,workdir={layer}/work");
            mount_new("overlay", &top.join(directory.as_str().trim_start_matches('/')), &options)?;
        }
        self.mount_kernel_interfaces(&top)?;
        std::os::unix::fs::chroot(&top)?;
        std::env::set_current_dir("/")?;
        mount_new("tmpfs", SCRATCH.as_ref(), "size=256m")?;
        let root = Root::open("/".as_ref()).map_err(io::Error::other)?;
        let make = |swap: &Swap| {
            swap.path().parent().map_or(Ok(()), |folder| root.create_directory(folder))?;
            // Here each folder is a mount of its own, so a draft cannot be renamed from the one
            // above.
            let mut swap = swap.clone();
            if let Swap::File { draft, .. } = &mut swap {
                *draft = DraftPlace::Beside;
            }
            make_swap(&root, &swap)
        };
        for swap in &self.swaps {
            make(swap).map_err(io::Error::other)?;
        }
        for (path, content) in self.copies.iter().filter(|(path, _)| !path.exists()) {
            // If this fails the daemon will say what it misses, which tells more.
            let _ = path
                .parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::write(path, content));
        }
        for (path, text) in &self.files {
            fs::write(path, text)?;
        }
        Ok(())
    }

    fn mount_kernel_interfaces(&self, top: &Path) -> io::Result<()> {
        let read_only = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
        // The config may listen on the node's own address, so this network namespace allows a bind
        // to any. The setting is written through a second `/proc`: another thread's fork may keep
        // that mount busy for a moment, and a busy mount cannot be made read-only.
        let settings = Path::new(TEMPORARY_MOUNT).join("settings");
        mount_new("proc", &settings, "")?;
        fs::write(settings.join("sys/net/ipv4/ip_nonlocal_bind"), "1")?;
        // A kernel may have no IPv6.
        let _ = fs::write(settings.join("sys/net/ipv6/ip_nonlocal_bind"), "1");
        mount_new("proc", &top.join("proc"), "")?;
        remount(&top.join("proc"), read_only)?;
        mount_new("sysfs", &top.join("sys"), "")?;
        remount(&top.join("sys"), read_only)?;
        // containerd checks some settings against the kind of cgroups that the node has.
        if self.root.exists("/sys/fs/cgroup") {
            let source = self.root.local("/sys/fs/cgroup".into())?;
            let target = top.join("sys/fs/cgroup");
            mount(Some(&source), &target, None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
            remount(&target, read_only)?;
        }
        mount_new("tmpfs", &top.join("dev"), "size=64k")?;
        let stand_ins = self.devices.iter().map(|device| (device.as_str(), NULL_MINOR));
        for (device, minor) in [("/dev/null", NULL_MINOR), ("/dev/urandom", URANDOM_MINOR)]
            .into_iter()
            .chain(stand_ins)
        {
            let path = top.join(device.trim_start_matches('/'));
            if !path.exists() {
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                mknod(&path, SFlag::S_IFCHR, Mode::from_bits_truncate(0o666), makedev(1, minor))?;
            }
        }
        Ok(())
    }
}

fn mount_new(kind: &str, target: &Path, options: &str) -> io::Result<()> {
    fs::create_dir_all(target)?;
    mount(Some(kind), target, Some(kind), MsFlags::empty(), Some(options)).map_err(|cause| {
        io::Error::other(in_context(format!("mounting {kind} on {}", target.display()), cause))
    })
}

fn remount(target: &Path, flags: MsFlags) -> io::Result<()> {
    Ok(mount(None::<&str>, target, None::<&str>, flags, None::<&str>)?)
}

/// A program that has just been started in isolation.
struct Spawned {
    child: Child,
    /// Its [`SCRATCH`] directory. Threads outside its namespaces can reach that only through this.
    scratch: File,
}

fn spawn(mut command: Command) -> io::Result<Spawned> {
    let log = |name| File::create(Path::new(SCRATCH).join(name));
    command.stdin(File::open("/dev/null")?).stdout(log("stdout")?).stderr(log("stderr")?);
    let in_the_child = || {
        // A `/proc` shows the PID namespace of whoever mounts it, and only the child is in the new
        // one. containerd 2 fails its `Status` if it may not inspect process 1.
        mount(Some(c"proc"), c"/proc", Some(c"proc"), MsFlags::MS_RDONLY, None::<&CStr>)?;
        Ok(nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL)?)
    };
    #[allow(unsafe_code)]
    // SAFETY: the hook makes two system calls, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(in_the_child);
    }
    let scratch = File::open(SCRATCH)?;
    let child = command.spawn().map_err(|cause| {
        io::Error::other(in_context(format!("starting {}", command.get_program().display()), cause))
    })?;
    Ok(Spawned { child, scratch })
}

/// Waits for the child, and kills it as soon as its [`IsolatedProcess`] is dropped.
fn wait_or_kill(mut child: Child, dropped: &mpsc::Receiver<()>) -> io::Result<ExitStatus> {
    while dropped.recv_timeout(CHECK_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
    }
    child.kill()?;
    child.wait()
}

impl IsolatedProcess {
    /// Where this process finds a file of the isolated program's [`SCRATCH`].
    pub(crate) fn scratch(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.scratch.as_raw_fd()).into()
    }

    pub(crate) async fn exit(&mut self) -> Option<ExitStatus> {
        (&mut self.exit).await.ok()
    }

    fn printed(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch(stream)).unwrap_or_default()).into_owned()
    }

    /// The error for a containerd that has ended, or runs without CRI.
    pub(crate) fn not_serving(&self) -> NotServing {
        NotServing { complaint: self.complaint(), log: daemon_lines(&self.printed("stderr")) }
    }

    /// The line of containerd's log that says why CRI is not there.
    fn complaint(&self) -> String {
        let log = self.printed("stderr");
        let about_cri = |line: &&str| {
            line.starts_with("panic:")
                || line.contains("failed to load plugin") && line.contains("cri")
        };
        let line = log.lines().find(about_cri).or_else(|| log.trim_end().lines().next_back());
        let line = line.unwrap_or("it printed nothing");
        let cause = line.split_once(" error=").map_or(line, |(_, cause)| cause);
        clean(cause).replace("\\\"", "'").replace('"', "")
    }
}
