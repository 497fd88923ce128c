//! The container of a pod: finding it, its state, and a command inside it.

use std::fmt;
use std::time::Duration;

use crate::client::{Client, QUERY_TIMEOUT};
use crate::error::Error;
use crate::sandbox::SandboxId;
use crate::service::Service;
use crate::wire;

/// The kubelet's labels on every container.
const POD_NAME: &str = "io.kubernetes.pod.name";
const POD_UID: &str = "io.kubernetes.pod.uid";
const CONTAINER_NAME: &str = "io.kubernetes.container.name";

/// A container that the kubelet has created.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Container {
    /// The container's id.
    pub id: String,
    /// The sandbox of the container's pod.
    pub sandbox: SandboxId,
    /// The uid of the container's pod.
    pub pod_uid: String,
}

/// What the daemon says of a container.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ContainerStatus {
    /// The container's state.
    pub state: ContainerState,
    /// The file on the node that gets the container's output.
    pub log_path: String,
}

/// The state of a container.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ContainerState {
    /// The container has not started yet, or the daemon cannot tell just now.
    Starting,
    /// The container is running.
    Running {
        /// The container's first process or, in a sandboxed pod, the sandbox's process on the node.
        pid: Option<u32>,
    },
    /// The container has ended, or could not start.
    Exited(Exit),
}

/// How a container has ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Exit {
    /// The container's exit code.
    pub code: i32,
    /// One word, such as `StartError` or `OOMKilled`.
    pub reason: String,
    /// What the daemon or the OCI runtime said, if anything.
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

/// The result of a command that ran in a container.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecOutput {
    /// The command's exit code.
    pub code: i32,
    /// The command's standard output, followed by its standard error.
    pub printed: String,
}

impl ContainerStatus {
    fn of(response: wire::ContainerStatusResponse) -> Self {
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
        Self { state, log_path: status.log_path }
    }
}

impl Client {
    /// The newest container called `name` in a pod called `pod`. `None` until the kubelet has
    /// created one.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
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

    /// A container's state, and where its log is.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    pub async fn container_status(&self, container: &Container) -> Result<ContainerStatus, Error> {
        let request =
            wire::ContainerStatusRequest { container_id: container.id.clone(), verbose: true };
        let response: wire::ContainerStatusResponse =
            self.call(Service::Runtime, "ContainerStatus", request, QUERY_TIMEOUT).await?;
        Ok(ContainerStatus::of(response))
    }

    /// Runs a command in a running container for at most `limit`, as an exec probe does.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may, but a nonzero exit code is no error.
    ///
    /// # Cancellation
    ///
    /// The command may run on until `limit`.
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

/// The container's process ID, from the `info` of a verbose status. containerd and CRI-O both have
/// it there as `pid`.
fn pid(info: &str) -> Option<u32> {
    let info: serde_json::Value = serde_json::from_str(info).ok()?;
    u32::try_from(info["pid"].as_u64()?).ok().filter(|pid| *pid > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state_of(status: wire::ContainerStatus, info: &str) -> ContainerState {
        let info = [("info".to_owned(), info.to_owned())].into();
        ContainerStatus::of(wire::ContainerStatusResponse { status: Some(status), info }).state
    }

    #[test]
    fn a_running_container_has_a_pid_only_if_the_daemon_gives_a_real_one() {
        for (info, pid) in [(r#"{"pid": 42}"#, Some(42)), (r#"{"pid": 0}"#, None), ("", None)] {
            let running = wire::ContainerStatus { state: 1, ..Default::default() };
            assert_eq!(state_of(running, info), ContainerState::Running { pid }, "{info}");
        }
    }

    #[test]
    fn a_container_that_is_created_or_unknown_is_still_starting() {
        for state in [0, 3] {
            let status = wire::ContainerStatus { state, ..Default::default() };
            assert_eq!(state_of(status, ""), ContainerState::Starting);
        }
    }

    #[test]
    fn an_exit_is_shown_with_the_runtimes_message_if_there_is_one() {
        let shown = |message: &str| {
            let status = wire::ContainerStatus {
                state: 2,
                exit_code: 128,
                reason: "StartError".to_owned(),
                message: message.to_owned(),
                ..Default::default()
            };
            let ContainerState::Exited(exit) = state_of(status, "") else { panic!("not exited") };
            exit.to_string()
        };
        assert_eq!(shown("no such file\n"), "exit code 128 (StartError): no such file");
        assert_eq!(shown("\n"), "exit code 128 (StartError)");
    }
}
