//! What a container to the side shows: one that runs outside Kubernetes, where no Pod can.

use std::fmt::Display;

use shimwright_api::{HandlerProof, Message, Name, ProofCheck, ProofMethod};

use super::ability::Exec;

/// What has been shown of the container's memory limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LimitStatus {
    /// The limit holds.
    InForce,
    /// No cgroup of the node has the limit. A virtual machine's own kernel may still enforce it.
    NotSeen,
}

impl LimitStatus {
    /// The status of the limit `wanted`, where `lowest` is the lowest limit in the container's cgroups.
    pub fn of(lowest: Option<u64>, wanted: u64) -> Self {
        if lowest.is_some_and(|bytes| bytes <= wanted) { Self::InForce } else { Self::NotSeen }
    }

    /// Whether a command in the container must now show that the limit holds.
    pub fn needs_test_inside(self, exec: Exec) -> bool {
        self == Self::NotSeen && exec == Exec::Try
    }
}

/// The proof of a handler whose container has passed. `None` is the node's default handler.
pub fn ran_a_container(handler: Option<&Name>, exec: Exec, limit: LimitStatus) -> HandlerProof {
    let mut checks = vec![ProofCheck::Start];
    if exec == Exec::Try {
        checks.push(ProofCheck::Exec);
    }
    if limit == LimitStatus::InForce {
        checks.push(ProofCheck::MemoryLimit);
    }
    HandlerProof::new(handler.cloned(), ProofMethod::Container, checks)
}

/// The proof of a handler under which no container can run to the side, with `why` none can.
pub fn only_listed(handler: Option<&Name>, why: impl Display) -> HandlerProof {
    let mut proof = HandlerProof::new(handler.cloned(), ProofMethod::Listing, Vec::new());
    proof.message = Some(Message::clipped(why));
    proof
}
