//! The namespaces that hold a lab, and the supervisor that cleans up when they end.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::cgroups::Cgroup;
use crate::error::{At, LabError, Result};
use crate::files;
use crate::helper::{Helper, Lifetime};
use crate::process::Run;
use crate::wait::eventually;

/// The environment of the lab's Go programs. The lab is short of processor time, and not of memory,
/// so their heaps may grow before they are collected. Dozens of them share the cores, so each runs
/// on one thread at a time: a second thread would only spin and be woken.
pub(crate) const GO_SETTINGS: [(&str, &str); 2] = [("GOGC", "400"), ("GOMAXPROCS", "1")];

/// This file appears inside the lab once the lab's namespaces are ready.
const READY_MARK: &str = "/run/shimwright-lab-ready";

pub(crate) struct Sandbox {
    pub(crate) dir: PathBuf,
    /// `unshare`, the parent of the lab's first process.
    holder: Pid,
    /// The supervisor of an attached lab. The lab ends when the supervisor's standard input closes.
    supervisor: Option<Child>,
}

fn runs() -> PathBuf {
    files::home().join("run")
}

/// Opens a lab's lock file. The supervisor holds the lock for as long as anything of its lab
/// exists.
fn lock_file(name: &str) -> Result<File> {
    files::create(&files::home().join("locks").join(name))
}

impl Sandbox {
    pub(crate) fn start(name: &str, lifetime: Lifetime) -> Result<Self> {
        sweep()?;
        let dir = runs().join(name);
        if dir.exists() {
            return Err(LabError::AlreadyUp(name.to_owned()));
        }
        let log = files::create(&files::home().join("supervisor.log"))?;
        // The supervisor gets a session of its own, so that Ctrl-C does not reach it.
        let mut supervisor = Command::new("setsid")
            .args(Helper::Supervise { name: name.to_owned(), lifetime }.command_line()?)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log)
            .start()?;
        let mut sandbox = eventually("the lab's namespaces", || match supervisor.try_wait() {
            Ok(Some(status)) => Ok(Err(status)),
            _ => Self::find(name).map(Ok),
        })?
        .map_err(|status| LabError::Command {
            command: "unshare".to_owned(),
            status,
            stderr: files::read_text(&files::home().join("supervisor.log")).unwrap_or_default(),
        })?;
        if let Lifetime::Attached = lifetime {
            sandbox.supervisor = Some(supervisor);
        }
        Ok(sandbox)
    }

    pub(crate) fn find(name: &str) -> Result<Self> {
        let dir = runs().join(name);
        let holder = files::read_text(&dir.join("holder")).ok().and_then(|pid| pid.parse().ok());
        let holder = Pid::from_raw(holder.ok_or(LabError::NotUp)?);
        let sandbox = Self { dir, holder, supervisor: None };
        // Finding the mark also shows that the holder's process ID has not passed to another
        // process.
        match files::read_text(&sandbox.path(Path::new(READY_MARK))) {
            Ok(mark) if mark == name => Ok(sandbox),
            _ => Err(LabError::NotUp),
        }
    }

    /// Ends the lab of this name if there is one, and waits until nothing of it is left.
    pub(crate) fn stop(name: &str) -> Result {
        if let Ok(sandbox) = Self::find(name) {
            kill(sandbox.holder, Signal::SIGKILL).at("stop the lab in", &sandbox.dir)?;
            lock_file(name)?.lock().at("lock", name)?;
        }
        sweep()
    }

    /// Where an absolute path of the lab's mount namespace is, seen from outside.
    pub(crate) fn path(&self, inside: &Path) -> PathBuf {
        let root = PathBuf::from(format!("/proc/{}/root", self.holder));
        root.join(inside.strip_prefix("/").unwrap_or(inside))
    }

    /// A command on the lab's network, with this machine's files and working directory.
    pub(crate) fn on_network(&self, program: impl AsRef<OsStr>) -> Command {
        self.enter(&[("net", "net")], program)
    }

    /// Moves the calling thread, and the threads that it starts, onto the lab's network.
    pub(crate) fn join_network(&self) -> Result {
        let path = format!("/proc/{}/ns/net", self.holder);
        setns(File::open(&path).at("open", &path)?, CloneFlags::CLONE_NEWNET).at("join", &path)
    }

    /// A command in all of the lab's namespaces.
    pub(crate) fn inside(&self, program: impl AsRef<OsStr>) -> Command {
        self.enter(&[("net", "net"), ("mount", "mnt"), ("pid", "pid_for_children")], program)
    }

    fn enter(&self, namespaces: &[(&str, &str)], program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        for (flag, file) in namespaces {
            command.arg(format!("--{flag}=/proc/{}/ns/{file}", self.holder));
        }
        // The lab has no route to this machine's proxy, so the command must not use it.
        command.env("NO_PROXY", "*").env("no_proxy", "*").arg("--").arg(program);
        command
    }

    /// Leaves a program running in the lab, with its output in `logs/<name>.log`.
    pub(crate) fn daemon(&self, name: &str, line: &[impl AsRef<OsStr>]) -> Result {
        let log = self.dir.join("logs").join(format!("{name}.log"));
        (self.inside("setsid").arg("--fork").args(line))
            .envs(GO_SETTINGS)
            .stdin(Stdio::null())
            .stdout(files::create(&log)?)
            .stderr(files::create(&log)?)
            .show()
    }

    pub(crate) fn cgroup(&self) -> Result<Cgroup> {
        cgroup_of(&self.dir)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // `Child::wait` first closes the supervisor's standard input, which ends the lab.
        if let Some(Err(error)) = self.supervisor.as_mut().map(Child::wait) {
            eprintln!("cannot wait for the lab to end: {error}");
        }
    }
}

fn cgroup_of(dir: &Path) -> Result<Cgroup> {
    Ok(serde_json::from_slice(&files::read(&dir.join("cgroup.json"))?)?)
}

/// Removes what is left of labs whose supervisor was killed, or whose machine was reset.
fn sweep() -> Result {
    for dir in files::subdirectories(&runs()) {
        let lock = lock_file(&dir.file_name().unwrap_or_default().to_string_lossy())?;
        if lock.try_lock().is_ok() {
            clean(&dir)?;
        }
    }
    Ok(())
}

fn clean(dir: &Path) -> Result {
    if let Ok(cgroup) = cgroup_of(dir) {
        cgroup.remove()?;
    }
    eventually("the lab's files to go", || files::remove_tree(dir))
}

pub(crate) fn supervise(name: &str, lifetime: Lifetime) -> Result {
    let lock = lock_file(name)?;
    lock.try_lock().map_err(|_| LabError::AlreadyUp(name.to_owned()))?;
    let dir = runs().join(name);
    let cgroup = Cgroup::for_lab(name)?;
    files::write(&dir.join("cgroup.json"), serde_json::to_vec(&cgroup)?)?;
    let mut holder = Command::new("setpriv")
        .args(["--pdeathsig", "KILL", "unshare", "--kill-child", "--pid", "--mount-proc", "--net"])
        .args(Helper::Anchor { name: name.to_owned(), lifetime }.command_line()?)
        .start()?;
    files::write(&dir.join("holder"), holder.id().to_string())?;
    holder.wait().at("wait for the lab in", &dir)?;
    clean(&dir)
}

pub(crate) fn anchor(name: &str, lifetime: Lifetime) -> Result {
    // A fresh /run also hides the machine's own containerd and systemd from everything in the lab.
    mount(Some("tmpfs"), "/run", Some("tmpfs"), MsFlags::empty(), None::<&str>)
        .at("mount", "/run")?;
    files::write(Path::new(READY_MARK), name)?;
    let stay: &[&str] = match lifetime {
        Lifetime::Attached => &["cat"],
        Lifetime::Detached => &["sleep", "infinity"],
    };
    // With SIGCHLD ignored, the kernel reaps the lab's orphans.
    Err(Command::new("env").arg("--ignore-signal=CHLD").args(stay).exec()).at("run", "env")
}
