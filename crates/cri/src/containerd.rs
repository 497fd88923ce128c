//! The calls of containerd's own API, for what CRI does not tell.

use std::fmt;
use std::time::Duration;

use crate::client::{QUERY_TIMEOUT, Service};
use crate::{Client, Error, wire};

/// For a call that has the shim run its OCI runtime, on a node that may be busy.
const SHIM_TIMEOUT: Duration = Duration::from_secs(20);

/// Names one of containerd's tasks: the process of a container, or of a sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskId {
    /// containerd's namespace, which is no namespace of Kubernetes.
    pub namespace: String,
    /// The container's id.
    pub container: String,
}

impl fmt::Display for TaskId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "task {} in containerd's namespace {}", self.container, self.namespace)
    }
}

/// What a task's shim says of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TaskState {
    /// It is created, running or paused.
    Alive,
    /// It has ended, and is not deleted yet.
    Stopped,
    /// Its shim does not answer.
    Silent,
    /// containerd has no such task.
    Gone,
}

impl Client {
    /// Has containerd make an empty snapshot with a snapshotter.
    pub async fn try_snapshotter(&self, name: &str) -> Result<(), Error> {
        let key = format!("shimwright-probe-{}", uuid::Uuid::new_v4());
        let request = wire::SnapshotRequest { snapshotter: name.to_owned(), key };
        self.call::<_, ()>(Service::Snapshots, "Prepare", request.clone(), QUERY_TIMEOUT).await?;
        // Nothing holds it, so the garbage collector takes it if this fails, or has already.
        let _ = self.call::<_, ()>(Service::Snapshots, "Remove", request, QUERY_TIMEOUT).await;
        Ok(())
    }

    /// Asks a task's shim for its state.
    pub async fn task_state(&self, task: &TaskId) -> TaskState {
        match self.call_task::<wire::GetTaskResponse>("Get", task, QUERY_TIMEOUT).await {
            Ok(response) => match response.process.unwrap_or_default().status {
                // containerd answers so by itself when the shim has not within two seconds.
                wire::TASK_UNKNOWN => TaskState::Silent,
                wire::TASK_STOPPED => TaskState::Stopped,
                _ => TaskState::Alive,
            },
            Err(Error::NotFound(_)) => TaskState::Gone,
            Err(_) => TaskState::Silent,
        }
    }

    /// Asks a task's shim how many processes it has, as containerd does when it starts.
    pub async fn count_processes(&self, task: &TaskId) -> Result<usize, Error> {
        let listed: wire::ListPidsResponse = self.call_task("ListPids", task, SHIM_TIMEOUT).await?;
        Ok(listed.processes.len())
    }

    /// Deletes a task that has stopped. Its container stays.
    pub async fn delete_task(&self, task: &TaskId) -> Result<(), Error> {
        self.call_task("Delete", task, SHIM_TIMEOUT).await
    }

    async fn call_task<Response: prost::Message + Default + 'static>(
        &self,
        method: &'static str,
        task: &TaskId,
        timeout: Duration,
    ) -> Result<Response, Error> {
        let request = wire::TaskRequest { container_id: task.container.clone() };
        self.call(Service::Tasks { namespace: &task.namespace }, method, request, timeout).await
    }
}
