//! The Jobs of a runtime's own `jobs`: what one looks like, and how it stands.
//!
//! These Jobs name their runtime in a label, and not as their owner. In a foreground deletion, which
//! Argo CD makes, the garbage collector would delete an owned `afterLastNode` as soon as it appeared.

use std::collections::BTreeMap;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};
use shimwright_api::{ClusterJob, labels};
use shimwright_node_state::fleet::{self, JobRequest, JobState, PresentJob, RuntimePlan};

use crate::reconcile::pod_text::literal;
use crate::settings::Names;
use crate::watch::cluster::Cluster;
use crate::watch::objects::{RawRuntime, is_owned_by};
use crate::write::request::Write;

const CONTAINER: &str = "job";

fn is_for(job: &Job, runtime: &RawRuntime) -> bool {
    job.labels().get(labels::JOB_OF).is_some_and(|uid| runtime.metadata.uid.as_ref() == Some(uid))
}

/// Whether a pod belongs to one of the runtime's own jobs, and has not ended. This goes by the
/// runtime's name and not its uid, since the jobs of a recreated NodeRuntime work on the same
/// things.
fn is_live_pod_of(pod: &Pod, runtime: &RawRuntime) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.labels().contains_key(labels::JOB_OF)
        && pod.labels().get(labels::RUNTIME) == runtime.metadata.name.as_ref()
        && !matches!(phase, Some("Succeeded" | "Failed"))
}

/// Fills in `runtime` with the state of the Jobs for `object`'s own `jobs`.
pub(crate) fn observe(cluster: &Cluster, object: &RawRuntime, runtime: &mut fleet::Runtime) {
    if let Some(status) = &object.status {
        runtime.jobs.prepared_by.clone_from(&status.prepared_by);
        runtime.jobs.needs_cleanup = status.needs_cleanup;
    }
    let live_pod = cluster.build_pods.values().find(|pod| is_live_pod_of(pod, object));
    runtime.jobs.live_pod = live_pod.map(|pod| pod.name_any());
    for job in cluster.jobs.values().filter(|job| is_for(job, object)) {
        let pods = cluster.build_pods.values().filter(|pod| is_owned_by(*pod, job));
        let state = state(job, pods.max_by_key(|pod| pod.creation_timestamp()));
        let retry = job.annotations().get(labels::RETRY).and_then(|retry| retry.parse().ok());
        runtime.jobs.present.insert(job.name_any(), PresentJob { state, retry });
    }
}

/// The state of a Job. Its log is never quoted, since that may show a cloud's credentials.
fn state(job: &Job, pod: Option<&Pod>) -> JobState {
    let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    for condition in conditions.filter(|condition| condition.status == "True") {
        match condition.type_.as_str() {
            "Complete" => return JobState::Succeeded,
            "Failed" if condition.reason.as_deref() == Some("DeadlineExceeded") => {
                return JobState::Failed("it ran for longer than its timeout".to_owned());
            }
            "Failed" => {
                let end = pod.and_then(container_state).and_then(|state| state.terminated.as_ref());
                return JobState::Failed(match end {
                    Some(end) => describe_end(end),
                    None => "its pod failed".to_owned(),
                });
            }
            _ => {}
        }
    }
    JobState::Running(match pod {
        Some(pod) => why_waiting(pod),
        None => Some("it has no pod yet; if that lasts, see its Events".to_owned()),
    })
}

/// Says how a container ended. Its message is quoted only if it never started: the message is then
/// the daemon's own, and cannot hold the container's output.
fn describe_end(end: &ContainerStateTerminated) -> String {
    match (end.reason.as_deref(), &end.message) {
        (Some("StartError"), Some(message)) => format!("it could not start: {message}"),
        (Some("Error") | None, _) => format!("it exited with {}", end.exit_code),
        (Some(reason), _) => format!("it exited with {} ({reason})", end.exit_code),
    }
}

fn container_state(pod: &Pod) -> Option<&ContainerState> {
    let mut containers = pod.status.as_ref()?.container_statuses.as_ref()?.iter();
    containers.find(|container| container.name == CONTAINER)?.state.as_ref()
}

fn why_waiting(pod: &Pod) -> Option<String> {
    if let Some(state) = container_state(pod) {
        return state.waiting.as_ref()?.message.clone();
    }
    let mut conditions = pod.status.as_ref()?.conditions.as_ref()?.iter();
    conditions.find(|condition| condition.type_ == "PodScheduled")?.message.clone()
}

/// The writes that a runtime's plan asks for.
pub(crate) fn writes(
    cluster: &Cluster,
    object: &RawRuntime,
    plan: &RuntimePlan<'_>,
    names: &Names,
) -> Vec<Write> {
    let ended = plan.jobs.delete.iter().filter_map(|name| cluster.jobs.get(name));
    let mut writes = Vec::from_iter(ended.map(|job| Write::EndJob(job.clone().into())));
    if let Some(request) = &plan.jobs.create {
        match describe(object, request, names) {
            Ok(job) => writes.push(Write::StartJob(job.into())),
            Err(error) => tracing::error!(job = request.name, %error, "cannot describe it"),
        }
    }
    writes
}

/// The writes that delete the Jobs whose NodeRuntime is gone.
pub(crate) fn leftovers(cluster: &Cluster) -> Vec<Write> {
    let is_left_over = |job: &&Job| {
        job.labels().contains_key(labels::JOB_OF)
            && !cluster.runtimes.values().any(|runtime| is_for(job, runtime))
    };
    cluster
        .jobs
        .values()
        .filter(is_left_over)
        .map(|job| Write::EndJob(job.clone().into()))
        .collect()
}

fn describe(
    runtime: &RawRuntime,
    request: &JobRequest<'_>,
    names: &Names,
) -> serde_json::Result<Job> {
    let job = request.job;
    let own_labels = json!({labels::RUNTIME: runtime.name_any(), labels::JOB_OF: runtime.uid()});
    let annotations = BTreeMap::from_iter(runtime.annotations().get_key_value(labels::RETRY));
    let mut selector = BTreeMap::from([("kubernetes.io/os", "linux")]);
    selector.extend(job.node_selector.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    let account = job.service_account_name.as_ref().map(|account| account.as_str());
    // A Job may hold a cloud's credentials, so it keeps off the nodes that run sandboxes if it can.
    let has_no_runtime =
        json!({"matchExpressions": [{"key": labels::INSTALLER, "operator": "DoesNotExist"}]});
    let pod = json!({
        "restartPolicy": "Never",
        "serviceAccountName": account.unwrap_or(names.builder.as_str()),
        "automountServiceAccountToken": account.is_some(),
        "enableServiceLinks": false,
        "nodeSelector": selector,
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "preference": has_no_runtime},
        ]}},
        "tolerations": tolerations(runtime),
        "containers": [container(job)],
    });
    // A pod that a drain evicts does not count as a failure of the Job.
    let disruption = json!({"type": "DisruptionTarget", "status": "True"});
    serde_json::from_value(json!({
        "metadata": {"name": request.name, "labels": own_labels, "annotations": annotations},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": job.timeout().as_secs(),
            "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [disruption]}]},
            "template": {
                // A service mesh must add no sidecar, which would keep the Job from ever ending.
                "metadata": {
                    "labels": own_labels,
                    "annotations": {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"},
                },
                "spec": pod,
            },
        },
    }))
}

/// Tolerations for the runtime's startup taints. Every node may carry one of those, and keeps it
/// until the Job has succeeded.
fn tolerations(runtime: &RawRuntime) -> Vec<Value> {
    let taints = runtime.spec["scheduling"]["startupTaints"].as_array().into_iter().flatten();
    taints.map(|key| json!({"key": key, "operator": "Exists"})).collect()
}

fn container(job: &ClusterJob) -> Value {
    let command = Vec::from_iter(job.command.iter().map(|word| literal(word.as_str())));
    let env =
        job.env.iter().map(|(name, value)| json!({"name": name, "value": literal(value.as_str())}));
    let secrets = job.secret_ref.iter().map(|name| json!({"secretRef": {"name": name}}));
    let mut container = json!({
        "name": CONTAINER,
        "image": job.image,
        "command": command,
        "env": Vec::from_iter(env),
        "envFrom": Vec::from_iter(secrets),
    });
    if job.privileged {
        container["securityContext"] = json!({"privileged": true, "runAsUser": 0});
    }
    container
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;
    use kube::runtime::watcher::Event::Apply;
    use shimwright_node_state::fleet::Reservations;

    use super::*;
    use crate::reconcile::observations::Observations;
    use crate::reconcile::pass::{Pass, pass};
    use crate::settings::Settings;

    fn runtime(jobs: Value) -> Value {
        json!({
            "apiVersion": "shimwright.dev/v1alpha1", "kind": "NodeRuntime",
            "metadata": {"name": "vm", "uid": "new", "finalizers": [labels::FINALIZER]},
            "spec": {"classes": [{"name": "vm", "existing": {}}], "jobs": jobs},
        })
    }

    fn pass_over(runtime: &Value, pod: Option<Value>) -> Pass {
        let mut cluster = Cluster::default();
        cluster.runtimes.observe(Apply(serde_json::from_value(runtime.clone()).unwrap()));
        if let Some(pod) = pod {
            cluster.build_pods.observe(Apply(serde_json::from_value(pod).unwrap()));
        }
        let settings = Settings::new("shimwright", "a");
        let mut reservations = Reservations::default();
        pass(
            &settings,
            &cluster,
            &mut reservations,
            &Observations::default(),
            Timestamp::UNIX_EPOCH,
        )
    }

    #[test]
    fn a_job_waits_for_the_pod_of_an_earlier_runtime_of_its_name() {
        let runtime = runtime(json!({"beforeFirstNode": {"image": "make"}}));
        for (phase, starts) in [("Running", false), ("Failed", true)] {
            let own_labels = json!({labels::RUNTIME: "vm", labels::JOB_OF: "old"});
            let pod = json!({"metadata": {"name": "p", "labels": own_labels}, "status": {"phase": phase}});
            let chains = pass_over(&runtime, Some(pod)).chains;
            let is_start = |write: &Write| matches!(write, Write::StartJob(_));
            assert_eq!(chains.iter().flatten().any(is_start), starts, "{phase}");
        }
    }

    #[test]
    fn a_typo_in_the_last_job_holds_the_deletion_of_a_runtime_that_has_begun() {
        let mut runtime = runtime(json!({"afterLastNode": {"image": "a", "env": {"A-B": "c"}}}));
        runtime["metadata"]["deletionTimestamp"] = json!("1970-01-01T00:00:00Z");
        for has_begun in [false, true] {
            runtime["status"] = json!({"needsCleanup": has_begun});
            let Pass { chains, statuses, .. } = pass_over(&runtime, None);
            let is_release = |write: &Write| matches!(write, Write::Finalizers(_));
            assert_eq!(chains.iter().flatten().any(is_release), !has_begun);
            let message = &statuses[0].1.conditions[0].message;
            assert_eq!(message.starts_with("jobs.afterLastNode.env"), has_begun, "{message}");
        }
    }

    #[test]
    fn only_a_container_that_never_started_has_its_message_quoted() {
        for (reason, words) in [
            ("StartError", "it could not start: text"),
            ("Error", "it exited with 137"),
            ("OOMKilled", "it exited with 137 (OOMKilled)"),
        ] {
            let end = json!({"exitCode": 137, "reason": reason, "message": "text"});
            assert_eq!(describe_end(&serde_json::from_value(end).unwrap()), words);
        }
    }
}
