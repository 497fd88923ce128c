//! Runs a program as the node's own first process would.
//!
//! It leaves our namespaces, cgroups and session, so it and its children outlive our pod.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::process::Stdio;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nix::sched::{CloneFlags, setns};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

use crate::process::Process;
use crate::root::{Root, SEARCH_PATH};

const NAMESPACES: [&str; 5] = ["cgroup", "ipc", "uts", "net", "mnt"];
const CGROUPS: &str = "/proc/1/root/sys/fs/cgroup";
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const LAST_WORDS_BYTES: u64 = 600;

/// A program of the node's, with all that it is given.
#[derive(Debug, Clone)]
pub(crate) struct Program {
    pub(crate) path: Utf8PathBuf,
    pub(crate) arguments: Vec<String>,
    pub(crate) environment: BTreeMap<String, String>,
}

pub(crate) struct Failure {
    /// It follows the program's name in a sentence.
    pub(crate) cause: String,
    /// The end of what it printed.
    pub(crate) last_words: String,
}

impl Program {
    pub(crate) fn new(path: Utf8PathBuf, arguments: Vec<String>) -> Self {
        Self { path, arguments, environment: BTreeMap::new() }
    }

    /// Runs it to its end, and gives its standard output.
    pub(crate) async fn run(
        &self,
        root: &Root,
        input: &[u8],
        patience: Duration,
    ) -> Result<Vec<u8>, Failure> {
        let unstarted = |cause| Failure {
            cause: format!("could not be started: {cause}"),
            last_words: String::new(),
        };
        let (mut child, [mut stdout, mut stderr]) = self.spawn(root, input).map_err(unstarted)?;
        let cause = match tokio::time::timeout(patience, child.wait()).await {
            Ok(Ok(status)) if status.success() => {
                return tail(&mut stdout, MAX_OUTPUT_BYTES).map_err(unstarted);
            }
            Ok(status) => format!("ended with {}", status.map_err(unstarted)?),
            Err(_) => {
                // It leads a group of its own, and is not reaped yet, so the ID is still its.
                child
                    .id()
                    .into_iter()
                    .for_each(|id| _ = killpg(Pid::from_raw(id.cast_signed()), Signal::SIGKILL));
                format!("was killed after {} s", patience.as_secs())
            }
        };
        let mut streams =
            [&mut stderr, &mut stdout].into_iter().filter_map(|it| tail(it, LAST_WORDS_BYTES).ok());
        let last_words = streams.find(|it| !it.is_empty()).unwrap_or_default();
        Err(Failure { cause, last_words: String::from_utf8_lossy(&last_words).trim().to_owned() })
    }

    /// Its streams are files, since a child that it leaves running would hold a pipe open.
    fn spawn(&self, root: &Root, input: &[u8]) -> io::Result<(Child, [File; 2])> {
        if !Process::open(1)?.runs_in(root)? {
            return Err(io::Error::other("the installer is not in the node's PID namespace"));
        }
        let file = || memfd_create("shimwright", MFdFlags::MFD_CLOEXEC).map(File::from);
        let (mut stdin, stdout, stderr) = (file()?, file()?, file()?);
        stdin.write_all(input).and_then(|()| stdin.rewind())?;
        let mut command = command(&self.path)?;
        command.args(&self.arguments).envs(&self.environment);
        command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        Ok((command.spawn()?, [stdout, stderr]))
    }
}

fn tail(file: &mut File, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(length)))?;
    file.take(length).read_to_end(&mut bytes).map(|_| bytes)
}

pub(crate) fn start(program: &Utf8Path, arguments: &[&str]) -> io::Result<Child> {
    command(program)?.args(arguments).spawn()
}

fn command(program: &Utf8Path) -> io::Result<Command> {
    let namespaces = NAMESPACES.map(|name| File::open(format!("/proc/1/ns/{name}")));
    let namespaces = namespaces.into_iter().collect::<io::Result<Vec<_>>>()?;
    let cgroups = cgroups_to_join();
    let leave = move || {
        // A cgroup v2 root that hands controllers down takes no process. Then we stay.
        cgroups.iter().for_each(|mut members| drop(members.write(b"0")));
        namespaces.iter().try_for_each(|it| setns(it, CloneFlags::empty()))?;
        Ok(nix::unistd::setsid().map(drop)?)
    };
    let mut command = Command::new(program);
    command.env_clear().env("PATH", SEARCH_PATH);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    #[allow(unsafe_code)]
    // SAFETY: the hook only makes system calls, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(leave);
    }
    Ok(command)
}

pub(crate) async fn run(program: &Utf8Path, arguments: &[&str]) -> io::Result<()> {
    let status = start(program, arguments)?.wait().await?;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}

/// The member list of the first process's cgroup on v2, or of the top of each hierarchy on v1.
fn cgroups_to_join() -> Vec<File> {
    let top = Utf8Path::new(CGROUPS);
    let first = std::fs::read_to_string("/proc/1/cgroup").unwrap_or_default();
    let directories = match first.trim_end().strip_prefix("0::/") {
        Some(path) => vec![top.join(path.trim_start_matches(['.', '/']))],
        None => {
            top.read_dir_utf8().into_iter().flatten().flatten().map(|it| it.into_path()).collect()
        }
    };
    let open =
        |it: &camino::Utf8PathBuf| File::options().write(true).open(it.join("cgroup.procs")).ok();
    directories.iter().filter_map(open).collect()
}
