//! Has the cluster run a probe Pod under each handler, and follows each to its end.

use std::time::Duration;

use futures::future::try_join_all;
use shimwright_api::{
    HandlerProof, Message, ProbeAnswer, ProbeOutcome, ProbeRequest, ProofCheck, ProofMethod,
};
use tokio::time::timeout;

use super::container::{ContainerFault, container_of, examine_container};
use super::prover::Prover;
use super::subject::{PodProof, ProofSubject};
use crate::interface::error::Error;
use crate::interface::probe_pods::ProbePods;

/// How many Pods run at once. Each Pod of a Kata class is a virtual machine, and a node may have a
/// dozen such classes.
const AT_ONCE: usize = 4;
/// How much longer than a probe's `timeout` to wait for the operator's answer, in case its leader
/// changes.
const ANSWER_GRACE: Duration = Duration::from_secs(60);
/// What containerd says when a handler's snapshotter cannot use an image that was pulled for
/// another: its layers were discarded, or the snapshotter must see the pull.
const NEEDS_A_PULL: &str = "error unpacking image";

/// What came of one Pod.
enum PodAttempt {
    Proven(HandlerProof),
    /// The node had no room for the Pod, or the cluster refused it.
    NotRun(Message),
    /// The Pod has failed in a way that a second one may not.
    Again {
        error: Error,
        pull_again: bool,
    },
}

/// Which came first for a Pod: the end of its container's examination, or the operator's answer that
/// its container will not start.
enum PodEnd {
    Examined(Result<Vec<ProofCheck>, ContainerFault>),
    Answered(ProbeAnswer),
}

/// Returns one result for each subject, in order, or the error of the first that fails. A subject
/// gets at most two Pods.
pub(super) async fn prove_with_pods(
    prover: &Prover<'_>,
    pods: &dyn ProbePods,
    subjects: &[&ProofSubject<'_>],
) -> Result<Vec<PodProof>, Error> {
    let mut proofs = Vec::new();
    for wave in subjects.chunks(AT_ONCE) {
        let attempts = run_pods(prover, pods, wave, false).await?;
        let any_ran = attempts.iter().any(|attempt| !matches!(attempt, PodAttempt::NotRun(_)));
        for (subject, first) in wave.iter().zip(attempts) {
            let last = match first {
                PodAttempt::Again { pull_again, .. } => {
                    if pull_again {
                        pull_pause_image_for(prover, subject).await;
                    }
                    run_pods(prover, pods, &[subject], pull_again).await?.remove(0)
                }
                // The other Pods of this wave may have taken the last of the node's room.
                PodAttempt::NotRun(_) if any_ran => {
                    run_pods(prover, pods, &[subject], false).await?.remove(0)
                }
                settled => settled,
            };
            proofs.push(match last {
                PodAttempt::Proven(proof) => PodProof::Proven(proof),
                PodAttempt::Again { error, .. } => return Err(error),
                PodAttempt::NotRun(why) => {
                    PodProof::NoPod(Some(Message::clipped(format!("no Pod was run: {why}"))))
                }
            });
        }
    }
    Ok(proofs)
}

/// Pulls the pause image for the handler's snapshotter. A failure is only logged: it may be the
/// Pod's own image that lacks its layers, and the next Pod will show that.
async fn pull_pause_image_for(prover: &Prover<'_>, subject: &ProofSubject<'_>) {
    if let Some(handler) = subject.handler
        && let Err(error) =
            prover.daemon.client.pull_pause_image_for(handler.as_str(), &prover.daemon.status).await
    {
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
    let requests = Vec::from_iter(subjects.iter().map(|subject| subject.request(pull_again)));
    let send = async {
        pods.request(&requests).await;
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
    let pod = request.pod_name();
    let limit = subject.probe.time_limit() + ANSWER_GRACE;
    let mut was_created = false;
    let examine = async {
        let container = container_of(prover, &pod).await;
        was_created = true;
        examine_container(prover, subject, &container).await
    };
    let settled = async {
        tokio::select! {
            biased;
            examined = examine => PodEnd::Examined(examined),
            answer = pods.answer(&request.id) => PodEnd::Answered(answer),
        }
    };
    match timeout(limit, settled).await {
        Ok(PodEnd::Examined(Ok(checks))) => {
            let handler = subject.handler.cloned();
            Ok(PodAttempt::Proven(HandlerProof::new(handler, ProofMethod::Pod, checks)))
        }
        Ok(PodEnd::Examined(Err(fault))) if fault.may_be_eviction() => {
            Ok(PodAttempt::Again { error: subject.failure(fault), pull_again: false })
        }
        Ok(PodEnd::Examined(Err(fault))) => Err(subject.failure(fault)),
        Ok(PodEnd::Answered(answer)) if answer.outcome == ProbeOutcome::NotRun => {
            Ok(PodAttempt::NotRun(answer.message))
        }
        Ok(PodEnd::Answered(answer)) if answer.message.as_str().contains(NEEDS_A_PULL) => {
            Ok(PodAttempt::Again {
                error: subject.failure(answer.message.as_str()),
                pull_again: true,
            })
        }
        Ok(PodEnd::Answered(answer)) => Err(match subject.handler {
            Some(handler) if answer.outcome == ProbeOutcome::NotStarted => {
                Error::ProbeNotStarted { handler: handler.clone(), message: answer.message }
            }
            _ => subject.failure(answer.message.as_str()),
        }),
        Err(_) if was_created => {
            Err(subject.failure(format!("its container was not done in {} s", limit.as_secs())))
        }
        Err(_) => Err(Error::NoProbePod(limit)),
    }
}
