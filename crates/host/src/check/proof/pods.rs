//! Has the cluster run a probe Pod under each handler, and follows each to its end.

use futures::future::try_join_all;
use shimwright_api::ProbeRequest;
use shimwright_node_plan::logs::clean;
use shimwright_node_plan::proof::ProofSubject;
use shimwright_node_plan::proof::pod::{self, PodAttempt, PodEnd, PodFailure, PodProof, SecondPod};
use tokio::time::timeout;

use super::container::{container_of, examine_container};
use super::prover::Prover;
use super::subject::failure_of;
use crate::interface::error::Error;
use crate::interface::probe_pods::ProbePods;

/// How many Pods run at once. Each Pod of a Kata class is a virtual machine, and a node may have a
/// dozen such classes.
const AT_ONCE: usize = 4;

/// Proves each subject with a Pod, or with two at most. Returns one result for each, in order, or
/// the error of the first that fails.
pub(super) async fn prove_with_pods(
    prover: &Prover<'_>,
    pods: &dyn ProbePods,
    subjects: &[&ProofSubject<'_>],
) -> Result<Vec<PodProof>, Error> {
    let mut proofs = Vec::new();
    for wave in subjects.chunks(AT_ONCE) {
        let attempts = run_pods(prover, pods, wave, false).await?;
        let second_pods = pod::second_pods(&attempts);
        for ((&subject, first), second_pod) in wave.iter().zip(attempts).zip(second_pods) {
            let last = match second_pod {
                SecondPod::No => first,
                SecondPod::AsBefore => run_pods(prover, pods, &[subject], false).await?.remove(0),
                SecondPod::AfterPull => {
                    pull_pause_image_for(prover, subject).await;
                    run_pods(prover, pods, &[subject], true).await?.remove(0)
                }
            };
            proofs.push(last.into_proof().map_err(|cause| failure_of(subject, cause))?);
        }
    }
    Ok(proofs)
}

/// Pulls the pause image for the handler's snapshotter. A failure is only logged: it may be the
/// Pod's own image that lacks its layers, or the node may have the layers and no registry.
pub(super) async fn pull_pause_image_for(prover: &Prover<'_>, subject: &ProofSubject<'_>) {
    if let Some(handler) = subject.handler
        && let Err(error) =
            prover.daemon.client.pull_pause_image_for(handler.as_str(), &prover.daemon.status).await
    {
        let error = clean(&error.to_string());
        tracing::warn!(%error, "could not pull the pause image again for {handler}");
    }
}

/// Asks for one Pod for each subject, and follows them all at once.
async fn run_pods(
    prover: &Prover<'_>,
    pods: &dyn ProbePods,
    subjects: &[&ProofSubject<'_>],
    pull_again: bool,
) -> Result<Vec<PodAttempt>, Error> {
    let new_id = || ProbeRequest::id(uuid::Uuid::new_v4().as_u128());
    let requests =
        Vec::from_iter(subjects.iter().map(|subject| subject.request(new_id(), pull_again)));
    let send = async {
        pods.request(&requests).await;
        tracing::debug!(count = requests.len(), "asked for probe Pods");
        std::future::pending().await
    };
    let attempts = subjects.iter().zip(&requests);
    let attempts = attempts.map(|(subject, request)| follow(prover, pods, subject, request));
    tokio::select! {
        never = send => never,
        attempts = try_join_all(attempts) => attempts,
    }
}

/// Follows one Pod until its container is examined, the operator answers, or the time is up.
async fn follow(
    prover: &Prover<'_>,
    pods: &dyn ProbePods,
    subject: &ProofSubject<'_>,
    request: &ProbeRequest,
) -> Result<PodAttempt, Error> {
    let pod_name = request.pod_name();
    let mut was_created = false;
    let examine = async {
        let container = container_of(prover, &pod_name).await;
        tracing::debug!(pod = %pod_name, container = %container.id, "the container is created");
        was_created = true;
        match examine_container(prover, subject, &container).await {
            Ok(checks) => PodEnd::Passed(checks),
            Err(fault) if fault.may_be_eviction() => PodEnd::MaybeEvicted(fault.into()),
            Err(fault) => PodEnd::Failed(fault.into()),
        }
    };
    let settled = async {
        tokio::select! {
            biased;
            end = examine => end,
            answer = pods.answer(&request.id) => PodEnd::Answered(answer),
        }
    };
    let in_time = timeout(pod::time_limit(subject), settled).await;
    let end = match in_time {
        Ok(end) => end,
        Err(_) if was_created => PodEnd::TooSlow,
        Err(_) => PodEnd::NeverCame,
    };
    pod::judge(subject, end).map_err(|failure| match failure {
        PodFailure::Handler(cause) => failure_of(subject, cause),
        PodFailure::NotStarted { handler, message } => Error::ProbeNotStarted { handler, message },
        PodFailure::NoPod(limit) => Error::NoProbePod(limit),
    })
}
