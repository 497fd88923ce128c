//! Runs a program as the node's own first process would.
//!
//! The program leaves our namespaces, cgroups and session, so it and its children outlive our pod.

use std::fs::File;
use std::io;
use std::io::{Read, Seek, SeekFrom, Write};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nix::sched::{CloneFlags, setns};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use shimwright_node_plan::logs::clean;
use shimwright_node_plan::program::Program;
use tokio::process::{Child, Command};

use super::log_file::last_lines_in;
use super::process::Process;
use super::root::{Root, SEARCH_PATH};

const NAMESPACES: [&str; 5] = ["cgroup", "ipc", "uts", "net", "mnt"];
const CGROUPS: &str = "/proc/1/root/sys/fs/cgroup";
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const LAST_WORDS_BYTES: usize = 600;
/// How much is read of each stream of a program that has failed. Backtraces may be most of that.
const FAILED_OUTPUT_BYTES: u64 = 32 << 10;

/// Why a program did not run to a good end.
pub(crate) struct Failure {
    pub(crate) cause: BadEnd,
    /// The end of what the program printed, for a message.
    pub(crate) last_words: String,
    /// More of that: its standard output, and then its standard error.
    output: String,
}

/// What happened to a program, worded to follow its name in a sentence.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BadEnd {
    #[error("could not be started: {0}")]
    NotStarted(#[source] io::Error),
    #[error("ended with {0}")]
    Exited(ExitStatus),
    #[error("was killed after {} s", .0.as_secs())]
    Killed(Duration),
}

/// A [`Failure`] that names its command.
#[derive(Debug, thiserror::Error)]
#[error("{command} {cause}{}{last_words}", colon_before(.last_words))]
pub(crate) struct FailedCommand {
    command: String,
    #[source]
    cause: BadEnd,
    last_words: String,
    /// What the program printed, for the logs of the failure.
    pub(crate) output: String,
}

impl Failure {
    /// This failure as an error, whose message starts with `command`.
    pub(crate) fn of_command(self, command: impl Into<String>) -> FailedCommand {
        let Self { cause, last_words, output } = self;
        FailedCommand { command: command.into(), cause, last_words, output }
    }
}

fn colon_before(words: &str) -> &'static str {
    if words.is_empty() { "" } else { ": " }
}

/// Fails unless this process is in the node's PID namespace, where process 1 is the node's init.
pub(crate) fn ensure_on_node(root: &Root) -> io::Result<()> {
    if !Process::open(1)?.is_in(root)? {
        return Err(io::Error::other("the installer is not in the node's PID namespace"));
    }
    Ok(())
}

/// Runs a program to its end, and gives its standard output.
pub(crate) async fn run_on_node(
    program: &Program,
    root: &Root,
    input: &[u8],
    patience: Duration,
) -> Result<Vec<u8>, Failure> {
    let unstarted = |cause| Failure {
        cause: BadEnd::NotStarted(cause),
        last_words: String::new(),
        output: String::new(),
    };
    let Spawned { mut child, mut stdout, mut stderr } =
        spawn(program, root, input).map_err(unstarted)?;
    let cause = match tokio::time::timeout(patience, child.wait()).await {
        Ok(Ok(status)) if status.success() => {
            return tail(&mut stdout, MAX_OUTPUT_BYTES).map_err(unstarted);
        }
        Ok(status) => BadEnd::Exited(status.map_err(unstarted)?),
        Err(_) => {
            // The child leads a process group, and is not reaped yet, so nobody else has its ID.
            if let Some(id) = child.id() {
                let _ = killpg(Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
            }
            BadEnd::Killed(patience)
        }
    };
    let [mut output, errors] = [&mut stdout, &mut stderr]
        .map(|stream| clean(&last_lines_in(stream, 0..u64::MAX, FAILED_OUTPUT_BYTES)));
    let complaint = if errors.is_empty() { &output } else { &errors };
    let start = complaint.ceil_char_boundary(complaint.len().saturating_sub(LAST_WORDS_BYTES));
    let last_words = complaint[start..].trim().to_owned();
    if !output.is_empty() && !errors.is_empty() {
        output.push('\n');
    }
    output.push_str(&errors);
    Err(Failure { cause, last_words, output })
}

/// A running program. Its streams are files, since a process that it leaves behind would hold a
/// pipe open.
struct Spawned {
    child: Child,
    stdout: File,
    stderr: File,
}

fn spawn(program: &Program, root: &Root, input: &[u8]) -> io::Result<Spawned> {
    ensure_on_node(root)?;
    let file = || memfd_create("shimwright", MFdFlags::MFD_CLOEXEC).map(File::from);
    let mut stdin = file()?;
    let stdout = file()?;
    let stderr = file()?;
    stdin.write_all(input).and_then(|()| stdin.rewind())?;
    let mut command = command(&program.path)?;
    command.args(&program.arguments).envs(&program.environment);
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    Ok(Spawned { child: command.spawn()?, stdout, stderr })
}

fn tail(file: &mut File, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(length)))?;
    file.take(length).read_to_end(&mut bytes).map(|_| bytes)
}

/// Starts a program with no input or output, and does not wait for it.
pub(crate) fn start(program: &Utf8Path, arguments: &[&str]) -> io::Result<Child> {
    command(program)?.args(arguments).spawn()
}

fn command(program: &Utf8Path) -> io::Result<Command> {
    let namespaces = NAMESPACES.map(|name| File::open(format!("/proc/1/ns/{name}")));
    let namespaces = namespaces.into_iter().collect::<io::Result<Vec<_>>>()?;
    let cgroups = cgroups_to_join();
    let leave = move || {
        for mut members in &cgroups {
            // A cgroup v2 root that hands controllers down takes no process. The child then stays
            // in our cgroup.
            drop(members.write(b"0"));
        }
        for namespace in &namespaces {
            setns(namespace, CloneFlags::empty())?;
        }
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

/// Runs a program to its end with no input or output, and fails unless it succeeds.
pub(crate) async fn run(program: &Utf8Path, arguments: &[&str]) -> io::Result<()> {
    let status = start(program, arguments)?.wait().await?;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}

/// The member list of the first process's cgroup on v2, or of the top of each hierarchy on v1.
fn cgroups_to_join() -> Vec<File> {
    let top = Utf8Path::new(CGROUPS);
    let first = Process::open(1).map(Process::cgroups).unwrap_or_default();
    let v2_path = if first.is_v2_alone() { first.v2_path() } else { None };
    let directories = match v2_path {
        Some(path) => vec![top.join(path.trim_start_matches(['.', '/']))],
        None => top
            .read_dir_utf8()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.into_path())
            .collect(),
    };
    let open =
        |cgroup: &Utf8PathBuf| File::options().write(true).open(cgroup.join("cgroup.procs")).ok();
    directories.iter().filter_map(open).collect()
}
