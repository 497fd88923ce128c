//! Restarts containerd, and judges it by CRI: systemd calls it active even with CRI dead.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shimwright_cri::Client;
use tokio::time::{Instant, sleep, timeout};

use crate::Error;
use crate::daemon::Socket;
use crate::root::Root;
use crate::systemd::Systemd;

/// CRI is usually back in 0.1 to 0.4 s, and has nothing to wait on but its socket.
pub(crate) const ASK_EVERY: Duration = Duration::from_millis(20);
/// A node turns NotReady about 30 s after CRI dies, and the way back must fit in as well.
pub(crate) const FORWARD: Duration = Duration::from_secs(12);
/// For a daemon that says it is loading its pods, and for the way back, which has no alternative.
pub(crate) const LONGEST: Duration = Duration::from_secs(120);

/// The systemd service that serves a CRI socket.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Service {
    pub(crate) unit: String,
    pub(crate) socket: Socket,
}

impl Service {
    /// Succeeds once a new process answers CRI. It may be silent for `patience`.
    pub(crate) async fn restart(&self, root: &Root, patience: Duration) -> Result<(), Error> {
        tracing::info!(unit = self.unit, "restarting");
        let old = self.socket.pid(root).await.ok();
        let mut systemd = Systemd::connect(root).await?;
        crate::strays::gather(root);
        let job = systemd.restart(&self.unit).await?;
        let started = async {
            // If systemd hangs up, as it does to re-execute, CRI alone decides.
            match systemd.failure_of(&job).await {
                Ok(Some(result)) => Err(format!("systemd's job ended as {result:?}")),
                Ok(None) | Err(_) => Ok(()),
            }
        };
        let both = async { tokio::try_join!(started, self.answers(root, old, patience)).map(drop) };
        let too_long = |_| Err(format!("it was still starting after {} s", LONGEST.as_secs()));
        let result = timeout(LONGEST, both).await.unwrap_or_else(too_long);
        result.map_err(|cause| Error::Restart { unit: self.unit.clone(), cause })
    }

    async fn answers(
        &self,
        root: &Root,
        old: Option<u32>,
        patience: Duration,
    ) -> Result<(), String> {
        use shimwright_cri::Error::{NotServed, Starting};

        let socket = root.local(&self.socket.0).map_err(|cause| cause.to_string())?;
        let mut deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            if self.socket.pid(root).await.is_ok_and(|pid| Some(pid) != old) {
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
