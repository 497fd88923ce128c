//! Runs one job of the installer's, on the node or on the API server.

use std::time::Instant;

use kube::Api;
use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::json;
use shimwright_api::{
    Assignment, Message, Name, NodeInstallationStatus, Pin, Proof, Reason, Revision,
    RuntimeRevision, State,
};
use shimwright_host::{
    self as host, CancellationToken, Change, ChangeResult, DevicePlugins, Host, Watch,
};
use shimwright_node_state::installer::{
    Done, Failure, Findings, Job, LeftOut, Outcome, Restart, Served,
};

use crate::failures::{failure, failure_of_job, now, wait_for};
use crate::probes::{ClusterProbes, REPORT_TIMEOUT};

const NO_RESULT: &str = "the installer has lost the result of the change; please report this";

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
    /// Since when each inspection has asked for another one soon.
    pub(crate) hurried_since: Option<Instant>,
}

impl Runner<'_> {
    /// Runs a job. Do not drop the future before it ends: a change in flight would be undone.
    pub(crate) async fn run(&mut self, job: Job) -> Outcome {
        let host = self.host;
        match job {
            Job::Report(status) => self.report(status).await,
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
            Job::Fetch(assignment) => Outcome::Fetched(self.fetch(&assignment).await),
            Job::Apply(batch) => Outcome::Applied(self.apply(&batch).await),
            Job::Repair(name, restart) => Outcome::Repaired(self.repair(&name, restart).await),
            Job::Verify(name, assigned) => {
                Outcome::Verified(self.verify(&name, assigned.as_ref()).await)
            }
            Job::Inspect(serving) => Outcome::Inspected(self.inspect(&serving).await),
        }
    }

    /// The node, with a new account for the logs of the next job.
    async fn recording_host(&self) -> Host {
        self.host.clone().recording_with_daemon_log().await
    }

    async fn report(&self, mut status: NodeInstallationStatus) -> Outcome {
        loop {
            let mut patch = json!({"metadata": {"uid": self.uid}, "status": status});
            // No job is under way, so no Pod is needed any more.
            patch["status"]["probes"] = json!(null);
            let patch = Patch::Merge(patch);
            let params = PatchParams::default();
            let write = self.api.patch_status(self.node, &params, &patch);
            let has_logs = status.runtimes.iter().any(|report| report.logs.is_some());
            match tokio::time::timeout(REPORT_TIMEOUT, write).await {
                Ok(Ok(stored)) => {
                    tracing::debug!(summary = ?status.summary, "reported");
                    return Outcome::Reported { generation: stored.metadata.generation };
                }
                // The assignments may leave the object little room, and logs must hold up no report.
                Ok(Err(error)) if has_logs && is_too_large(&error) => {
                    tracing::warn!(%error, "the report has no room for the logs of its failures");
                    for report in &mut status.runtimes {
                        report.logs = None;
                    }
                    continue;
                }
                Ok(Err(error)) => tracing::warn!(%error, "cannot report; trying again"),
                Err(error) => tracing::warn!(%error, "cannot report; trying again"),
            }
            return Outcome::NotReported;
        }
    }

    async fn fetch(&self, assignment: &Assignment) -> Result<Vec<Pin>, Failure> {
        let host = self.recording_host().await;
        match host.fetch(&change(assignment)).await {
            Ok(images) => Ok(images),
            Err(error) => Err(failure_of_job(&host, &assignment.name, "fetch", &error).await),
        }
    }

    async fn apply(&mut self, batch: &[Assignment]) -> Vec<Result<Done, Failure>> {
        let proven = batch.iter().filter(|assignment| assignment.proven_elsewhere);
        let proven = proven.map(|assignment| assignment.name.clone()).collect();
        let host = self.recording_host().await.with_proven_elsewhere(proven);
        let mut changes = Vec::new();
        // For each assignment, the failure that keeps it out of `changes`.
        let mut early_failures = Vec::new();
        for assignment in batch {
            let change = change(assignment);
            match self.plugins.make_way(self.host, &change).await {
                Ok(None) => {
                    changes.push(change);
                    early_failures.push(None);
                }
                Ok(Some(blocker)) => {
                    let runtime = assignment.name.as_str();
                    tracing::info!(runtime, job = "apply", %blocker, "waiting");
                    early_failures.push(Some(wait_for(&blocker)));
                }
                Err(error) => {
                    let failure = failure_of_job(&host, &assignment.name, "apply", &error).await;
                    early_failures.push(Some(failure));
                }
            }
        }
        // A change is finished even when the pod is told to stop: an undo would restart the daemon
        // again.
        let never = CancellationToken::new();
        let mut applied = host.apply_with(&changes, |_| {}, &never).await.map(Vec::into_iter);
        let mut results = Vec::new();
        for (assignment, early_failure) in batch.iter().zip(early_failures) {
            if let Some(failure) = early_failure {
                results.push(Err(failure));
                continue;
            }
            let name = &assignment.name;
            results.push(match applied.as_mut().map(Iterator::next) {
                Ok(Some(ChangeResult::Done(outcome))) => Ok(done(assignment, &outcome)),
                Ok(Some(ChangeResult::Blocked(blocker))) => {
                    tracing::info!(runtime = name.as_str(), job = "apply", %blocker, "waiting");
                    Err(wait_for(&blocker))
                }
                Ok(Some(ChangeResult::Failed(error))) => {
                    Err(failure_of_job(&host, name, "apply", &error).await)
                }
                Ok(None) => Err(Failure::new(Reason::NodeError, NO_RESULT)),
                Err(error) => Err(failure_of_job(&host, name, "apply", error).await),
            });
        }
        results
    }

    async fn repair(&self, name: &Name, restart: Restart) -> Result<Option<Served>, Failure> {
        let restart = match restart {
            Restart::Allowed => host::Restart::Allowed,
            Restart::Forbidden => host::Restart::Forbidden,
        };
        let runtime = name.as_str();
        let host = self.recording_host().await;
        match host.repair(name, restart).await {
            Ok(host::Repair::InPlace(found)) => {
                tracing::info!(runtime, revision = %found.proven.revision, "in place");
                Ok(Some(served(found)))
            }
            Ok(host::Repair::Blocked(blocker)) => {
                tracing::info!(runtime, job = "repair", error = %blocker, "waiting");
                Err(wait_for(&blocker))
            }
            Ok(host::Repair::NotRecorded) => Ok(None),
            Err(error) => Err(failure_of_job(&host, name, "repair", &error).await),
        }
    }

    async fn verify(
        &self,
        name: &Name,
        assigned: Option<&Revision>,
    ) -> Result<Option<Served>, Failure> {
        let host = self.recording_host().await;
        match host.verify(name, assigned).await {
            Ok(found) => Ok(found.map(served)),
            Err(error) => Err(failure_of_job(&host, name, "prove", &error).await),
        }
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
                self.watch_for_drift(inspection.watch);
                Findings {
                    drifted: inspection.drifted,
                    outgrown: inspection.outgrown,
                    older_pods: inspection.older_pods,
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot inspect the node");
                self.watch_for_drift(Watch::soon());
                Findings::default()
            }
        }
    }

    fn watch_for_drift(&mut self, mut watch: Watch) {
        if watch.is_hurried() {
            watch.back_off(self.hurried_since.get_or_insert_with(Instant::now).elapsed());
        } else {
            self.hurried_since = None;
        }
        self.drift = Some(watch);
    }
}

/// Whether a write was refused for its size. The API server passes etcd's limits on as internal errors,
/// which only their text tells apart.
fn is_too_large(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    status.code == 413
        || status.message.contains("request is too large")
        || status.message.contains("larger than max")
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
    let proof =
        installed.map(|proven| Proof::new(proven.revision.clone(), now(), outcome.proof.clone()));
    Done { left_out, proof }
}

fn served(found: host::Served) -> Served {
    let proof = Proof::new(found.proven.revision.clone(), now(), found.proof);
    Served { proof, proven: found.proven }
}
