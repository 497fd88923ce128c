//! What the end of a probe Pod means for its handler, and whether a second Pod is asked for.

use std::time::Duration;

use shimwright_api::{
    HandlerProof, Message, Name, ProbeAnswer, ProbeOutcome, ProofCheck, ProofMethod,
};

use super::subject::ProofSubject;
use crate::cause::Cause;

/// How much longer than a probe's `timeout` to wait for the operator's answer, in case its leader
/// changes.
const ANSWER_GRACE: Duration = Duration::from_secs(60);
/// What containerd says when a handler's snapshotter cannot use an image that was pulled for
/// another: its layers were discarded, or the snapshotter must see the pull.
const NEEDS_A_PULL: &str = "error unpacking image";
/// The exit codes after SIGKILL and SIGTERM.
const SIGNALLED: [i32; 2] = [137, 143];

/// How the host has seen a Pod end.
#[derive(Debug)]
pub enum PodEnd {
    /// The Pod's container has passed these checks.
    Passed(Vec<ProofCheck>),
    /// The container has failed a check.
    Failed(Cause),
    /// The container has gone in a way that [may be an eviction](may_be_eviction).
    MaybeEvicted(Cause),
    /// The operator has answered that the container will not start.
    Answered(ProbeAnswer),
    /// The container was created, and was not done within the [`time_limit`].
    TooSlow,
    /// Neither a container nor an answer came within the [`time_limit`].
    NeverCame,
}

/// What came of a Pod that has not failed the proof yet.
#[derive(Debug)]
pub enum PodAttempt {
    /// The Pod has proven its handler.
    Proven(HandlerProof),
    /// The node had no room for the Pod, or the cluster refused it.
    NotRun(Message),
    /// The Pod has failed in a way that a second one may not.
    Doubtful {
        /// What to report if there is no second Pod.
        cause: Cause,
        /// Whether the second Pod needs its images pulled again.
        pull_again: bool,
    },
}

/// How a Pod has failed the proof.
#[derive(Debug)]
pub enum PodFailure {
    /// The handler does not work.
    Handler(Cause),
    /// A class's Pod was still pending at its timeout, which may be the node's fault.
    NotStarted {
        /// The class's handler.
        handler: Name,
        /// What the operator said.
        message: Message,
    },
    /// Nothing was heard of the Pod for this long.
    NoPod(Duration),
}

/// Whether a handler gets a second Pod. None gets a third.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SecondPod {
    /// The first Pod has settled it.
    No,
    /// The same Pod is asked for again.
    AsBefore,
    /// The images are pulled again first, for the handler's snapshotter.
    AfterPull,
}

/// Whether a Pod has proven a handler.
#[derive(Debug, PartialEq, Eq)]
pub enum PodProof {
    /// A Pod has.
    Proven(HandlerProof),
    /// No Pod ran. The message says why, if one was asked for.
    NoPod(Option<Message>),
}

/// How long the host follows the subject's Pod.
pub fn time_limit(subject: &ProofSubject<'_>) -> Duration {
    subject.probe.time_limit() + ANSWER_GRACE
}

/// Whether a container that has ended with this code and this CRI reason may have been ended by
/// someone else, as by the scheduler for a pod of a higher priority.
pub fn may_be_eviction(code: i32, reason: &str) -> bool {
    (code == 0 || SIGNALLED.contains(&code)) && reason != "OOMKilled"
}

/// What the end of one Pod means for its subject.
///
/// # Errors
///
/// If the Pod has failed the proof, and a second one would too.
pub fn judge(subject: &ProofSubject<'_>, end: PodEnd) -> Result<PodAttempt, PodFailure> {
    match end {
        PodEnd::Passed(checks) => {
            let handler = subject.handler.cloned();
            Ok(PodAttempt::Proven(HandlerProof::new(handler, ProofMethod::Pod, checks)))
        }
        PodEnd::Failed(cause) => Err(PodFailure::Handler(cause)),
        PodEnd::MaybeEvicted(cause) => Ok(PodAttempt::Doubtful { cause, pull_again: false }),
        PodEnd::Answered(answer) => judge_answer(subject, answer),
        PodEnd::TooSlow => {
            let seconds = time_limit(subject).as_secs();
            Err(PodFailure::Handler(format!("its container was not done in {seconds} s").into()))
        }
        PodEnd::NeverCame => Err(PodFailure::NoPod(time_limit(subject))),
    }
}

fn judge_answer(subject: &ProofSubject<'_>, answer: ProbeAnswer) -> Result<PodAttempt, PodFailure> {
    let ProbeAnswer { outcome, message, .. } = answer;
    if outcome == ProbeOutcome::NotRun {
        return Ok(PodAttempt::NotRun(message));
    }
    if message.as_str().contains(NEEDS_A_PULL) {
        return Ok(PodAttempt::Doubtful { cause: message.as_str().into(), pull_again: true });
    }
    match subject.handler {
        Some(handler) if outcome == ProbeOutcome::NotStarted => {
            Err(PodFailure::NotStarted { handler: handler.clone(), message })
        }
        _ => Err(PodFailure::Handler(message.as_str().into())),
    }
}

/// For each of the first Pods that ran at once, whether its handler gets a second one.
pub fn second_pods(wave: &[PodAttempt]) -> Vec<SecondPod> {
    let any_ran = wave.iter().any(|attempt| !matches!(attempt, PodAttempt::NotRun(_)));
    let second_pod = |attempt: &PodAttempt| match attempt {
        PodAttempt::Doubtful { pull_again: true, .. } => SecondPod::AfterPull,
        PodAttempt::Doubtful { pull_again: false, .. } => SecondPod::AsBefore,
        // The other Pods of the wave may have taken the last of the node's room.
        PodAttempt::NotRun(_) if any_ran => SecondPod::AsBefore,
        PodAttempt::NotRun(_) | PodAttempt::Proven(_) => SecondPod::No,
    };
    wave.iter().map(second_pod).collect()
}

impl PodAttempt {
    /// The result for a handler whose last Pod this is.
    ///
    /// # Errors
    ///
    /// If the Pod has failed, since it now gets no benefit of the doubt.
    pub fn into_proof(self) -> Result<PodProof, Cause> {
        match self {
            Self::Proven(proof) => Ok(PodProof::Proven(proof)),
            Self::Doubtful { cause, .. } => Err(cause),
            Self::NotRun(why) => {
                Ok(PodProof::NoPod(Some(Message::clipped(format!("no Pod was run: {why}")))))
            }
        }
    }
}
