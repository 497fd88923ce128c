//! Finds containerd from its CRI socket: the process, its binary, its config and its service.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_containerd_config::Release;
use shimwright_cri::{Client, Sandbox};

use crate::Error;
use crate::replica::Replica;
use crate::restart::Service;
use crate::root::Root;
use crate::systemd::Systemd;

pub(crate) const DEFAULT_SOCKET: &str = "/run/containerd/containerd.sock";
pub(crate) const DEFAULT_CONFIG: &str = "/etc/containerd/config.toml";
const BINARIES: [&str; 2] = ["/usr/local/bin/containerd", "/usr/bin/containerd"];

/// The CRI socket of a running node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Socket(pub(crate) Utf8PathBuf);

impl Socket {
    pub(crate) fn error(&self, cause: impl ToString) -> Error {
        Error::Cri(self.0.clone(), cause.to_string())
    }

    /// The process that listens on it.
    pub(crate) async fn pid(&self, root: &Root) -> io::Result<u32> {
        let stream = tokio::net::UnixStream::connect(root.local(&self.0)?).await?;
        Ok(stream.peer_cred()?.pid().unwrap_or_default().unsigned_abs())
    }

    pub(crate) async fn connect(&self, root: &Root) -> Result<Client, Error> {
        let local = root.local(&self.0).map_err(|cause| self.error(cause))?;
        Client::connect(&local).await.map_err(|cause| self.error(cause))
    }

    pub(crate) async fn sandboxes(&self, root: &Root) -> Result<Vec<Sandbox>, Error> {
        self.connect(root).await?.running_sandboxes().await.map_err(|cause| self.error(cause))
    }
}

/// The containerd whose config is edited.
#[derive(Debug, Clone)]
pub(crate) struct Daemon {
    pub(crate) binary: Utf8PathBuf,
    pub(crate) config: Utf8PathBuf,
    /// The release of the binary on disk, which is the one that a restart will run.
    pub(crate) release: Release,
    /// `None` in a root that is not running.
    pub(crate) service: Option<Service>,
}

fn unsupported<T>(why: String) -> Result<T, Error> {
    Err(Error::Unsupported(why))
}

impl Daemon {
    pub(crate) async fn find(root: &Root, socket: Option<&Socket>) -> Result<Self, Error> {
        let (binary, config, service) = match socket {
            Some(socket) => {
                let pid = socket.pid(root).await.map_err(|cause| socket.error(cause))?;
                let (binary, config) = inspect(root, socket, pid)?;
                let unit = restartable_unit(root, pid).await?;
                (binary, config, Some(Service { unit, socket: socket.clone() }))
            }
            None => (installed_binary(root)?, DEFAULT_CONFIG.into(), None),
        };
        let version = Replica::new(root, &binary).output(&["--version"]).await?;
        match version.as_deref().map(Release::find) {
            Ok(Some(release)) if release >= Release::OLDEST => {
                Ok(Self { binary, config, release, service })
            }
            Ok(Some(release)) => unsupported(format!(
                "containerd {release} is too old; upgrade to {}",
                Release::OLDEST
            )),
            Ok(None) => unsupported(format!("`{binary} --version` names no release of containerd")),
            Err(cause) => unsupported(format!("`{binary} --version` failed: {cause}")),
        }
    }
}

fn installed_binary(root: &Root) -> Result<Utf8PathBuf, Error> {
    match BINARIES.into_iter().find(|path| root.exists(path)) {
        Some(path) => Ok(path.into()),
        None => unsupported(format!(
            "{} has no running containerd and no {}, so no config can be rehearsed; install containerd first",
            root.mount_point().display(),
            BINARIES.join(" or "),
        )),
    }
}

/// The binary and the config file of a running containerd.
fn inspect(root: &Root, socket: &Socket, pid: u32) -> Result<(Utf8PathBuf, Utf8PathBuf), Error> {
    if pid == 0 {
        return unsupported(format!(
            "the process behind {} cannot be seen; run the installer in the node's PID namespace",
            socket.0
        ));
    }
    let process = Utf8PathBuf::from(format!("/proc/{pid}"));
    let unreadable =
        |cause: io::Error| socket.error(format_args!("cannot inspect {process}: {cause}"));
    let identity = |found: fs::Metadata| (found.dev(), found.ino());
    let its_root = fs::metadata(process.join("root")).map_err(unreadable)?;
    if root.metadata("/".into()).map(identity) != Some(identity(its_root)) {
        let here = root.mount_point().display();
        return unsupported(format!(
            "the process behind {} does not run in {here}; check the host root",
            socket.0
        ));
    }
    let executable = process.join("exe").read_link_utf8().map_err(unreadable)?;
    // A package upgrade replaces the binary under the running process.
    let binary = Utf8PathBuf::from(executable.as_str().trim_end_matches(" (deleted)"));
    if !binary.file_name().is_some_and(|name| name.starts_with("containerd")) {
        return unsupported(format!(
            "{} is served by {binary}, and only containerd's config can be edited",
            socket.0
        ));
    }
    let command = fs::read_to_string(process.join("cmdline")).map_err(unreadable)?;
    let directory = process.join("cwd").read_link_utf8().map_err(unreadable)?;
    Ok((binary, directory.join(config_flag(&command).unwrap_or(DEFAULT_CONFIG.into()))))
}

/// The last `--config` or `-c` of a command line, in any of the spellings that Go's flags take.
fn config_flag(command: &str) -> Option<&Utf8Path> {
    let mut words = command.split('\0');
    let mut found = None;
    while let Some(word) = words.next() {
        let (flag, value) =
            word.split_once('=').map_or((word, None), |(flag, it)| (flag, Some(it)));
        if ["--config", "-config", "--c", "-c"].contains(&flag) {
            found = value.or_else(|| words.next());
        }
    }
    found.map(Utf8Path::new)
}

async fn restartable_unit(root: &Root, pid: u32) -> Result<String, Error> {
    if !Systemd::is_running(root) {
        return unsupported(
            "the node does not run systemd, so containerd cannot be restarted".to_owned(),
        );
    }
    match Systemd::connect(root).await?.service_of(pid).await? {
        None => unsupported(
            "containerd is not run by a systemd service, so it cannot be restarted".to_owned(),
        ),
        Some(unit) if unit.main_pid != pid => unsupported(format!(
            "containerd is a child of {}, which may write its config anew at each start",
            unit.name
        )),
        Some(unit) if !["process", "none"].contains(&unit.kill_mode.as_str()) => {
            unsupported(format!(
                "{} has KillMode={}, so a restart would kill every pod; set KillMode=process",
                unit.name, unit.kill_mode
            ))
        }
        Some(unit) => Ok(unit.name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_the_config_flag_is_read() {
        for command in ["-c /a", "--config /a", "--config=/a", "-c=/b --log-level info -config /a"]
        {
            let command = format!("containerd {command}").replace(' ', "\0");
            assert_eq!(config_flag(&command), Some("/a".into()));
        }
        assert_eq!(config_flag("containerd\0--root\0/c\0"), None);
    }
}
