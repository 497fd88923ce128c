//! Runs the Jobs of the dry runs, and deletes each one however it ends.

use std::io;
use std::time::Duration;

use futures::future::{LocalBoxFuture, Shared};
use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, PodTemplateSpec};
use kube::api::{DeleteParams, ListParams, LogParams, PostParams};
use kube::{Api, ResourceExt};
use shimwright_api::{DryRunReport, DryRunRequest};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::job::{self, JobError};
use crate::cluster::{Cluster, component};
use crate::output;

/// How many Jobs run at once.
const AT_ONCE: usize = 8;
const LOOK_AGAIN: Duration = Duration::from_millis(500);
/// How long a Job's creation or deletion may take. Ctrl-C cuts neither short, or a Job could stay.
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);
/// The most that is read of what a node prints.
const MAX_LOG_BYTES: i64 = 8 << 20;

/// A dry run that is to be made.
pub(super) struct Question<'a> {
    pub(super) node: &'a str,
    pub(super) request: DryRunRequest,
}

/// Why a dry run gave no report.
#[derive(Debug, thiserror::Error)]
pub(super) enum DryRunError {
    #[error("cannot {step}: {}", explain(.cause))]
    Request {
        step: &'static str,
        #[source]
        cause: Box<kube::Error>,
    },
    #[error("cannot {0}: the API server did not answer in time")]
    NoAnswer(&'static str),
    #[error(
        "the namespace {0} has no DaemonSet of installers; `shimwright doctor` checks the chart"
    )]
    NoDaemonSet(String),
    #[error("cannot listen for Ctrl-C, so no Job was started: {0}")]
    Signals(#[source] io::Error),
    #[error(transparent)]
    Job(#[from] JobError),
    #[error("the node did not answer within {}; raise --timeout, or name another node with --node", humantime::format_duration(*.0))]
    TimeUp(Duration),
    #[error("the dry run was interrupted")]
    Interrupted,
}

fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.code == 403 => format!(
            "{}; a config diff needs the rights that the manual's page on security lists",
            status.message
        ),
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

fn failed_to(step: &'static str) -> impl FnOnce(kube::Error) -> DryRunError {
    move |cause| DryRunError::Request { step, cause: Box::new(cause) }
}

/// Why the dry runs that are still under way are given up.
#[derive(Clone, Copy, PartialEq)]
enum Stop {
    Interrupted,
    TimeUp,
}

/// Gives one result for each question, in order. All of them together take at most `limit`, and the
/// time to delete their Jobs. Fails as a whole if no Job can be made, or on Ctrl-C.
pub(super) async fn ask_all(
    cluster: &Cluster,
    namespace: &str,
    questions: &[Question<'_>],
    limit: Duration,
) -> Result<Vec<Result<DryRunReport, DryRunError>>, DryRunError> {
    let client = &cluster.client;
    let daemon_sets = Api::<DaemonSet>::namespaced(client.clone(), namespace);
    let listed = daemon_sets.list(&component("installer")).await;
    let mut listed = listed.map_err(failed_to("read the installers' DaemonSet"))?;
    let Some(installers) = listed.items.pop().and_then(|daemon_set| daemon_set.spec) else {
        return Err(DryRunError::NoDaemonSet(namespace.to_owned()));
    };
    let runner = Runner {
        jobs: Api::namespaced(client.clone(), namespace),
        pods: Api::namespaced(client.clone(), namespace),
        events: Api::namespaced(client.clone(), namespace),
        template: installers.template,
        limit,
        stop: stop_after(limit).map_err(DryRunError::Signals)?.shared(),
    };
    let runner = &runner;
    // The answers are taken as they come, so that a slow node holds up only its own place.
    let asked = questions
        .iter()
        .enumerate()
        .map(|(index, question)| async move { (index, runner.ask(question).await) });
    let mut answers: Vec<_> = stream::iter(asked).buffer_unordered(AT_ONCE).collect().await;
    if runner.stop.clone().now_or_never() == Some(Stop::Interrupted) {
        return Err(DryRunError::Interrupted);
    }
    answers.sort_by_key(|(index, _)| *index);
    Ok(answers.into_iter().map(|(_, answer)| answer).collect())
}

/// Ends after `limit`, or at SIGINT or SIGTERM. Those signals no longer end the process.
fn stop_after(limit: Duration) -> io::Result<LocalBoxFuture<'static, Stop>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async move {
        tokio::select! {
            _ = interrupt.recv() => Stop::Interrupted,
            _ = terminate.recv() => Stop::Interrupted,
            () = sleep(limit) => Stop::TimeUp,
        }
    };
    Ok(stop.boxed_local())
}

struct Runner {
    jobs: Api<Job>,
    pods: Api<Pod>,
    events: Api<Event>,
    /// The template of the installers' DaemonSet.
    template: PodTemplateSpec,
    limit: Duration,
    stop: Shared<LocalBoxFuture<'static, Stop>>,
}

impl Runner {
    async fn ask(&self, question: &Question<'_>) -> Result<DryRunReport, DryRunError> {
        if let Some(stop) = self.stop.clone().now_or_never() {
            return Err(self.error_of(stop));
        }
        let job = job::describe(&self.template, question.node, &question.request, self.limit)?;
        let params = PostParams::default();
        let creation = write("create the dry run's Job", self.jobs.create(&params, &job));
        let name = creation.await?.name_any();
        let answer = tokio::select! {
            answer = self.report_of(&name) => answer,
            stop = self.stop.clone() => Err(self.error_of(stop)),
        };
        // Unless a deletion says otherwise, the API server leaves a Job's pod behind.
        let params = DeleteParams::background();
        if let Err(error) = write("delete it", self.jobs.delete(&name, &params)).await {
            output::note(format_args!(
                "the Job {name} stays until a minute after its end: {error}"
            ));
        }
        answer
    }

    fn error_of(&self, stop: Stop) -> DryRunError {
        match stop {
            Stop::Interrupted => DryRunError::Interrupted,
            Stop::TimeUp => DryRunError::TimeUp(self.limit),
        }
    }

    /// Waits until the Job's pod has ended, and reads its log.
    async fn report_of(&self, job_name: &str) -> Result<DryRunReport, DryRunError> {
        let of_job =
            ListParams::default().labels(&format!("batch.kubernetes.io/job-name={job_name}"));
        loop {
            sleep(LOOK_AGAIN).await;
            let pods =
                self.pods.list(&of_job).await.map_err(failed_to("find the dry run's pod"))?;
            let Some(pod) = pods.items.first() else {
                if let Some(message) = self.why_no_pod(job_name).await {
                    return Err(JobError::of_refused_pod(message).into());
                }
                continue;
            };
            if let Some(ending) = job::ending(pod)? {
                let params = LogParams {
                    container: Some(job::CONTAINER.to_owned()),
                    limit_bytes: Some(MAX_LOG_BYTES),
                    ..LogParams::default()
                };
                let log = self.pods.logs(&pod.name_any(), &params).await;
                let log = log.map_err(failed_to("read the dry run's log"))?;
                return Ok(job::read_report(ending, &log)?);
            }
        }
    }

    /// Why the Job's controller could not create the pod, as an Event tells. For a user who may not
    /// list Events, the dry run runs out of time instead.
    async fn why_no_pod(&self, job_name: &str) -> Option<String> {
        let fields = format!("involvedObject.name={job_name},reason=FailedCreate");
        let mut events = self.events.list(&ListParams::default().fields(&fields)).await.ok()?;
        events.items.pop()?.message
    }
}

async fn write<T>(
    step: &'static str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, DryRunError> {
    match timeout(WRITE_TIMEOUT, request).await {
        Ok(answer) => answer.map_err(failed_to(step)),
        Err(_) => Err(DryRunError::NoAnswer(step)),
    }
}
