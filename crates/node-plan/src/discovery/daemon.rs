//! Tells containerd from CRI-O, and finds the config that the daemon reads.

use camino::{Utf8Path, Utf8PathBuf};

use crate::distribution::{self, CRIO, CRIO_DROP_INS, Distribution};
use crate::files::NodeFiles;
use crate::refusal::Refusal;

/// A daemon that has been found, and not yet asked for its version.
#[derive(Debug, PartialEq, Eq)]
pub struct FoundDaemon {
    /// The path by which its program acts as the daemon.
    pub binary: Utf8PathBuf,
    /// Which daemon it is, and where its config is.
    pub config: DaemonConfig,
}

/// Which daemon a node has, and where its config is.
#[derive(Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants say what their fields are")]
pub enum DaemonConfig {
    /// containerd, and its main config file.
    Containerd { config: Utf8PathBuf },
    /// CRI-O, its main config file, and the folder of its drop-ins.
    Crio { config: Utf8PathBuf, drop_ins: Utf8PathBuf },
}

impl DaemonConfig {
    /// The config in a root at rest that has the distribution `row`. `stated` is the config that the
    /// user has named, if any.
    pub fn at_rest(row: Distribution, stated: Option<&Utf8Path>) -> Self {
        match row.crio_drop_ins {
            Some(drop_ins) => Self::Crio { config: row.config.into(), drop_ins: drop_ins.into() },
            None => Self::Containerd { config: stated.unwrap_or(row.config.into()).to_owned() },
        }
    }
}

/// The process that listens on the CRI socket.
#[derive(Debug)]
pub struct DaemonProcess {
    /// The CRI socket.
    pub socket: Utf8PathBuf,
    /// The program that the process runs.
    pub executable: Utf8PathBuf,
    /// The file that its `--config` names.
    pub config_flag: Option<Utf8PathBuf>,
    /// The folder that its `--config-dir` names, which only CRI-O has.
    pub drop_ins_flag: Option<Utf8PathBuf>,
}

impl DaemonProcess {
    /// The daemon that this process is. `stated` is the config that the user has named, if any.
    ///
    /// # Errors
    ///
    /// If the process is neither containerd nor CRI-O, or is seen to read another config than `stated`.
    pub fn identify(
        self,
        stated: Option<&Utf8Path>,
        files: &dyn NodeFiles,
    ) -> Result<FoundDaemon, Refusal> {
        let Self { socket, executable, config_flag, drop_ins_flag } = self;
        if let Some(containerd) =
            distribution::containerd_behind(&executable, |path| files.has(path))
        {
            let mut seen = config_flag;
            if seen.is_none() && containerd.stands_alone {
                seen = Some(containerd.config.clone());
            }
            let config = seen_or_stated(seen, stated, files)?.unwrap_or(containerd.config);
            return Ok(FoundDaemon {
                binary: containerd.binary,
                config: DaemonConfig::Containerd { config },
            });
        }
        let config = seen_or_stated(config_flag, stated, files)?;
        if executable.file_name() != Some("crio") {
            return Err(Refusal::Unsupported(format!(
                "{socket} is served by {executable}, and only containerd and CRI-O can be given runtimes"
            )));
        }
        let config = DaemonConfig::Crio {
            config: config.unwrap_or(CRIO.config.into()),
            drop_ins: drop_ins_flag.unwrap_or(CRIO_DROP_INS.into()),
        };
        Ok(FoundDaemon { binary: executable, config })
    }
}

/// The config that the daemon shows, or else the one that the user has named. That setting only fills
/// in what the daemon does not show: an edit of any other file would never be loaded.
fn seen_or_stated(
    seen: Option<Utf8PathBuf>,
    stated: Option<&Utf8Path>,
    files: &dyn NodeFiles,
) -> Result<Option<Utf8PathBuf>, Refusal> {
    if let Some(seen) = &seen
        && let Some(stated) = stated
        && files.resolved(stated) != files.resolved(seen)
    {
        return Err(Refusal::Unsupported(format!(
            "the runtime's config is set to {stated}, but the daemon reads {seen}; mend or drop installer.runtimeConfig (--runtime-config)"
        )));
    }
    Ok(seen.or(stated.map(Utf8Path::to_owned)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::MemoryFiles;

    fn config_of(
        executable: &str,
        flag: Option<&str>,
        stated: Option<&str>,
    ) -> Result<DaemonConfig, String> {
        let mut files = MemoryFiles::default();
        files.links.insert("/link.toml".into(), "/a.toml".into());
        let process = DaemonProcess {
            socket: "/run/cri.sock".into(),
            executable: executable.into(),
            config_flag: flag.map(Utf8PathBuf::from),
            drop_ins_flag: None,
        };
        match process.identify(stated.map(Utf8Path::new), &files) {
            Ok(found) => Ok(found.config),
            Err(refusal) => Err(refusal.to_string()),
        }
    }

    fn containerd(config: &str) -> DaemonConfig {
        DaemonConfig::Containerd { config: config.into() }
    }

    #[test]
    fn a_stated_config_fills_in_only_what_the_daemon_does_not_show() {
        assert_eq!(config_of("/bin/k3s", None, Some("/a.toml")), Ok(containerd("/a.toml")));
        assert_eq!(
            config_of("/bin/containerd", Some("/a.toml"), Some("/link.toml")),
            Ok(containerd("/a.toml"))
        );
        let refusal = config_of("/bin/containerd", None, Some("/a.toml")).unwrap_err();
        assert!(refusal.contains("but the daemon reads /etc/containerd/config.toml"));
    }

    #[test]
    fn crio_has_its_usual_paths_and_any_other_program_is_refused() {
        let usual = DaemonConfig::Crio {
            config: "/etc/crio/crio.conf".into(),
            drop_ins: "/etc/crio/crio.conf.d".into(),
        };
        assert_eq!(DaemonConfig::at_rest(CRIO, None), usual);
        assert_eq!(config_of("/bin/crio", None, None), Ok(usual));
        let refusal = config_of("/bin/cri-dockerd", None, None).unwrap_err();
        assert!(refusal.starts_with("/run/cri.sock is served by /bin/cri-dockerd"));
    }
}
