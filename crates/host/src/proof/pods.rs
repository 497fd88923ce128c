//! Has the cluster run a Pod under each handler, and takes in what became of each.

use std::fmt::Debug;
use std::time::Duration;

use futures::future::{BoxFuture, try_join_all};
use shimwright_api::{
    HandlerProof, Message, Name, ProbeAnswer, ProbeOutcome, ProbeProgram, ProbeRequest, ProofMethod,
};
use tokio::time::timeout;

use super::{Prover, Standing, Subject};
use crate::Error;
use crate::handlers::Ability;

/// Each Pod of a Kata class is a virtual machine, and a node may have a dozen such classes.
const AT_ONCE: usize = 4;
/// The operator answers at a probe's `timeout`. This is for a change of its leader.
const ANSWER_GRACE: Duration = Duration::from_secs(60);
/// What containerd says when a handler's snapshotter cannot use an image that was pulled for
/// another: its layers were discarded, or the snapshotter must see the pull.
const NEEDS_A_PULL: &str = "error unpacking image";

/// Gets the Pods of a proof from the cluster.
///
/// Requests may still stand when a call to the [`Host`](crate::Host) ends. Withdraw them then.
pub trait ProbePods: Debug + Send + Sync {
    /// Makes these the node's only requests. It may go on trying until it is dropped.
    fn request<'a>(&'a self, requests: &'a [ProbeRequest]) -> BoxFuture<'a, ()>;

    /// Ends only if the container of a request will not start, and says why.
    fn answer<'a>(&'a self, id: &'a Name) -> BoxFuture<'a, ProbeAnswer>;
}

/// What came of one Pod.
enum Attempt {
    Proven(HandlerProof),
    /// The node had no room for it, or the cluster refused it.
    NotRun(Message),
    /// It has failed in a way that a second Pod may not.
    Again {
        error: Error,
        pull_again: bool,
    },
}

impl Prover<'_> {
    /// One standing for each subject, in order. It ends at the first that fails.
    pub(super) async fn prove_with_pods(
        &self,
        pods: &dyn ProbePods,
        subjects: &[&Subject<'_>],
    ) -> Result<Vec<Standing>, Error> {
        let mut standings = Vec::new();
        for wave in subjects.chunks(AT_ONCE) {
            let attempts = self.run_pods(pods, wave, false).await?;
            let any_ran = attempts.iter().any(|attempt| !matches!(attempt, Attempt::NotRun(_)));
            for (subject, first) in wave.iter().zip(attempts) {
                let last = match first {
                    Attempt::Again { pull_again, .. } => {
                        if pull_again {
                            self.pull_pause_image_for(subject).await;
                        }
                        self.run_pods(pods, &[subject], pull_again).await?.remove(0)
                    }
                    // The others may have taken the last of the room.
                    Attempt::NotRun(_) if any_ran => {
                        self.run_pods(pods, &[subject], false).await?.remove(0)
                    }
                    settled => settled,
                };
                standings.push(match last {
                    Attempt::Proven(proof) => Standing::Proven(proof),
                    Attempt::Again { error, .. } => return Err(error),
                    Attempt::NotRun(why) => {
                        Standing::Open(Some(Message::clipped(format!("no Pod was run: {why}"))))
                    }
                });
            }
        }
        Ok(standings)
    }

    /// It may be only the Pod's own image that lacks its layers, so the next Pod is the judge.
    async fn pull_pause_image_for(&self, subject: &Subject<'_>) {
        if let Some(handler) = subject.handler
            && let Err(error) =
                self.daemon.client.pull_pause_image_for(handler.as_str(), &self.daemon.status).await
        {
            tracing::warn!(%error, "could not pull the pause image again for {handler}");
        }
    }

    async fn run_pods(
        &self,
        pods: &dyn ProbePods,
        subjects: &[&Subject<'_>],
        pull_again: bool,
    ) -> Result<Vec<Attempt>, Error> {
        let requests = Vec::from_iter(subjects.iter().map(|subject| subject.request(pull_again)));
        let send = async {
            pods.request(&requests).await;
            std::future::pending().await
        };
        let attempts = subjects.iter().zip(&requests);
        let attempts = attempts.map(|(subject, request)| self.follow(pods, subject, request));
        tokio::select! {
            never = send => never,
            attempts = try_join_all(attempts) => attempts,
        }
    }

    async fn follow(
        &self,
        pods: &dyn ProbePods,
        subject: &Subject<'_>,
        request: &ProbeRequest,
    ) -> Result<Attempt, Error> {
        let (pod, limit) = (request.pod_name(), subject.probe.time_limit() + ANSWER_GRACE);
        let mut was_created = false;
        let examine = async {
            let container = self.container_of(&pod).await;
            was_created = true;
            self.examine(subject, &container).await
        };
        let settled = async {
            tokio::select! {
                biased;
                examined = examine => Ok(examined),
                answer = pods.answer(&request.id) => Err(answer),
            }
        };
        match timeout(limit, settled).await {
            Ok(Ok(Ok(checks))) => {
                let handler = subject.handler.cloned();
                Ok(Attempt::Proven(HandlerProof::new(handler, ProofMethod::Pod, checks)))
            }
            Ok(Ok(Err(fault))) if fault.may_be_eviction() => {
                Ok(Attempt::Again { error: subject.failure(fault), pull_again: false })
            }
            Ok(Ok(Err(fault))) => Err(subject.failure(fault)),
            Ok(Err(answer)) if answer.outcome == ProbeOutcome::NotRun => {
                Ok(Attempt::NotRun(answer.message))
            }
            Ok(Err(answer)) if answer.message.as_str().contains(NEEDS_A_PULL) => {
                Ok(Attempt::Again { error: subject.failure(answer.message), pull_again: true })
            }
            Ok(Err(answer)) => Err(subject.failure(answer.message)),
            Err(_) if was_created => {
                Err(subject.failure(format!("its container was not done in {} s", limit.as_secs())))
            }
            Err(_) => Err(Error::NoProbePod(limit)),
        }
    }
}

impl Subject<'_> {
    fn request(&self, pull_again: bool) -> ProbeRequest {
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
