//! `retry`, `pause` and `resume`.

use std::fmt;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams};
use kube::runtime::wait::await_condition;
use serde::Serialize;
use serde_json::{Value, json};
use shimwright_api::{Name, labels};

use crate::cluster::Cluster;
use crate::cluster::objects::Runtime;
use crate::error::Error;

/// How long `retry` waits for the operator. An annotation does not change the generation, so only a
/// changed status shows that the operator has seen it.
const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub(crate) struct Done {
    name: Name,
    message: &'static str,
}

impl fmt::Display for Done {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}: {}", self.name, self.message)
    }
}

async fn patch(cluster: &Cluster, name: &Name, body: Value) -> Result<(), Error> {
    let api = Api::<Runtime>::all(cluster.client.clone());
    api.patch(name.as_str(), &PatchParams::default(), &Patch::Merge(body))
        .await
        .map(drop)
        .map_err(|error| cluster.error(error))
}

pub(crate) async fn retry(cluster: &Cluster, name: Name) -> Result<Done, Error> {
    let before = Runtime::get(cluster, &name).await?;
    patch(
        cluster,
        &name,
        json!({"metadata": {"annotations": {labels::RETRY: Timestamp::now().to_string()}}}),
    )
    .await?;
    let setback = Setback::of(&before);
    let mut answer = None;
    if setback.is_retried() {
        let is_seen =
            |now: Option<&Runtime>| now.is_none_or(|runtime| runtime.status != before.status);
        let seen = await_condition(Api::all(cluster.client.clone()), name.as_str(), is_seen);
        if let Ok(Ok(found)) = tokio::time::timeout(ACKNOWLEDGEMENT_TIMEOUT, seen).await {
            let Some(runtime) = found else {
                return Ok(Done { name, message: "its deletion has finished" });
            };
            answer = Some(runtime);
        }
    }
    Ok(Done { name, message: setback.outcome(answer.as_ref()) })
}

/// What had gone wrong when a retry was asked for.
#[derive(Clone, Copy)]
enum Setback {
    /// A node or a job has failed, or a node went silent under the revision.
    Failure,
    /// An upcoming kernel has failed its check or its build, or can have neither.
    UpcomingKernel,
    /// A silent node holds up the rollout, and is not held against the revision.
    SilentNode,
    Nothing,
}

impl Setback {
    fn of(runtime: &Runtime) -> Self {
        if runtime.failed_phases().next().is_some()
            || has_silenced(runtime)
            || runtime.reason_of("Stalled") == Some("JobFailed")
        {
            Self::Failure
        } else if runtime.reason_of("UpcomingKernelsReady") == Some("Failed") {
            Self::UpcomingKernel
        } else if waits_for_silent_node(runtime) {
            Self::SilentNode
        } else {
            Self::Nothing
        }
    }

    /// Whether the operator acts on a retry, so that its answer is worth waiting for.
    fn is_retried(self) -> bool {
        matches!(self, Self::Failure | Self::UpcomingKernel)
    }

    /// What to tell the user. `answer` is the runtime with its next status, if one has come.
    fn outcome(self, answer: Option<&Runtime>) -> &'static str {
        const STILL_SILENT: &str = "a node that went silent in its turn is not tried again; bring it back, or delete its Node and retry";
        match (self, answer) {
            (Self::Nothing, _) => "no node has failed; any that is ineligible looks again",
            (Self::SilentNode, _) => STILL_SILENT,
            // A retry forgets the silent nodes that were deleted, and no others.
            (Self::Failure, Some(runtime))
                if has_silenced(runtime) || waits_for_silent_node(runtime) =>
            {
                STILL_SILENT
            }
            (Self::Failure, Some(_)) => "trying again",
            (Self::Failure, None) => {
                "asked to try again, but the operator has not answered; run `shimwright doctor`"
            }
            (Self::UpcomingKernel, Some(_)) => "checking the upcoming kernels again",
            // A kernel that no mapping matches has no check to run again.
            (Self::UpcomingKernel, None) => {
                "asked to check the upcoming kernels again, but nothing has changed; see the condition UpcomingKernelsReady"
            }
        }
    }
}

/// Whether a node went silent under the present revision.
fn has_silenced(runtime: &Runtime) -> bool {
    runtime.status.as_ref().is_some_and(|status| status.silenced.is_some())
}

fn waits_for_silent_node(runtime: &Runtime) -> bool {
    runtime.reason_of("Stalled") == Some("NodeSilent")
}

pub(crate) async fn set_paused(cluster: &Cluster, name: Name, paused: bool) -> Result<Done, Error> {
    Runtime::get(cluster, &name).await?;
    // Null removes the field, so that after `resume` the object matches its manifest again.
    patch(cluster, &name, json!({"spec": {"rollout": {"paused": paused.then_some(true)}}})).await?;
    Ok(Done {
        name,
        message: if paused { "paused; nodes that have started will finish" } else { "resumed" },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A runtime with one condition, and the other fields of `status`.
    fn runtime(kind: &str, reason: &str, mut status: Value) -> Runtime {
        status["conditions"] = json!([{
            "type": kind, "status": "True", "reason": reason, "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }]);
        let status = Some(serde_json::from_value(status).unwrap());
        Runtime { metadata: Default::default(), status }
    }

    /// What `retry` says of `before`. `after` is what a wait for the operator would bring.
    fn said(before: &Runtime, after: Option<&Runtime>) -> &'static str {
        let setback = Setback::of(before);
        setback.outcome(if setback.is_retried() { after } else { None })
    }

    #[test]
    fn a_stall_for_a_silent_node_is_tried_again_only_once_the_node_is_gone() {
        let nodes = json!([{"name": "n1", "created": "2026-01-01T00:00:00Z"}]);
        let status = json!({"silenced": {"revision": "0123456789abcdef", "nodes": nodes}});
        let stalled = runtime("Stalled", "NodeSilent", status);
        let moving = runtime("Reconciling", "Installing", json!({}));
        assert_eq!(said(&stalled, Some(&moving)), "trying again");
        assert!(said(&stalled, Some(&stalled)).contains("delete its Node"));
        assert!(said(&stalled, None).contains("has not answered"));

        let held_up = runtime("Stalled", "NodeSilent", json!({}));
        assert!(said(&held_up, None).contains("delete its Node"));
    }

    #[test]
    fn a_failed_upcoming_kernel_is_checked_again() {
        let upcoming = |reason: &str| runtime("UpcomingKernelsReady", reason, json!({}));
        let pending = upcoming("Pending");
        assert!(said(&upcoming("Failed"), Some(&pending)).starts_with("checking"));
        assert!(said(&upcoming("Failed"), None).contains("UpcomingKernelsReady"));
        assert!(said(&upcoming("Checked"), None).starts_with("no node has failed"));
    }

    #[test]
    fn a_failed_job_is_tried_again() {
        let running = runtime("Reconciling", "JobRunning", json!({}));
        let failed = runtime("Stalled", "JobFailed", json!({}));
        assert_eq!(said(&failed, Some(&running)), "trying again");
    }
}
