//! One handler that is to be proven, and what is run under it.

use camino::Utf8PathBuf;
use shimwright_api::{HandlerProof, Name, Probe, ProbeProgram, ProbeRequest, ProofMethod};

use super::ability::{Ability, Exec};
use super::depth::Depth;
use super::side::only_listed;

/// A handler to prove.
#[derive(Debug, Clone)]
pub struct ProofSubject<'a> {
    /// The runtime in whose name the handler is proven.
    pub runtime: &'a Name,
    /// `None` is the node's default handler.
    pub handler: Option<&'a Name>,
    /// The shim or OCI runtime that the handler's class names.
    pub binary: Option<Utf8PathBuf>,
    /// How far the handler is proven.
    pub depth: Depth,
    /// What a probe can do under the handler.
    pub ability: Ability,
    /// The class's `probe`.
    pub probe: Probe,
}

/// How a handler is proven when it gets no Pod.
#[derive(Debug, PartialEq, Eq)]
pub enum WithoutPod {
    /// Nothing is run, and this is the whole proof.
    Listing(HandlerProof),
    /// A container runs to the side.
    Container(Exec),
}

impl ProofSubject<'_> {
    /// A request to the operator for a probe Pod under this handler. `id` must be new.
    pub fn request(&self, id: Name, pull_again: bool) -> ProbeRequest {
        let program = match self.ability {
            Ability::Module => ProbeProgram::Wasm,
            Ability::Exec | Ability::StartOnly => ProbeProgram::Native,
        };
        let mut request =
            ProbeRequest::new(id, self.runtime.clone(), self.handler.cloned(), program);
        request.pull_again = pull_again;
        request
    }

    /// What can be shown of this handler without the kubelet.
    pub fn without_pod(&self) -> WithoutPod {
        if self.depth == Depth::Listed {
            let proof = HandlerProof::new(self.handler.cloned(), ProofMethod::Listing, Vec::new());
            return WithoutPod::Listing(proof);
        }
        match self.ability {
            Ability::Module => WithoutPod::Listing(only_listed(
                self.handler,
                "only a Pod can run a WebAssembly module",
            )),
            // A class that brings its own test says for itself what its containers must be able to do.
            Ability::Exec if self.probe.image.is_none() => WithoutPod::Container(Exec::Try),
            Ability::Exec | Ability::StartOnly => WithoutPod::Container(Exec::Skip),
        }
    }
}
