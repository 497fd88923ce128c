//! Runs a program as the node's own first process would, where there is no systemd to ask.
//!
//! It leaves our namespaces, cgroups and session, so it and its children outlive our pod.

use std::fs::File;
use std::io::{self, Write};
use std::process::Stdio;

use camino::Utf8Path;
use nix::sched::{CloneFlags, setns};
use tokio::process::{Child, Command};

use crate::replica::SEARCH_PATH;

const NAMESPACES: [&str; 5] = ["cgroup", "ipc", "uts", "net", "mnt"];
const CGROUPS: &str = "/proc/1/root/sys/fs/cgroup";

pub(crate) fn start(program: &Utf8Path, arguments: &[&str]) -> io::Result<Child> {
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
    command.args(arguments).env_clear().env("PATH", SEARCH_PATH);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    #[allow(unsafe_code)]
    // SAFETY: the hook only makes system calls, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(leave);
    }
    command.spawn()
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
