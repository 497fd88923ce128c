//! The Job that makes a dry run on one node, and how its outcome is read.
//!
//! A Job is used, and not an exec into the installer's pod, because a node has no such pod before its
//! first runtime. The Job also has a memory limit of its own, so it cannot get an installer killed in
//! the middle of a change. And the cluster removes it even if this command is killed.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{
    Affinity, Container, ContainerStateTerminated, EnvVar, NodeAffinity, NodeSelector,
    NodeSelectorRequirement, NodeSelectorTerm, Pod, PodSpec, PodTemplateSpec,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use shimwright_api::{DryRunReport, DryRunRequest};
use shimwright_controller::Names;

/// The installer's container, in the DaemonSet and in the Job.
pub(super) const CONTAINER: &str = "installer";
/// How long the cluster keeps a Job that has ended, if this command does not delete it.
const KEPT_SECONDS: i32 = 60;
/// The reasons for which a container waits, and that more waiting is unlikely to cure.
const LASTING_WAITS: [&str; 4] =
    ["CreateContainerConfigError", "ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName"];

/// Why a Job gave no report.
#[derive(Debug, thiserror::Error)]
pub(super) enum JobError {
    #[error(
        "the installers' DaemonSet has no container named {CONTAINER}; install the chart again"
    )]
    NoContainer,
    #[error("the installer is too old for a dry run; upgrade the chart to this command's release")]
    OldInstaller,
    #[error("the dry run's pod was refused: {0}")]
    PodRefused(String),
    #[error("the dry run's pod cannot run there: {0}; name another node with --node")]
    PodCannotRun(String),
    #[error("the dry run used more memory than the chart's installer.resources allow")]
    OutOfMemory,
    #[error("the node's installer says: {0}")]
    Failed(String),
    #[error("the installer's answer cannot be read; use the command of the chart's release")]
    Unreadable,
}

impl JobError {
    /// The error for the message with which the Job's controller failed to create the pod.
    pub(super) fn of_refused_pod(message: String) -> Self {
        // Every chart whose installer has a dry run also has this PriorityClass.
        if message.contains(&format!("no PriorityClass with name {}", Names::default().probe)) {
            Self::OldInstaller
        } else {
            Self::PodRefused(message)
        }
    }
}

/// The Job for a dry run on `node`. Its pod is made from the `installer` DaemonSet's template, so
/// it has the agent's image, flags and view of the node.
pub(super) fn describe(
    installer: &PodTemplateSpec,
    node: &str,
    request: &DryRunRequest,
    deadline: Duration,
) -> Result<Job, JobError> {
    let original = installer.spec.clone().unwrap_or_default();
    let agent = original.containers.iter().find(|container| container.name == CONTAINER);
    let container = dry_run_container(agent.ok_or(JobError::NoContainer)?.clone(), request);
    let pod = PodSpec {
        containers: vec![container],
        // The pod goes through the scheduler, at a priority that never preempts. With `nodeName` it
        // could take room that was promised to another pod.
        affinity: Some(only_on(node)),
        node_selector: None,
        priority_class_name: Some(Names::default().probe),
        // The pod keeps the installers' account, which OpenShift allows to be privileged, and gets
        // no token of it.
        automount_service_account_token: Some(false),
        restart_policy: Some("Never".to_owned()),
        termination_grace_period_seconds: Some(0),
        ..original
    };
    let ObjectMeta { labels, annotations, .. } = installer.metadata.clone().unwrap_or_default();
    let (mut labels, mut annotations) =
        (labels.unwrap_or_default(), annotations.unwrap_or_default());
    // With the installer's own labels the DaemonSet would claim the pod, and a GitOps tool the Job.
    labels.insert("app.kubernetes.io/component".to_owned(), "plan".to_owned());
    labels.remove("app.kubernetes.io/instance");
    labels.remove("app.kubernetes.io/managed-by");
    labels.insert("sidecar.istio.io/inject".to_owned(), "false".to_owned());
    annotations.insert("linkerd.io/inject".to_owned(), "disabled".to_owned());
    let of_pod = ObjectMeta {
        labels: Some(labels.clone()),
        annotations: Some(annotations),
        ..ObjectMeta::default()
    };
    Ok(Job {
        metadata: ObjectMeta {
            generate_name: Some("shimwright-plan-".to_owned()),
            labels: Some(labels),
            ..ObjectMeta::default()
        },
        spec: Some(JobSpec {
            template: PodTemplateSpec { metadata: Some(of_pod), spec: Some(pod) },
            backoff_limit: Some(0),
            active_deadline_seconds: Some(
                i32::try_from(deadline.as_secs()).unwrap_or(i32::MAX).max(1).into(),
            ),
            ttl_seconds_after_finished: Some(KEPT_SECONDS),
            ..JobSpec::default()
        }),
        status: None,
    })
}

fn dry_run_container(mut agent: Container, request: &DryRunRequest) -> Container {
    // An installer that does not know the flag refuses to start, so it never acts as an agent.
    agent.args.get_or_insert_default().push(DryRunRequest::FLAG.to_owned());
    for (name, value) in request.to_variables() {
        // Each `$` is doubled, or Kubernetes would expand a `$(NAME)` and halve a `$$`.
        let value = Some(value.replace('$', "$$"));
        agent.env.get_or_insert_default().push(EnvVar { name, value, value_from: None });
    }
    // The pod requests nothing, so that it fits on a node whose memory is all promised.
    let nothing = ["cpu", "memory"].map(|name| (name.to_owned(), Quantity("0".to_owned())));
    agent.resources.get_or_insert_default().requests = Some(BTreeMap::from(nothing));
    Container {
        ports: None,
        liveness_probe: None,
        readiness_probe: None,
        startup_probe: None,
        ..agent
    }
}

fn only_on(node: &str) -> Affinity {
    let by_name = NodeSelectorRequirement {
        key: "metadata.name".to_owned(),
        operator: "In".to_owned(),
        values: Some(vec![node.to_owned()]),
    };
    let term = NodeSelectorTerm { match_fields: Some(vec![by_name]), match_expressions: None };
    let required = NodeSelector { node_selector_terms: vec![term] };
    let node_affinity = NodeAffinity {
        required_during_scheduling_ignored_during_execution: Some(required),
        ..NodeAffinity::default()
    };
    Affinity { node_affinity: Some(node_affinity), ..Affinity::default() }
}

/// How the dry run's container has ended. `None` while it may yet start, or still runs.
pub(super) fn ending(pod: &Pod) -> Result<Option<&ContainerStateTerminated>, JobError> {
    let Some(status) = &pod.status else { return Ok(None) };
    let cannot_run = |why: &Option<String>| {
        JobError::PodCannotRun(why.clone().unwrap_or_else(|| "no reason was given".to_owned()))
    };
    let mut containers = status.container_statuses.iter().flatten();
    let container = containers.find(|container| container.name == CONTAINER);
    let state = container.and_then(|container| container.state.as_ref());
    // A kubelet that refuses or evicts the pod says why only for the pod as a whole.
    if status.phase.as_deref() == Some("Failed") && status.message.is_some() {
        return Err(cannot_run(&status.message));
    }
    if let Some(waiting) = state.and_then(|state| state.waiting.as_ref())
        && LASTING_WAITS.contains(&waiting.reason.as_deref().unwrap_or_default())
    {
        return Err(cannot_run(&waiting.message));
    }
    for condition in status.conditions.iter().flatten() {
        if condition.reason.as_deref() == Some("Unschedulable") {
            return Err(cannot_run(&condition.message));
        }
    }
    Ok(state.and_then(|state| state.terminated.as_ref()))
}

/// The report in the `log` of a container that has ended.
pub(super) fn read_report(
    ending: &ContainerStateTerminated,
    log: &str,
) -> Result<DryRunReport, JobError> {
    if ending.exit_code == 0 {
        let report = log.lines().rev().find_map(|line| serde_json::from_str(line).ok());
        return report.ok_or(JobError::Unreadable);
    }
    if ending.reason.as_deref() == Some("OOMKilled") {
        return Err(JobError::OutOfMemory);
    }
    if log.contains(&format!("unexpected argument '{}'", DryRunRequest::FLAG)) {
        return Err(JobError::OldInstaller);
    }
    let said = log.trim().trim_start_matches("error: ");
    if said.is_empty() {
        let exit = format!("it ended with the exit status {}", ending.exit_code);
        return Err(JobError::PodCannotRun(ending.message.clone().unwrap_or(exit)));
    }
    Err(JobError::Failed(said.to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn job() -> Value {
        let template = json!({
            "metadata": {"labels": {"app.kubernetes.io/component": "installer", "team": "ours"}},
            "spec": {
                "nodeSelector": {"shimwright.dev/installer": "true"},
                "priorityClassName": "system-node-critical",
                "hostPID": true,
                "containers": [{
                    "name": "installer",
                    "args": ["agent", "--host-root=/host", "--install-root=/data"],
                    "resources": {"requests": {"memory": "16Mi"}, "limits": {"memory": "512Mi"}},
                    "livenessProbe": {"httpGet": {"port": "probes"}},
                }],
            },
        });
        let payload = json!({"hostFiles": [{"path": "/etc/motd", "content": "$(NODE_NAME)"}]});
        let payload = serde_json::from_value(payload).unwrap();
        let request = DryRunRequest::new("a".parse().unwrap(), Some(payload));
        let template = serde_json::from_value(template).unwrap();
        json!(describe(&template, "n1", &request, Duration::from_secs(90)).unwrap())
    }

    #[test]
    fn the_job_sees_the_node_as_the_agent_does() {
        let pod = job()["spec"]["template"]["spec"].take();
        let container = &pod["containers"][0];
        assert_eq!(pod["hostPID"], true);
        assert_eq!(
            container["args"],
            json!(["agent", "--host-root=/host", "--install-root=/data", "--dry-run"])
        );
        assert!(container["env"][0]["value"].as_str().unwrap().contains("\"$$(NODE_NAME)\""));
        assert!(pod["nodeSelector"].is_null() && container["livenessProbe"].is_null());
    }

    #[test]
    fn the_job_takes_nothing_from_other_pods_and_goes_by_itself() {
        let spec = job()["spec"].take();
        let pod = &spec["template"]["spec"];
        assert_eq!(spec["activeDeadlineSeconds"], 90);
        assert_eq!(spec["ttlSecondsAfterFinished"], 60);
        assert_eq!(spec["template"]["metadata"]["labels"]["app.kubernetes.io/component"], "plan");
        assert_eq!(pod["priorityClassName"], "shimwright-probe");
        assert_eq!(pod["automountServiceAccountToken"], false);
        assert_eq!(
            pod["containers"][0]["resources"],
            json!({"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "512Mi"}})
        );
    }

    #[test]
    fn a_pod_that_cannot_run_is_not_waited_for() {
        let with_state = |state: Value| {
            json!({"containerStatuses": [{
                "name": "installer", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state,
            }]})
        };
        let has_ended = |status: Value| {
            let pod: Pod = serde_json::from_value(json!({"status": status})).unwrap();
            ending(&pod).map(|ending| ending.is_some()).ok()
        };
        let full = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        assert_eq!(has_ended(json!({"conditions": [full]})), None);
        assert_eq!(has_ended(json!({"phase": "Failed", "message": "evicted"})), None);
        assert_eq!(has_ended(with_state(json!({"waiting": {"reason": "ImagePullBackOff"}}))), None);
        assert_eq!(
            has_ended(with_state(json!({"waiting": {"reason": "ContainerCreating"}}))),
            Some(false)
        );
        assert_eq!(has_ended(with_state(json!({"terminated": {"exitCode": 1}}))), Some(true));
    }

    #[test]
    fn each_way_to_give_no_report_has_its_own_message() {
        let message = |exit_code: i32, reason: &str, log: &str| {
            let reason = Some(reason.to_owned());
            let ending = ContainerStateTerminated { exit_code, reason, ..Default::default() };
            read_report(&ending, log).unwrap_err().to_string()
        };
        let messages = [
            message(2, "Error", "error: unexpected argument '--dry-run' found\n\nUsage: …\n"),
            message(1, "Error", "error: the node has no /dev/kvm\n"),
            message(137, "OOMKilled", ""),
            message(128, "StartError", ""),
            message(0, "Completed", "{}\n"),
        ];
        insta::assert_snapshot!(messages.join("\n"), @r"
        the installer is too old for a dry run; upgrade the chart to this command's release
        the node's installer says: the node has no /dev/kvm
        the dry run used more memory than the chart's installer.resources allow
        the dry run's pod cannot run there: it ended with the exit status 128; name another node with --node
        the installer's answer cannot be read; use the command of the chart's release
        ");
    }
}
