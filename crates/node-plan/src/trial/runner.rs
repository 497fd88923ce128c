//! What a trial needs of the node.

use std::fmt::Display;

use super::succession::{FoundOciRuntime, Succession};
use crate::proof::Exec;

/// How a runtime has done with a container. The inner error is the runtime's fault, and the outer one
/// is the node's.
pub type Tried<Failure, Error> = Result<Result<(), Failure>, Error>;

/// What came of one try to start a pod.
#[derive(Debug)]
pub enum PodStart<Pod, Failure> {
    /// The pod's sandbox container runs.
    Started(Pod),
    /// The runtime has failed before its time was up.
    Refused(Failure),
    /// The runtime has run out of time.
    TooSlow(Failure),
}

/// Runs a trial's containers on a node. Tests have a fake one.
pub trait Runner {
    /// Why the trial itself cannot go on.
    type Error;
    /// What a runtime could not do.
    type Failure: Display;
    /// A pod that has been started.
    type Pod;

    /// Finds the successions anew, with the pods that run now.
    fn successions(&self) -> impl Future<Output = Result<Vec<Succession>, Self::Error>>;

    /// Has `runtime` take a container through its whole life.
    fn run(
        &self,
        runtime: &FoundOciRuntime,
        exec: Exec,
    ) -> impl Future<Output = Tried<Self::Failure, Self::Error>>;

    /// Has `runtime` start a pod's sandbox container.
    fn start_pod(
        &self,
        runtime: &FoundOciRuntime,
    ) -> impl Future<Output = Result<PodStart<Self::Pod, Self::Failure>, Self::Error>>;

    /// Has `new` take over the `pod` that `old` has started. It must inspect and enter the sandbox
    /// container, run a second container in the pod, as when one restarts, and delete the first.
    fn take_over(
        &self,
        pod: Self::Pod,
        old: &FoundOciRuntime,
        new: &FoundOciRuntime,
        exec: Exec,
    ) -> impl Future<Output = Tried<Self::Failure, Self::Error>>;

    /// Is told that a runtime starts no pod, so that its pods are not waited for.
    fn note_broken(&self, failure: &Self::Failure);
}
