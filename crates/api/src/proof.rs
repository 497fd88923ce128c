//! What was proven on a node, and how its installer gets the Pods for that from the operator.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Message, Name, Revision};

/// What was seen to work on a node, and when.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Proof {
    /// The revision that was proven.
    pub revision: Revision,
    /// When the proof ended, by the node's clock.
    pub time: Time,
    /// One entry for each handler, and one for the default handler if the node was changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 65))]
    pub handlers: Vec<HandlerProof>,
}

impl Proof {
    /// A proof of `revision`.
    pub fn new(revision: Revision, time: Time, handlers: Vec<HandlerProof>) -> Self {
        Self { revision, time, handlers }
    }

    /// The first handler that was proven with less than its class asks for.
    pub fn shortfall(&self) -> Option<&HandlerProof> {
        self.handlers.iter().find(|handler| handler.message.is_some())
    }

    /// Whether any of it went through the kubelet.
    pub fn ran_a_pod(&self) -> bool {
        self.handlers.iter().any(|handler| handler.method == ProofMethod::Pod)
    }
}

/// What was seen to work under one handler.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HandlerProof {
    /// The handler. Absent: the node's default, which runs the pods that have no class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler: Option<Name>,
    /// What was run under it.
    pub method: ProofMethod,
    /// What that has shown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub checks: Vec<ProofCheck>,
    /// Why the proof went no further, where the class asks for more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
}

impl HandlerProof {
    /// A proof with no message.
    pub fn new(handler: Option<Name>, method: ProofMethod, checks: Vec<ProofCheck>) -> Self {
        Self { handler, method, checks, message: None }
    }
}

impl fmt::Display for HandlerProof {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.handler {
            Some(handler) => write!(formatter, "handler {handler}")?,
            None => write!(formatter, "the default handler")?,
        }
        formatter.write_str(match self.method {
            ProofMethod::Pod => " ran a Pod",
            ProofMethod::Container => " ran a container outside Kubernetes",
            ProofMethod::Listing => " is only listed",
        })?;
        if !self.checks.is_empty() {
            let checks: Vec<String> = self.checks.iter().map(ProofCheck::to_string).collect();
            write!(formatter, " ({})", checks.join(", "))?;
        }
        self.message.iter().try_for_each(|message| write!(formatter, ": {message}"))
    }
}

/// What was run under a handler.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ProofMethod {
    /// A Pod, through the kubelet and CNI.
    Pod,
    /// A container outside Kubernetes, in an empty network namespace.
    Container,
    /// Nothing. The container runtime lists the handler.
    Listing,
}

/// One thing that a Pod or a container has shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ProofCheck {
    /// The container started.
    Start,
    /// It ran under the shim or the OCI runtime that the class names.
    Binary,
    /// A command ran inside it.
    Exec,
    /// Its memory limit was in force.
    MemoryLimit,
    /// A WebAssembly module ran.
    Module,
    /// The container of `probe.image` exited with 0.
    Command,
}

crate::display_as_serialized!(ProofMethod, ProofCheck);

/// An installer's request for one Pod. The operator keeps the Pod for as long as the request stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ProbeRequest {
    /// Random, and new for each Pod.
    pub id: Name,
    /// The NodeRuntime that is being changed.
    pub runtime: Name,
    /// One of the handlers in that runtime's orders. Absent: the node's default handler.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler: Option<Name>,
    /// What the container runs, unless the class's `probe` has an image.
    pub program: ProbeProgram,
    /// Pulls the image although the node has it, since the handler's snapshotter cannot use that copy.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub pull_again: bool,
}

impl ProbeRequest {
    /// What the name of every probe Pod starts with.
    pub const POD_PREFIX: &str = "shimwright-probe-";

    /// A request that takes the image as the node has it.
    pub fn new(id: Name, runtime: Name, handler: Option<Name>, program: ProbeProgram) -> Self {
        Self { id, runtime, handler, program, pull_again: false }
    }

    /// The `id` that some random bits make.
    pub fn id(random: u128) -> Name {
        Name::of_bits(random)
    }

    /// Whether a Pod's name is one that an `id` makes.
    pub fn is_pod_name(name: &str) -> bool {
        let bits = name.strip_prefix(Self::POD_PREFIX).and_then(|id| {
            u128::from_str_radix(id, 16).ok().filter(|bits| Self::id(*bits).as_str() == id)
        });
        bits.is_some()
    }

    /// The name of its Pod, in the operator's namespace.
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

/// The operator's answer about a Pod whose container will not start, which the node cannot see.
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
    /// The Pod never got as far as the handler, as on a node that has no room for it.
    NotRun,
}
