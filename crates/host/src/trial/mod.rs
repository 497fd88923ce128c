//! Containers to the side: real ones, that neither the kubelet nor the node's network ever sees.
//!
//! Each runs the installer's `probe` command from a scratch root in memory, in an empty network
//! namespace of its own. The caller holds the node's lock.

mod command_line;
mod handover;
mod leftovers;
mod proof;
mod scratch;
mod spec;
mod succession;
mod view;
mod waits;

pub(crate) use self::leftovers::clear;
pub(crate) use self::proof::SideProof;
pub(crate) use self::waits::HandoverWaits;

/// The containerd namespace of our containers. The kubelet looks only at its own.
const NAMESPACE: &str = "shimwright";

/// Whether a trial runs a command in its container. Some runtimes cannot, by design.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exec {
    Try,
    Skip,
}

/// What a runtime is asked to do with a container.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Step {
    Start,
    Inspect,
    Exec,
    Limit,
    /// Start a container in a pod that another runtime has started.
    Restart,
    Delete,
}

/// What a runtime could not do, with what it printed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", .step.failure())]
struct Failure {
    step: Step,
    cause: String,
}

impl Step {
    fn failed(self, cause: impl ToString) -> Failure {
        Failure { step: self, cause: cause.to_string() }
    }

    fn failure(self) -> &'static str {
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
