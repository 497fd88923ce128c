//! Lists and stops the sandboxes of pods.

use std::time::Duration;

use crate::client::{Client, QUERY_TIMEOUT};
use crate::error::Error;
use crate::sandbox::{Sandbox, SandboxHandler, SandboxId};
use crate::service::Service;
use crate::status::Status;
use crate::wire;

/// How long a sandbox may take to stop. The kubelet waits as long.
const STOP_TIMEOUT: Duration = Duration::from_secs(120);
const PROBE_LABEL: &str = "shimwright.dev/probe";
const PROBE_PREFIX: &str = "shimwright-probe-";

impl Client {
    /// The sandboxes of running pods, without those of probe Pods. `status` is this daemon's.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    pub async fn running_sandboxes(&self, status: &Status) -> Result<Vec<Sandbox>, Error> {
        let mut running = Vec::new();
        for listed in self.list_sandboxes().await? {
            if listed.state != wire::SANDBOX_READY || is_probe(&listed) {
                continue;
            }
            let handler = if status.containerd.is_some() {
                Some(SandboxHandler::named(&listed.runtime_handler))
            } else {
                self.handler_in_crio(&SandboxId(listed.id.clone())).await
            };
            if let Some(handler) = handler {
                running.push(Sandbox::new(listed, handler));
            }
        }
        Ok(running)
    }

    /// The sandboxes of the probe Pods that are still running. A probe Pod is one that Shimwright
    /// starts for a proof.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    pub async fn probes(&self) -> Result<Vec<SandboxId>, Error> {
        let all = self.list_sandboxes().await?.into_iter();
        let probes = all.filter(|listed| listed.state == wire::SANDBOX_READY && is_probe(listed));
        Ok(probes.map(|probe| SandboxId(probe.id)).collect())
    }

    /// The `info` of a sandbox's verbose status.
    pub(super) async fn sandbox_info(
        &self,
        sandbox: &SandboxId,
    ) -> Result<serde_json::Value, Error> {
        let request =
            wire::PodSandboxStatusRequest { pod_sandbox_id: sandbox.to_string(), verbose: true };
        let response: wire::PodSandboxStatusResponse =
            self.call(Service::Runtime, "PodSandboxStatus", request, QUERY_TIMEOUT).await?;
        let info = response.info.get("info").map_or("", String::as_str);
        serde_json::from_str(info).map_err(Error::UnknownStatus)
    }

    /// Kills a pod's containers, and releases its network. The kubelet removes the sandbox later.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may, but a sandbox that is gone counts as stopped.
    ///
    /// # Cancellation
    ///
    /// The sandbox may be left partly stopped. Calling again is safe.
    pub async fn stop_sandbox(&self, sandbox: &SandboxId) -> Result<(), Error> {
        let request = wire::SandboxReference { pod_sandbox_id: sandbox.to_string() };
        let stop = || self.call(Service::Runtime, "StopPodSandbox", request.clone(), STOP_TIMEOUT);
        let stopped = match stop().await {
            // The kubelet may be stopping the sandbox too, and then only one of the two calls
            // succeeds.
            Err(Error::Refused(..) | Error::Unavailable(..)) => stop().await,
            first => first,
        };
        match stopped {
            Err(Error::NotFound(_)) => Ok(()),
            other => other,
        }
    }

    pub(super) async fn list_sandboxes(&self) -> Result<Vec<wire::PodSandbox>, Error> {
        let response: wire::ListPodSandboxResponse =
            self.call(Service::Runtime, "ListPodSandbox", (), QUERY_TIMEOUT).await?;
        Ok(response.items)
    }

    /// Asks for a sandbox's handler, which CRI-O leaves out of its list. `None` if the sandbox has
    /// gone since it was listed.
    pub(super) async fn handler_in_crio(&self, sandbox: &SandboxId) -> Option<SandboxHandler> {
        match self.sandbox_info(sandbox).await {
            Ok(info) => Some(SandboxHandler::of_crio(&info)),
            Err(Error::NotFound(_)) => None,
            Err(_) => Some(SandboxHandler::Unknown),
        }
    }
}

/// Whether a sandbox is that of a probe Pod, which has both the label and the name of one.
fn is_probe(sandbox: &wire::PodSandbox) -> bool {
    sandbox.labels.contains_key(PROBE_LABEL)
        && sandbox.metadata.as_ref().is_some_and(|pod| pod.name.starts_with(PROBE_PREFIX))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sandbox(name: &str, label: &str) -> wire::PodSandbox {
        let metadata = wire::PodSandboxMetadata { name: name.to_owned(), ..Default::default() };
        let labels = [(label.to_owned(), String::new())].into();
        wire::PodSandbox { metadata: Some(metadata), labels, ..Default::default() }
    }

    #[test]
    fn a_probe_needs_both_the_label_and_the_name() {
        assert!(is_probe(&sandbox("shimwright-probe-1", "shimwright.dev/probe")));
        assert!(!is_probe(&sandbox("web-0", "shimwright.dev/probe")));
        assert!(!is_probe(&sandbox("shimwright-probe-1", "app")));
    }
}
