//! The calls of containerd's own API, for what CRI does not tell.

use std::fmt;
use std::time::Duration;

use crate::client::{Client, QUERY_TIMEOUT};
use crate::error::Error;
use crate::service::Service;
use crate::wire;

/// The timeout of a call that makes the shim run its OCI runtime, on a node that may be busy.
const SHIM_TIMEOUT: Duration = Duration::from_secs(20);

/// Names one of containerd's tasks: the process of a container, or of a sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskId {
    /// The containerd namespace, which is unrelated to Kubernetes' namespaces.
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
    /// The task is created, running or paused.
    Alive,
    /// The task has ended, and is not deleted yet.
    Stopped,
    /// The task's shim does not answer.
    Silent,
    /// containerd has no such task.
    Gone,
}

impl TaskState {
    fn of(answer: Result<wire::GetTaskResponse, Error>) -> Self {
        match answer {
            Ok(response) => match response.process.unwrap_or_default().status {
                // containerd gives this status when the shim has not answered within two seconds.
                wire::TASK_UNKNOWN => Self::Silent,
                wire::TASK_STOPPED => Self::Stopped,
                _ => Self::Alive,
            },
            Err(Error::NotFound(_)) => Self::Gone,
            Err(_) => Self::Silent,
        }
    }
}

impl Client {
    /// Checks that a snapshotter works, by having containerd make an empty snapshot with it.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    ///
    /// # Cancellation
    ///
    /// A snapshot that is left behind goes at containerd's next garbage collection.
    pub async fn try_snapshotter(&self, name: &str) -> Result<(), Error> {
        let key = format!("shimwright-probe-{}", uuid::Uuid::new_v4());
        let request = wire::SnapshotRequest { snapshotter: name.to_owned(), key };
        self.call::<_, ()>(Service::Snapshots, "Prepare", request.clone(), QUERY_TIMEOUT).await?;
        // No lease holds the snapshot, so the garbage collector removes it if this call fails, and
        // may have done so already.
        let _ = self.call::<_, ()>(Service::Snapshots, "Remove", request, QUERY_TIMEOUT).await;
        Ok(())
    }

    /// The snapshotter that has the files of a task's container. `None` if the container is gone.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    pub async fn snapshotter_of(&self, task: &TaskId) -> Result<Option<String>, Error> {
        let service = Service::Containers { namespace: &task.namespace };
        let request = wire::TaskRequest { container_id: task.container.clone() };
        match self
            .call::<_, wire::StoredContainerResponse>(service, "Get", request, QUERY_TIMEOUT)
            .await
        {
            Ok(response) => Ok(response.container.map(|container| container.snapshotter)),
            Err(Error::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Asks a task's shim for its state. A call that fails counts as [`TaskState::Silent`].
    pub async fn task_state(&self, task: &TaskId) -> TaskState {
        TaskState::of(self.call_task("Get", task, QUERY_TIMEOUT).await)
    }

    /// Asks a task's shim how many processes it has, as containerd does when it starts.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    pub async fn count_processes(&self, task: &TaskId) -> Result<usize, Error> {
        let listed: wire::ListPidsResponse = self.call_task("ListPids", task, SHIM_TIMEOUT).await?;
        Ok(listed.processes.len())
    }

    /// Deletes a task that has stopped. Its container stays.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    ///
    /// # Cancellation
    ///
    /// The task may or may not have been deleted.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_status_of_a_task_has_its_state() {
        use TaskState::{Alive, Silent, Stopped};

        // containerd's statuses: unknown, created, running, stopped and paused.
        let states = [0, 1, 2, 3, 4].map(|status| {
            TaskState::of(Ok(wire::GetTaskResponse { process: Some(wire::TaskProcess { status }) }))
        });
        assert_eq!(states, [Silent, Alive, Alive, Stopped, Alive]);
    }

    #[test]
    fn a_task_is_gone_only_if_containerd_says_so() {
        assert_eq!(TaskState::of(Err(Error::NotFound(String::new()))), TaskState::Gone);
        assert_eq!(TaskState::of(Err(Error::TimedOut("Get", QUERY_TIMEOUT))), TaskState::Silent);
    }
}
