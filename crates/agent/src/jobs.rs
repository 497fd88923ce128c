//! Runs one job of the installer's, on the node or on the API server.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::json;
use shimwright_api::{
    Assignment, HandlerProof, Message, Name, NodeInstallationStatus, Proof, Reason, Revision,
    RuntimeRevision, State,
};
use shimwright_host::{
    self as host, Blocker, CancellationToken, Change, ChangeResult, DevicePlugins, Error,
    ErrorClass, Host, Watch,
};
use shimwright_node_state::installer::{
    Done, Failure, Findings, Job, LeftOut, Outcome, Restart, Served,
};

use crate::probes::{ClusterProbes, REPORT_TIMEOUT};

/// What jobs act on.
pub(crate) struct Runner<'a> {
    pub(crate) host: &'a Host,
    pub(crate) api: &'a Api<DynamicObject>,
    pub(crate) node: &'a str,
    /// The NodeInstallation's uid. It keeps a report off a new object of the same name.
    pub(crate) uid: Option<String>,
    pub(crate) probes: &'a ClusterProbes,
    pub(crate) plugins: DevicePlugins,
    /// The watch that fires when the node may have drifted since the last inspection.
    pub(crate) drift: Option<Watch>,
}

impl Runner<'_> {
    /// Runs a job. Do not drop the future before it ends: a change in flight would be undone.
    pub(crate) async fn run(&mut self, job: Job) -> Outcome {
        let host = self.host;
        match job {
            Job::Report(status) => self.report(&status).await,
            Job::CheckRequirements(assignment) => {
                let result = host.ensure_eligible(&assignment.name, &assignment.payload).await;
                Outcome::Checked(result.map_err(|error| failure(&error)))
            }
            Job::CheckPods(assignment) => {
                Outcome::Checked(match host.blocker(&change(&assignment)).await {
                    Ok(None) => Ok(()),
                    Ok(Some(blocker)) => Err(wait_for(&blocker)),
                    Err(error) => Err(failure(&error)),
                })
            }
            Job::Fetch(assignment) => {
                let result = host.fetch(&change(&assignment)).await;
                Outcome::Fetched(result.map_err(|error| logged(&assignment.name, "fetch", &error)))
            }
            Job::Apply(batch) => Outcome::Applied(self.apply(&batch).await),
            Job::Repair(name, restart) => Outcome::Repaired(self.repair(&name, restart).await),
            Job::Verify(name, assigned) => {
                Outcome::Verified(self.verify(&name, assigned.as_ref()).await)
            }
            Job::Inspect(serving) => Outcome::Inspected(self.inspect(&serving).await),
        }
    }

    async fn report(&self, status: &NodeInstallationStatus) -> Outcome {
        let mut patch = json!({"metadata": {"uid": self.uid}, "status": status});
        // No job is under way, so no Pod is needed any more.
        patch["status"]["probes"] = json!(null);
        let patch = Patch::Merge(patch);
        let params = PatchParams::default();
        let write = self.api.patch_status(self.node, &params, &patch);
        match tokio::time::timeout(REPORT_TIMEOUT, write).await {
            Ok(Ok(stored)) => return Outcome::Reported { generation: stored.metadata.generation },
            Ok(Err(error)) => tracing::warn!(%error, "cannot report; trying again"),
            Err(error) => tracing::warn!(%error, "cannot report; trying again"),
        }
        Outcome::NotReported
    }

    async fn apply(&mut self, batch: &[Assignment]) -> Vec<Result<Done, Failure>> {
        let mut changes = Vec::new();
        // For each assignment, the failure that keeps it out of `changes`.
        let mut early_failures = Vec::new();
        for assignment in batch {
            let change = change(assignment);
            match self.make_way(&change).await {
                Ok(()) => {
                    changes.push(change);
                    early_failures.push(None);
                }
                Err(error) => early_failures.push(Some(logged(&assignment.name, "apply", &error))),
            }
        }
        let on_progress = |progress: host::Progress| tracing::debug!(?progress);
        // A change is finished even when the pod is told to stop: an undo would restart the daemon
        // again.
        let never = CancellationToken::new();
        let mut applied =
            self.host.apply_with(&changes, on_progress, &never).await.map(Vec::into_iter);
        let result_of = |(assignment, early_failure): (&Assignment, Option<Failure>)| {
            if let Some(failure) = early_failure {
                return Err(failure);
            }
            let name = &assignment.name;
            match applied.as_mut().map(Iterator::next) {
                Ok(Some(ChangeResult::Done(outcome))) => Ok(done(assignment, &outcome)),
                Ok(Some(ChangeResult::Blocked(blocker))) => {
                    tracing::info!(runtime = name.as_str(), job = "apply", %blocker, "waiting");
                    Err(wait_for(&blocker))
                }
                Ok(Some(ChangeResult::Failed(error))) => Err(logged(name, "apply", &error)),
                Ok(None) => Err(Failure::new(Reason::NodeError, "the node gave no result for it")),
                Err(error) => Err(logged(name, "apply", error)),
            }
        };
        batch.iter().zip(early_failures).map(result_of).collect()
    }

    /// Withdraws a resource that no pod may hold during the change, but only once the new files
    /// have been fetched, so that a bad download takes nothing away.
    async fn make_way(&mut self, change: &Change) -> Result<(), Error> {
        if self.host.needs_resource_withdrawn(change) {
            self.host.fetch(change).await?;
            self.plugins.withdraw(change.name());
        }
        Ok(())
    }

    async fn repair(&self, name: &Name, restart: Restart) -> Result<Option<Served>, Failure> {
        let restart = match restart {
            Restart::Allowed => host::Restart::Allowed,
            Restart::Forbidden => host::Restart::Forbidden,
        };
        let runtime = name.as_str();
        match self.host.repair(name, restart).await {
            Ok(host::Repair::InPlace(found)) => {
                tracing::info!(runtime, revision = %found.proven.revision, "in place");
                Ok(Some(served(found)))
            }
            Ok(host::Repair::Blocked(blocker)) => {
                tracing::info!(runtime, job = "repair", error = %blocker, "waiting");
                Err(wait_for(&blocker))
            }
            Ok(host::Repair::NotRecorded) => Ok(None),
            Err(error) => Err(logged(name, "repair", &error)),
        }
    }

    async fn verify(
        &self,
        name: &Name,
        assigned: Option<&Revision>,
    ) -> Result<Option<Served>, Failure> {
        let result = self.host.verify(name, assigned).await;
        result.map(|found| found.map(served)).map_err(|error| logged(name, "prove", &error))
    }

    async fn inspect(&mut self, serving: &[RuntimeRevision]) -> Findings {
        // The kernel allows few inotify instances, so the last watch is dropped before a new one is
        // made.
        self.drift = None;
        self.host.expire_downloads();
        match self.host.inspect(serving).await {
            Ok(inspection) => {
                for (name, how) in &inspection.drifted {
                    tracing::warn!(runtime = name.as_str(), how, "drifted");
                }
                self.drift = Some(inspection.watch);
                Findings {
                    drifted: inspection.drifted,
                    outgrown: inspection.outgrown,
                    older_pods: inspection.older_pods,
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot inspect the node");
                self.drift = Some(Watch::soon());
                Findings::default()
            }
        }
    }
}

fn change(assignment: &Assignment) -> Change {
    match assignment.state {
        State::Present => Change::Install(assignment.name.clone(), (*assignment.payload).clone()),
        State::Absent => Change::Remove(assignment.name.clone()),
    }
}

fn done(assignment: &Assignment, outcome: &host::Outcome) -> Done {
    let runtime = assignment.name.as_str();
    let revision = &assignment.revision;
    tracing::info!(runtime, %revision, action = ?outcome.action, outcome.restarted, "done");
    for warning in &outcome.warnings {
        tracing::warn!(runtime, "{warning}");
    }
    let left_out = if outcome.left_out.is_empty() {
        None
    } else {
        Some(LeftOut {
            handlers: outcome.left_out.iter().map(|left_out| left_out.handler.clone()).collect(),
            message: Message::clipped(host::LeftOut::describe(&outcome.left_out)),
        })
    };
    let installed = outcome.installed.as_ref();
    let proof = installed.map(|proven| proof_now(&proven.revision, outcome.proof.clone()));
    Done { left_out, proof }
}

fn served(found: host::Served) -> Served {
    Served { proof: proof_now(&found.proven.revision, found.proof), proven: found.proven }
}

fn proof_now(revision: &Revision, handlers: Vec<HandlerProof>) -> Proof {
    // The API server stores whole seconds. With a finer time, the status would differ from what is
    // read back.
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
    Proof::new(revision.clone(), Time(now), handlers)
}

/// A wait for pods, in the form that the installer's state machine takes.
fn wait_for(blocker: &Blocker) -> Failure {
    let mut wait = Failure::new(Reason::PodsRunning, blocker);
    wait.handlers = blocker.handlers().to_vec();
    wait.resource = blocker.resource().cloned();
    wait.pods_to_replace =
        blocker.pods_to_replace().iter().filter_map(|pod| pod.parse().ok()).collect();
    wait
}

pub(crate) fn failure(error: &Error) -> Failure {
    let mut failure = Failure::new(error.reason(), error);
    failure.retry_after = error.retry_after();
    failure.missing = error.missing().cloned().map(Box::new);
    failure
}

/// Like [`failure`], and logs it: a wait as information, and anything else as an error.
fn logged(name: &Name, job: &str, error: &Error) -> Failure {
    if error.class() == ErrorClass::WaitForTurn {
        tracing::info!(runtime = name.as_str(), job, %error, "waiting");
    } else {
        tracing::error!(runtime = name.as_str(), job, %error, "failed");
    }
    failure(error)
}
