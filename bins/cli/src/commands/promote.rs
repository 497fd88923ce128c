//! `promote`: approves the revision that a rollout has stopped at.

use std::fmt;
use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::runtime::wait::await_condition;
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::json;
use shimwright_api::{Name, Revision, Text, labels};

use crate::args::Format;
use crate::cluster::Cluster;
use crate::cluster::objects::Runtime;
use crate::error::{Error, Exit};
use crate::output::{self, sanitize, versioned};

/// How long to wait for the operator. An annotation does not change the generation, so a `status
/// --watch` that followed at once would still find the rollout waiting, and end.
const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often the annotation is tried. Each write of the status makes a try conflict.
const TRIES: usize = 5;

#[derive(Serialize)]
struct Outcome {
    name: Name,
    promoted: bool,
    /// The revision that was promoted.
    revision: Option<Revision>,
    version: Option<Text>,
    message: String,
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}: {}", self.name, sanitize(&self.message, 2))
    }
}

/// What a rollout has stopped at.
struct Awaited {
    revision: Revision,
    version: Option<Text>,
}

/// Why nothing is promoted.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("the operator has not seen the latest spec yet; see `shimwright status`")]
    NotObserved,
    #[error("nothing awaits approval: {0}")]
    NotAwaited(String),
    #[error("the rollout is stalled: {0}")]
    Stalled(String),
    #[error("the NodeRuntime changed meanwhile; see `shimwright status`, and promote again")]
    Changed,
}

impl Refusal {
    fn exit(&self) -> Exit {
        match self {
            Self::Stalled(_) => Exit::Stalled,
            Self::NotObserved | Self::NotAwaited(_) | Self::Changed => Exit::NotReady,
        }
    }
}

pub(crate) async fn run(cluster: &Cluster, name: Name, format: Format) -> Result<Exit, Error> {
    let (outcome, exit) = match annotate(cluster, &name).await? {
        Ok(Awaited { revision, version }) => {
            let promoted = versioned(&revision, version.as_ref());
            let message = if is_acknowledged(cluster, &name, &revision).await {
                format!("promoted {promoted}")
            } else {
                format!(
                    "promoted {promoted}, but the operator has not recorded that; see `shimwright status {name}`"
                )
            };
            (
                Outcome { name, promoted: true, revision: Some(revision), version, message },
                Exit::Success,
            )
        }
        Err(refusal) => {
            let message = format!("not promoted, since {refusal}");
            (
                Outcome { name, promoted: false, revision: None, version: None, message },
                refusal.exit(),
            )
        }
    };
    output::print(&outcome, format)?;
    Ok(exit)
}

/// Writes the awaited revision into the annotation, unless the spec changes first.
async fn annotate(cluster: &Cluster, name: &Name) -> Result<Result<Awaited, Refusal>, Error> {
    let api = Api::<Runtime>::all(cluster.client.clone());
    let mut runtime = Runtime::get(cluster, name).await?;
    let first_seen = (runtime.uid(), runtime.metadata.generation);
    for _ in 0..TRIES {
        if (runtime.uid(), runtime.metadata.generation) != first_seen {
            break;
        }
        let awaited = match awaited_revision(&runtime) {
            Ok(awaited) => awaited,
            Err(refusal) => return Ok(Err(refusal)),
        };
        // With a resource version, the API server patches only the object that was judged.
        let patch = json!({"metadata": {
            "resourceVersion": runtime.resource_version(),
            "annotations": {labels::PROMOTE: awaited.revision},
        }});
        match api.patch(name.as_str(), &PatchParams::default(), &Patch::Merge(patch)).await {
            Ok(_) => return Ok(Ok(awaited)),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
            Err(error) => return Err(cluster.error(error)),
        }
        runtime = Runtime::get(cluster, name).await?;
    }
    Ok(Err(Refusal::Changed))
}

fn awaited_revision(runtime: &Runtime) -> Result<Awaited, Refusal> {
    let status = runtime.status.as_ref().ok_or(Refusal::NotObserved)?;
    let ready = status.conditions.iter().find(|condition| condition.type_ == "Ready");
    let ready = ready.ok_or(Refusal::NotObserved)?;
    if status.observed_generation != runtime.metadata.generation {
        return Err(Refusal::NotObserved);
    }
    if runtime.reason_of("Stalled").is_some() {
        return Err(Refusal::Stalled(ready.message.clone()));
    }
    match &status.revision {
        Some(revision) if ready.reason == "AwaitingApproval" => {
            Ok(Awaited { revision: revision.clone(), version: status.version.clone() })
        }
        _ => Err(Refusal::NotAwaited(ready.message.clone())),
    }
}

async fn is_acknowledged(cluster: &Cluster, name: &Name, revision: &Revision) -> bool {
    let is_recorded = |runtime: Option<&Runtime>| {
        let status = runtime.and_then(|runtime| runtime.status.as_ref());
        status.is_some_and(|status| status.approvals.iter().any(|entry| entry.approves(revision)))
    };
    let recorded = await_condition(Api::all(cluster.client.clone()), name.as_str(), is_recorded);
    matches!(tokio::time::timeout(ACKNOWLEDGEMENT_TIMEOUT, recorded).await, Ok(Ok(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const REVISION: &str = "0123456789abcdef";

    /// What `promote` makes of a runtime at generation 2, with conditions of these types.
    fn judge(observed: i64, kinds: &[&str], reason: &str) -> Result<String, Exit> {
        let condition = |kind: &&str| {
            json!({"type": kind, "status": "False", "reason": reason, "message": "",
                "lastTransitionTime": "2026-01-01T00:00:00Z"})
        };
        let conditions = Vec::from_iter(kinds.iter().map(condition));
        let runtime = json!({
            "metadata": {"name": "vm", "generation": 2},
            "status": {"observedGeneration": observed, "revision": REVISION, "version": "1.2",
                "conditions": conditions},
        });
        let awaited = awaited_revision(&serde_json::from_value(runtime).unwrap());
        awaited
            .map(|awaited| versioned(&awaited.revision, awaited.version.as_ref()))
            .map_err(|refusal| refusal.exit())
    }

    #[test]
    fn only_a_revision_that_awaits_approval_is_promoted() {
        assert_eq!(judge(2, &["Ready"], "AwaitingApproval"), Ok(format!("1.2 ({REVISION})")));
        for reason in ["Proven", "Installing", "Paused", "OutsideWindow"] {
            assert_eq!(judge(2, &["Ready"], reason), Err(Exit::NotReady), "{reason}");
        }
        assert_eq!(judge(2, &["Ready", "Stalled"], "FailedToInstall"), Err(Exit::Stalled));
    }

    #[test]
    fn the_status_of_an_earlier_spec_is_not_promoted() {
        assert_eq!(judge(1, &["Ready"], "AwaitingApproval"), Err(Exit::NotReady));
        assert_eq!(judge(2, &[], "AwaitingApproval"), Err(Exit::NotReady));
    }
}
