//! Restarts the daemon, and judges it by CRI: a service manager calls it active even with CRI dead.

mod find;
pub(crate) mod on_node;
mod strays;
pub(crate) mod systemd;

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use shimwright_cri::Client;
use tokio::time::{Instant, sleep, timeout};

use self::systemd::Systemd;
use crate::Error;
use crate::process::Process;
use crate::root::Root;
use crate::socket::Socket;

/// CRI is usually back in 0.1 to 0.4 s, and has nothing to wait on but its socket.
pub(crate) const ASK_EVERY: Duration = Duration::from_millis(20);
/// A node turns NotReady about 30 s after CRI dies, and the way back must fit in as well.
const FORWARD: Duration = Duration::from_secs(12);
/// A distribution may start a whole control plane before its containerd.
const FORWARD_EMBEDDED: Duration = Duration::from_secs(90);
/// For a daemon that says it is loading its pods, and for the way back, which has no alternative.
const LONGEST: Duration = Duration::from_secs(120);

/// What runs the daemon behind a CRI socket.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Service {
    pub(crate) manager: Manager,
    pub(crate) name: String,
    pub(crate) socket: Socket,
    /// The service is a distribution's, which starts the daemon in its own time.
    embedded: bool,
    /// The daemon is its main process, and not a child of that.
    #[serde(default)]
    pub(crate) is_its_own: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Manager {
    Systemd,
    OpenRc,
    /// The node is a container, as in k3d, and only a person can restart it.
    Person,
}

impl Manager {
    /// The one that runs the node.
    pub(crate) fn of(root: &Root) -> Self {
        match () {
            () if Systemd::is_running(root) => Self::Systemd,
            () if root.exists("/run/openrc") => Self::OpenRc,
            () => Self::Person,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Forward,
    Back,
}

impl Service {
    /// Succeeds once a new process answers CRI.
    pub(crate) async fn restart(&self, root: &Root, direction: Direction) -> Result<(), Error> {
        tracing::info!(service = self.name, "restarting");
        let patience = match direction {
            Direction::Forward if self.embedded => FORWARD_EMBEDDED,
            Direction::Forward => FORWARD,
            Direction::Back => LONGEST,
        };
        // Only a daemon that starts after this can have read the config as it is now.
        let asked = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::MAX, Duration::from);
        strays::gather(root);
        let outcome = async {
            // A manager that is content has shown nothing, and may take minutes to say so.
            tokio::select! {
                Err(cause) = self.ask_manager(root) => Err(cause),
                answered = self.answers(root, asked, patience) => answered,
            }
        };
        let too_long = |_| Err(format!("it was still starting after {} s", LONGEST.as_secs()));
        let result = timeout(LONGEST, outcome).await.unwrap_or_else(too_long);
        result.map_err(|cause| Error::Restart { service: self.name.clone(), cause })
    }

    /// A drop-in that is read after ours may name a binary too.
    pub(crate) async fn ensure_it_runs(
        &self,
        root: &Root,
        binary: &camino::Utf8Path,
    ) -> Result<(), Error> {
        let running =
            self.socket.pid(root).await.and_then(Process::open).and_then(Process::executable);
        match running.map_err(|cause| self.socket.error(cause))? {
            running if root.real(binary).is_ok_and(|it| it == running) => Ok(()),
            other => Err(Error::Restart {
                service: self.name.clone(),
                cause: format!("it runs {other} in place of {binary}; check its unit's drop-ins"),
            }),
        }
    }

    async fn ask_manager(&self, root: &Root) -> Result<(), String> {
        match self.manager {
            Manager::Systemd => {
                let queued = async {
                    let mut systemd = Systemd::connect(root).await?;
                    systemd.restart(&self.name).await.map(|job| (systemd, job))
                };
                let (mut systemd, job) = queued.await.map_err(|cause| cause.to_string())?;
                // If systemd hangs up, as it does to re-execute, CRI alone decides.
                match systemd.failure_of(&job).await {
                    Ok(Some(result)) => Err(format!("systemd's job ended as {result:?}")),
                    Ok(None) | Err(_) => Ok(()),
                }
            }
            Manager::OpenRc => {
                // Services that depend on it have no need to stop.
                let arguments = ["--nodeps", &self.name, "restart"];
                on_node::run("rc-service".into(), &arguments)
                    .await
                    .map_err(|cause| format!("rc-service: {cause}"))
            }
            Manager::Person => Err("the node has no service manager".to_owned()),
        }
    }

    async fn answers(
        &self,
        root: &Root,
        asked: Duration,
        patience: Duration,
    ) -> Result<(), String> {
        use shimwright_cri::Error::{NotServed, Starting};

        let socket = root.local(&self.socket.0).map_err(|cause| cause.to_string())?;
        let mut deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            if self
                .socket
                .pid(root)
                .await
                .and_then(Process::open)
                .is_ok_and(|it| it.started_since(asked))
            {
                let status = async { Client::connect(&socket).await?.status().await };
                match tokio::time::timeout_at(deadline, status).await {
                    Ok(Ok(_)) => return Ok(()),
                    Ok(Err(dead @ NotServed)) => return Err(dead.to_string()),
                    Ok(Err(Starting)) => deadline = Instant::now() + patience,
                    Ok(Err(_)) | Err(_) => {}
                }
            }
            sleep(ASK_EVERY).await;
        }
        Err(format!("CRI did not answer in {} s", patience.as_secs()))
    }
}
