//! One handler that is to be proven, and how far.

use std::fmt::Debug;

use camino::Utf8PathBuf;
use shimwright_api::{HandlerProof, Message, Name, Probe, ProbeProgram, ProbeRequest, ProofMethod};

use crate::check::trial::outcome::Exec;
use crate::check::trial::proof::SideProof;
use crate::interface::cause::Cause;
use crate::interface::error::Error;
use crate::observe::handlers::ability::Ability;

/// How much a proof shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    /// The daemon lists each handler. That is enough for files that have passed a proof before.
    Listed,
    /// A container runs outside Kubernetes.
    Container,
    /// A Pod runs or, with no cluster, a container.
    Pod,
}

/// A handler to prove.
pub(super) struct ProofSubject<'a> {
    pub(super) runtime: &'a Name,
    /// `None` is the node's default handler.
    pub(super) handler: Option<&'a Name>,
    /// The shim or OCI runtime that its class names.
    pub(super) binary: Option<Utf8PathBuf>,
    pub(super) depth: Depth,
    pub(super) ability: Ability,
    pub(super) probe: Probe,
}

impl ProofSubject<'_> {
    pub(super) fn failure(&self, cause: impl Into<Cause>) -> Error {
        match self.handler {
            Some(handler) => Error::Proof(handler.to_string(), cause.into()),
            None => Error::DefaultHandler(cause.into()),
        }
    }

    /// Proves what can be shown without the kubelet: a container to the side, or else only the
    /// listing.
    pub(super) async fn prove_to_the_side(
        &self,
        side: &mut SideProof<'_>,
    ) -> Result<HandlerProof, Error> {
        let mut listing =
            HandlerProof::new(self.handler.cloned(), ProofMethod::Listing, Vec::new());
        let exec = match self.ability {
            _ if self.depth == Depth::Listed => return Ok(listing),
            Ability::Module => {
                listing.message = Some(Message::clipped("only a Pod can run a WebAssembly module"));
                return Ok(listing);
            }
            Ability::Exec if self.probe.image.is_none() => Exec::Try,
            Ability::Exec | Ability::StartOnly => Exec::Skip,
        };
        side.prove(self.handler, exec).await.map_err(|error| match error {
            Error::Proof(_, cause) => self.failure(cause),
            other => other,
        })
    }

    /// A request to the operator for a probe Pod under this handler.
    pub(super) fn request(&self, pull_again: bool) -> ProbeRequest {
        let program = match self.ability {
            Ability::Module => ProbeProgram::Wasm,
            Ability::Exec | Ability::StartOnly => ProbeProgram::Native,
        };
        let id = ProbeRequest::id(uuid::Uuid::new_v4().as_u128());
        let mut request =
            ProbeRequest::new(id, self.runtime.clone(), self.handler.cloned(), program);
        request.pull_again = pull_again;
        request
    }
}

/// Whether a Pod has proven a subject.
pub(super) enum PodProof {
    Proven(HandlerProof),
    /// No Pod ran. The message says why, if one was asked for.
    NoPod(Option<Message>),
}
