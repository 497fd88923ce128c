//! What a running daemon shows of itself.

use camino::{Utf8Path, Utf8PathBuf};

use super::at_rest::{CONTAINERD_CONFIG, CRIO_CONFIG, CRIO_DROP_INS, K3S_CONFIG, K3S_DATA};
use super::{Found, unsupported};
use crate::process::Process;
use crate::socket::Socket;
use crate::{Error, Host};

const CONFIG_FLAG: [&str; 2] = ["config", "c"];

impl Host {
    /// The binary, the config and the process behind a socket.
    pub(super) async fn running_daemon(
        &self,
        socket: &Socket,
    ) -> Result<(Utf8PathBuf, Found, Process), Error> {
        let path = &socket.0;
        let pid = socket.pid(&self.root).await.map_err(|cause| socket.error(cause))?;
        if pid == 0 {
            return unsupported(format!(
                "the process behind {path} cannot be seen; run the installer in the node's PID namespace"
            ));
        }
        let unreadable =
            |cause| socket.error(format_args!("cannot inspect process {pid}: {cause}"));
        let process = Process::open(pid).map_err(unreadable)?;
        if !process.runs_in(&self.root).map_err(unreadable)? {
            let here = self.root.mount_point().display();
            return unsupported(format!(
                "the process behind {path} does not run in {here}; check the host root"
            ));
        }
        let mut binary = process.executable().map_err(unreadable)?;
        // With no flag, a containerd that stands alone reads its usual file.
        let stands_alone =
            binary.file_name() == Some("containerd") && self.k3s_config(&binary).is_none();
        let seen =
            process.path_flag(&CONFIG_FLAG).or(stands_alone.then(|| CONTAINERD_CONFIG.into()));
        let stated = self.stated_config(seen)?;
        let found = match binary.file_name().unwrap_or_default() {
            "crio" => Found::Crio {
                config: stated.unwrap_or(CRIO_CONFIG.into()),
                drop_ins: process.path_flag(&["config-dir", "d"]).unwrap_or(CRIO_DROP_INS.into()),
            },
            // One binary, which is containerd when it is called that.
            "k3s" => {
                binary.set_file_name("containerd");
                let usual = Utf8Path::new(K3S_DATA).join(K3S_CONFIG);
                Found::Containerd { config: stated.or(self.k3s_config(&binary)).unwrap_or(usual) }
            }
            name if name.starts_with("containerd") => Found::Containerd {
                config: stated.or(self.k3s_config(&binary)).unwrap_or(CONTAINERD_CONFIG.into()),
            },
            _ => {
                return unsupported(format!(
                    "{path} is served by {binary}, and only containerd and CRI-O can be given runtimes"
                ));
            }
        };
        Ok((binary, found, process))
    }

    /// A setting fills in what the daemon does not show, and may not contradict it.
    fn stated_config(&self, seen: Option<Utf8PathBuf>) -> Result<Option<Utf8PathBuf>, Error> {
        let real = |path: &Utf8Path| self.root.real(path).ok();
        match (&self.settings.runtime_config, seen) {
            (Some(set), Some(seen)) if real(set) != real(&seen) => unsupported(format!(
                "the runtime's config is set to {set}, but the daemon reads {seen}; mend or drop the setting"
            )),
            (set, seen) => Ok(seen.or(set.clone())),
        }
    }

    /// k3s may blank its containerd's command line, but runs it from `<data>/data/<hash>/bin`.
    fn k3s_config(&self, binary: &Utf8Path) -> Option<Utf8PathBuf> {
        let data = binary.ancestors().nth(3).filter(|it| it.ends_with("data"))?.parent()?;
        Some(data.join(K3S_CONFIG)).filter(|config| self.root.exists(config))
    }
}
