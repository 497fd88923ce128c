//! What a runtime is asked to do with a container to the side, and how that fails.

use crate::interface::cause::Cause;

/// The containerd namespace of our containers. The kubelet looks only at its own.
pub(super) const NAMESPACE: &str = "shimwright";

/// What a runtime is asked to do with a container.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ContainerStep {
    Start,
    Inspect,
    Exec,
    Limit,
    /// Start a container in a pod that another runtime has started.
    Restart,
    Delete,
}

/// What a runtime could not do, with what it printed.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", .step.failure_text())]
pub(super) struct RuntimeFailure {
    pub(super) step: ContainerStep,
    #[source]
    pub(super) cause: Cause,
}

/// How a runtime did with a container. An error around this is the node's fault, and not the runtime's.
pub(super) type RuntimeResult<T> = Result<T, RuntimeFailure>;

impl ContainerStep {
    pub(super) fn failed(self, cause: impl Into<Cause>) -> RuntimeFailure {
        RuntimeFailure { step: self, cause: cause.into() }
    }

    fn failure_text(self) -> &'static str {
        match self {
            Self::Start => "no container starts under it",
            Self::Inspect => "it cannot inspect the container",
            Self::Exec => "it cannot run a command in the container",
            Self::Limit => "its container's memory limit is not in force",
            Self::Restart => "it cannot start a container in the pod",
            Self::Delete => "the container cannot be stopped and deleted",
        }
    }
}
