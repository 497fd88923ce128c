//! What was proven on a node.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::serialization::display_as_serialized;
use crate::types::text::{Message, Name, Revision};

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

    /// Whether any handler was proven with a Pod, and so through the kubelet.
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
    /// What was run under the handler.
    pub method: ProofMethod,
    /// The checks that passed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub checks: Vec<ProofCheck>,
    /// Why the proof stopped short of what the class asks for.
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
        if let Some(message) = &self.message {
            write!(formatter, ": {message}")?;
        }
        Ok(())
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

/// One check that a Pod or a container has passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ProofCheck {
    /// The container started.
    Start,
    /// The container ran under the shim or the OCI runtime that the class names.
    Binary,
    /// A command ran inside the container.
    Exec,
    /// The container's memory limit was in force.
    MemoryLimit,
    /// A WebAssembly module ran.
    Module,
    /// The container of `probe.image` exited with 0.
    Command,
}

display_as_serialized!(ProofMethod, ProofCheck);
