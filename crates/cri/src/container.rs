//! The container of a pod: finding it, its state, and a command inside it.

use std::fmt;
use std::time::Duration;

use crate::client::{QUERY_TIMEOUT, Service};
use crate::{Client, Error, SandboxId, wire};

/// The kubelet's labels on every container.
const POD_NAME: &str = "io.kubernetes.pod.name";
const POD_UID: &str = "io.kubernetes.pod.uid";
const CONTAINER_NAME: &str = "io.kubernetes.container.name";

/// A container that the kubelet has created.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Container {
    /// Its id.
    pub id: String,
    /// Its pod's sandbox.
    pub sandbox: SandboxId,
    /// Its pod's uid.
    pub pod_uid: String,
}

/// What the daemon says of a container.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ContainerStatus {
    /// How far it has got.
    pub state: ContainerState,
    /// The file on the node that gets its output.
    pub log_path: String,
}

/// How far a container has got.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ContainerState {
    /// It is created, or the daemon cannot tell just now.
    Starting,
    /// It runs.
    Running {
        /// Its first process or, in a sandboxed pod, the sandbox's process on the node.
        pid: Option<u32>,
    },
    /// It has ended, or could not start.
    Exited(Exit),
}

/// How a container has ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Exit {
    /// Its exit code.
    pub code: i32,
    /// One word, such as `StartError` or `OOMKilled`.
    pub reason: String,
    /// What the runtime said, if anything.
    pub message: String,
}

impl fmt::Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "exit code {} ({})", self.code, self.reason)?;
        if !self.message.is_empty() {
            write!(formatter, ": {}", self.message)?;
        }
        Ok(())
    }
}

/// What a command in a container has left.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecOutput {
    /// Its exit code.
    pub code: i32,
    /// Its standard output, and then its standard error.
    pub printed: String,
}

impl Client {
    /// The container of this name in a pod of this name, once the kubelet has created it.
    pub async fn find_container(&self, pod: &str, name: &str) -> Result<Option<Container>, Error> {
        let labels = [(POD_NAME, pod), (CONTAINER_NAME, name)];
        let label_selector = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let request =
            wire::ListContainersRequest { filter: Some(wire::ContainerFilter { label_selector }) };
        let response: wire::ListContainersResponse =
            self.call(Service::Runtime, "ListContainers", request, QUERY_TIMEOUT).await?;
        let newest = response.containers.into_iter().max_by_key(|listed| listed.created_at);
        Ok(newest.map(|mut listed| Container {
            id: listed.id,
            sandbox: SandboxId(listed.pod_sandbox_id),
            pod_uid: listed.labels.remove(POD_UID).unwrap_or_default(),
        }))
    }

    /// How a container stands.
    pub async fn container_status(&self, container: &Container) -> Result<ContainerStatus, Error> {
        let request =
            wire::ContainerStatusRequest { container_id: container.id.clone(), verbose: true };
        let response: wire::ContainerStatusResponse =
            self.call(Service::Runtime, "ContainerStatus", request, QUERY_TIMEOUT).await?;
        let status = response.status.unwrap_or_default();
        let state = match status.state {
            wire::CONTAINER_RUNNING => ContainerState::Running {
                pid: response.info.get("info").and_then(|info| pid(info)),
            },
            wire::CONTAINER_EXITED => ContainerState::Exited(Exit {
                code: status.exit_code,
                reason: status.reason,
                message: status.message.trim().to_owned(),
            }),
            _ => ContainerState::Starting,
        };
        Ok(ContainerStatus { state, log_path: status.log_path })
    }

    /// Runs a command in a running container, as an exec probe does.
    pub async fn exec_sync(
        &self,
        container: &Container,
        command: &[&str],
        limit: Duration,
    ) -> Result<ExecOutput, Error> {
        let request = wire::ExecSyncRequest {
            container_id: container.id.clone(),
            cmd: command.iter().map(|word| (*word).to_owned()).collect(),
            timeout: limit.as_secs().try_into().unwrap_or(i64::MAX),
        };
        let response: wire::ExecSyncResponse =
            self.call(Service::Runtime, "ExecSync", request, limit + QUERY_TIMEOUT).await?;
        let printed = [response.stdout, response.stderr].concat();
        let printed = String::from_utf8_lossy(&printed).trim().to_owned();
        Ok(ExecOutput { code: response.exit_code, printed })
    }
}

/// Reads the `info` of a verbose status, in which containerd and CRI-O both have a `pid`.
fn pid(info: &str) -> Option<u32> {
    let info: serde_json::Value = serde_json::from_str(info).ok()?;
    u32::try_from(info["pid"].as_u64()?).ok().filter(|pid| *pid > 0)
}
