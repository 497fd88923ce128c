//! Proves one handler without the kubelet, and names a handler in the error of its proof.

use shimwright_api::HandlerProof;
use shimwright_node_plan::proof::{ProofSubject, WithoutPod};

use crate::check::trial::proof::SideProof;
use crate::interface::cause::Cause;
use crate::interface::error::Error;

/// The error for a subject that has failed its proof. The default handler has its own, because the
/// caller then checks whether that handler works without the change.
pub(super) fn failure_of(subject: &ProofSubject<'_>, cause: Cause) -> Error {
    match subject.handler {
        Some(handler) => Error::Proof(handler.to_string(), cause),
        None => Error::DefaultHandler(cause),
    }
}

/// Proves what can be shown without the kubelet: a container to the side, or else only the listing.
pub(super) async fn prove_to_the_side(
    subject: &ProofSubject<'_>,
    side: &mut SideProof<'_>,
) -> Result<HandlerProof, Error> {
    let exec = match subject.without_pod() {
        WithoutPod::Listing(proof) => return Ok(proof),
        WithoutPod::Container(exec) => exec,
    };
    side.prove(subject.handler, exec).await.map_err(|error| match error {
        Error::Proof(_, cause) => failure_of(subject, cause),
        other => other,
    })
}
