//! What only CRI-O needs: its HTTP API, which shares the socket with CRI, and the clean-up of ended
//! sandboxes.

use std::io;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::client::{Client, QUERY_TIMEOUT};
use crate::error::Error;
use crate::sandbox::{Sandbox, SandboxId};
use crate::service::Service;
use crate::wire;

const MAX_ANSWER_BYTES: u64 = 4 << 20;

/// The whole config that the running CRI-O has loaded, as TOML.
///
/// # Errors
///
/// [`Error::TimedOut`], or [`Error::CrioConfig`] if the socket does not answer with a config.
///
/// # Cancellation
///
/// Dropping the future closes the connection.
pub async fn crio_config(socket: &Path) -> Result<String, Error> {
    let answer = tokio::time::timeout(QUERY_TIMEOUT, get_config(socket)).await;
    // The timeout's own error says only that time has run out.
    answer.map_err(|_| Error::TimedOut("GET /config", QUERY_TIMEOUT))?.map_err(Error::CrioConfig)
}

async fn get_config(socket: &Path) -> io::Result<String> {
    let mut stream = UnixStream::connect(socket).await?;
    // In HTTP/1.0 the body is all that follows the head.
    stream.write_all(b"GET /config HTTP/1.0\r\n\r\n").await?;
    let mut answer = String::new();
    stream.take(MAX_ANSWER_BYTES).read_to_string(&mut answer).await?;
    match answer.split_once("\r\n\r\n") {
        Some((head, body)) if head.split(' ').nth(1) == Some("200") => Ok(body.to_owned()),
        _ => Err(io::Error::other(answer.lines().next().unwrap_or("no answer").to_owned())),
    }
}

impl Client {
    /// The sandboxes that CRI-O still keeps of pods that have ended, those of probe Pods included.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    pub async fn ended_sandboxes_of_crio(&self) -> Result<Vec<Sandbox>, Error> {
        let mut ended = Vec::new();
        for listed in self.list_sandboxes().await? {
            if listed.state != wire::SANDBOX_READY {
                let id = SandboxId(listed.id.clone());
                if let Some(handler) = self.handler_in_crio(&id).await {
                    ended.push(Sandbox::new(listed, handler));
                }
            }
        }
        Ok(ended)
    }

    /// Deletes a sandbox and its containers, as the kubelet does some time after its pod has gone.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    ///
    /// # Cancellation
    ///
    /// The sandbox may be left partly deleted. Calling again is safe.
    pub async fn remove_sandbox(&self, sandbox: &SandboxId) -> Result<(), Error> {
        let request = wire::SandboxReference { pod_sandbox_id: sandbox.to_string() };
        self.call(Service::Runtime, "RemovePodSandbox", request, QUERY_TIMEOUT).await
    }
}
