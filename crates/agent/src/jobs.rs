//! Runs one job of the installer's, on the node or on the API server.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::json;
use shimwright_api::{
    Assignment, HandlerProof, Message, Name, NodeInstallationStatus, Proof, Revision, State,
};
use shimwright_host::{self as host, Change, DevicePlugins, Error, Host, Watch};
use shimwright_node_state::installer::{
    Done, Failure, Findings, Job, LeftOut, Outcome, Restart, Served,
};

use crate::probes::ClusterProbes;

pub(crate) const REPORT_TIMEOUT: Duration = Duration::from_secs(10);

/// What jobs act on.
pub(crate) struct Runner<'a> {
    pub(crate) host: &'a Host,
    pub(crate) api: &'a Api<DynamicObject>,
    pub(crate) node: &'a str,
    /// The NodeInstallation's. It keeps a report off a new object of the same name.
    pub(crate) uid: Option<String>,
    pub(crate) probes: &'a ClusterProbes,
    pub(crate) plugins: DevicePlugins,
    /// Tells when the last inspection is out of date.
    pub(crate) drift: Option<Watch>,
}

impl Runner<'_> {
    /// Do not drop the future before it ends: a change in flight would stay unproven.
    pub(crate) async fn run(&mut self, job: Job) -> Outcome {
        let host = self.host;
        match job {
            Job::Report(status) => self.report(&status).await,
            Job::CheckRequirements(orders) => {
                let result = host.ensure_eligible(&orders.name, &orders.payload).await;
                Outcome::Checked(result.map_err(|error| failure(&error)))
            }
            Job::CheckPods(orders) => {
                let result = host.ensure_no_pods_block(&change(&orders)).await;
                Outcome::Checked(result.map_err(|error| failure(&error)))
            }
            Job::Fetch(orders) => {
                let result = host.fetch(&change(&orders)).await;
                Outcome::Fetched(result.map_err(|error| logged(&orders.name, "fetch", &error)))
            }
            Job::Apply(batch) => Outcome::Applied(self.apply(&batch).await),
            Job::Repair(name, restart) => Outcome::Repaired(self.repair(&name, restart).await),
            Job::Verify(name, ordered) => {
                Outcome::Verified(self.verify(&name, ordered.as_ref()).await)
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
        let mut ways = Vec::new();
        for orders in batch {
            ways.push(self.make_way(change(orders)).await);
        }
        let changes = Vec::from_iter(ways.iter().flatten().cloned());
        let applied = self.host.apply(&changes).await;
        let mut position = 0;
        let mut results = Vec::new();
        for (orders, way) in batch.iter().zip(&ways) {
            let result = way.as_ref().and_then(|_| {
                position += 1;
                applied.as_ref()?[position - 1].as_ref()
            });
            results.push(match result {
                Ok(outcome) => Ok(done(orders, outcome)),
                Err(error) => Err(logged(&orders.name, "apply", error)),
            });
        }
        results
    }

    /// Withdraws a resource that no pod may hold during the change, once the files have proved usable.
    async fn make_way(&mut self, change: Change) -> Result<Change, Error> {
        if self.host.needs_resource_withdrawn(&change) {
            self.host.fetch(&change).await?;
            self.plugins.withdraw(change.name());
        }
        Ok(change)
    }

    async fn repair(&self, name: &Name, restart: Restart) -> Result<Option<Served>, Failure> {
        let restart = match restart {
            Restart::Allowed => host::Restart::Allowed,
            Restart::Forbidden => host::Restart::Forbidden,
        };
        let result = self.host.repair(name, restart).await;
        if let Ok(Some(found)) = &result {
            tracing::info!(runtime = name.as_str(), revision = %found.proven.revision, "in place");
        }
        result.map(|found| found.map(served)).map_err(|error| logged(name, "repair", &error))
    }

    async fn verify(
        &self,
        name: &Name,
        ordered: Option<&Revision>,
    ) -> Result<Option<Served>, Failure> {
        let result = self.host.verify(name, ordered).await;
        result.map(|found| found.map(served)).map_err(|error| logged(name, "prove", &error))
    }

    async fn inspect(&mut self, serving: &[(Name, Revision)]) -> Findings {
        // The kernel allows few inotify instances, so the last one goes first.
        self.drift = None;
        self.host.expire_downloads();
        match self.host.inspect(serving).await {
            Ok(inspection) => {
                for (name, how) in &inspection.drifted {
                    tracing::warn!(runtime = name.as_str(), how, "drifted");
                }
                self.drift = Some(inspection.watch);
                Findings { drifted: inspection.drifted, outgrown: inspection.outgrown }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot inspect the node");
                self.drift = Some(Watch::soon());
                Findings::default()
            }
        }
    }
}

fn change(orders: &Assignment) -> Change {
    match orders.state {
        State::Present => Change::Install(orders.name.clone(), (*orders.payload).clone()),
        State::Absent => Change::Remove(orders.name.clone()),
    }
}

fn done(orders: &Assignment, outcome: &host::Outcome) -> Done {
    let (runtime, revision) = (orders.name.as_str(), &orders.revision);
    tracing::info!(runtime, %revision, action = ?outcome.action, outcome.restarted, "done");
    let left_out = (!outcome.left_out.is_empty()).then(|| LeftOut {
        handlers: outcome.left_out.iter().map(|left_out| left_out.handler.clone()).collect(),
        message: Message::clipped(host::LeftOut::describe(&outcome.left_out)),
    });
    let installed = outcome.installed.as_ref();
    let proof = installed.map(|proven| proof_now(&proven.revision, outcome.proof.clone()));
    Done { left_out, proof }
}

fn served(found: host::Served) -> Served {
    Served { proof: proof_now(&found.proven.revision, found.proof), proven: found.proven }
}

fn proof_now(revision: &Revision, handlers: Vec<HandlerProof>) -> Proof {
    // The API server stores whole seconds, and a status must equal what it reads back as.
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
    Proof::new(revision.clone(), Time(now), handlers)
}

pub(crate) fn failure(error: &Error) -> Failure {
    let mut failure = Failure::new(error.reason(), error);
    failure.retry_after = error.retry_after();
    match error {
        Error::PodsRunning { handlers, .. } | Error::Handover { handlers, .. } => {
            failure.handlers.clone_from(handlers);
        }
        Error::ResourceInUse { resource, .. } => failure.resource = Some(resource.clone()),
        _ => {}
    }
    failure
}

fn logged(name: &Name, job: &str, error: &Error) -> Failure {
    use shimwright_api::Reason::{Drifted, PodsRunning};

    if matches!(error.reason(), Drifted | PodsRunning) {
        tracing::info!(runtime = name.as_str(), job, %error, "waiting");
    } else {
        tracing::error!(runtime = name.as_str(), job, %error, "failed");
    }
    failure(error)
}
