//! How an installer asks the operator for the Pods of a proof, and how the operator answers.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::serialization::is_default;
use crate::types::text::{Message, Name};

/// How many probe Pods a node may ask for at once.
pub const MAX_PROBES: usize = 16;

/// An installer's request for one Pod. The operator keeps the Pod for as long as the request stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ProbeRequest {
    /// A random ID, which is new for each Pod.
    pub id: Name,
    /// The NodeRuntime that is being changed.
    pub runtime: Name,
    /// One of the handlers in that runtime's assignment. Absent: the node's default handler.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler: Option<Name>,
    /// What the container runs, unless the class's `probe` has an image.
    pub program: ProbeProgram,
    /// Whether to pull the image even if the node has it. The handler's snapshotter cannot use that
    /// copy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pull_again: bool,
}

impl ProbeRequest {
    /// What the name of every probe Pod starts with.
    pub const POD_PREFIX: &str = "shimwright-probe-";

    /// A request that uses the node's copy of the image, if there is one.
    pub fn new(id: Name, runtime: Name, handler: Option<Name>, program: ProbeProgram) -> Self {
        Self { id, runtime, handler, program, pull_again: false }
    }

    /// Makes an `id` from random bits.
    pub fn id(random: u128) -> Name {
        Name::from_bits(random)
    }

    /// Whether `name` is the name of a probe Pod: the prefix, and an ID that [`Self::id`] could
    /// make.
    pub fn is_pod_name(name: &str) -> bool {
        let Some(id) = name.strip_prefix(Self::POD_PREFIX) else { return false };
        u128::from_str_radix(id, 16).is_ok_and(|bits| Self::id(bits).as_str() == id)
    }

    /// The name of the requested Pod, in the operator's namespace.
    pub fn pod_name(&self) -> String {
        format!("{}{}", Self::POD_PREFIX, self.id)
    }
}

/// One of the two programs in Shimwright's image that a probe may run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ProbeProgram {
    /// A Linux program.
    Native,
    /// A WebAssembly module.
    Wasm,
}

/// The operator's answer about a Pod whose container will not start, which the node cannot see for
/// itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProbeAnswer {
    /// The request's `id`.
    pub id: Name,
    /// Whether the handler is at fault.
    pub outcome: ProbeOutcome,
    /// What the API server, the scheduler or the kubelet said.
    pub message: Message,
}

impl ProbeAnswer {
    /// The answer to a request.
    pub fn new(id: Name, outcome: ProbeOutcome, message: impl fmt::Display) -> Self {
        Self { id, outcome, message: Message::clipped(message) }
    }
}

/// Why a probe's container will not start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ProbeOutcome {
    /// The handler, or the class's `probe`, does not work.
    Failed,
    /// The Pod was still pending at its `timeout`. That fails the proof, but the node may be at fault.
    NotStarted,
    /// The Pod never got as far as the handler, as on a node that has no room for it.
    NotRun,
}
