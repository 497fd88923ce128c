//! The Jobs that build module images: what one looks like, and how it stands.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use shimwright_api::{NodeRuntimeSpec, SecretName, labels};
use shimwright_node_state::fleet::{self, BuildRequest, BuildState};

use crate::settings::Settings;
use crate::watch::cluster::Cluster;
use crate::watch::objects::{RawRuntime, is_owned_by};

const TIME_LIMIT_SECONDS: u32 = 7200;
/// How much of a failed build's log is reported. A status message holds 2048 characters, and the
/// names of the node, the Job and the image come before the log.
const LOG_CHARS: usize = 1200;

/// Tells `runtime` how the Jobs of its `object` stand.
pub(crate) fn observe(cluster: &Cluster, object: &RawRuntime, runtime: &mut fleet::Runtime) {
    let own = cluster.jobs.values().filter(|job| is_owned_by(*job, object));
    let pod_of = |job: &Job| {
        cluster
            .build_pods
            .values()
            .filter(|pod| is_owned_by(*pod, job))
            .max_by_key(|pod| pod.creation_timestamp())
    };
    for job in own {
        let pod = pod_of(job);
        runtime.builds.insert(job.name_any(), state(job, pod));
        if let Some(end) = pod.and_then(end_of_push)
            && end.exit_code == 0
            && let Some(Ok(digest)) = end.message.as_ref().map(|message| message.trim().parse())
        {
            runtime.pushed.insert(job.name_any(), digest);
        }
    }
}

fn end_of_push(pod: &Pod) -> Option<&ContainerStateTerminated> {
    let mut containers = pod.status.as_ref()?.container_statuses.as_ref()?.iter();
    containers.find(|container| container.name == "push")?.state.as_ref()?.terminated.as_ref()
}

fn state(job: &Job, pod: Option<&Pod>) -> BuildState {
    let condition = |kind: &str| {
        let mut all = job.status.as_ref()?.conditions.as_ref()?.iter();
        all.find(|condition| condition.type_ == kind && condition.status == "True")
    };
    let status = pod.and_then(|pod| pod.status.as_ref());
    let containers = status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    let mut states =
        containers.flatten().flatten().filter_map(|container| container.state.as_ref());
    // The Job's event may come before its pod's, and only the pod has the digest.
    if let Some(complete) = condition("Complete")
        && pod.is_none_or(|pod| end_of_push(pod).is_some())
    {
        return BuildState::Succeeded(
            complete.last_transition_time.as_ref().map_or(Timestamp::MIN, |time| time.0),
        );
    }
    if let Some(failed) = condition("Failed") {
        let ended =
            states.filter_map(|state| state.terminated.as_ref()).find(|end| end.exit_code != 0);
        let log = ended
            .and_then(|end| end.message.as_ref().or(end.reason.as_ref()))
            .or(failed.message.as_ref());
        let log = log.map_or("", |log| log.trim_end());
        return BuildState::Failed(
            log.chars().skip(log.chars().count().saturating_sub(LOG_CHARS)).collect(),
        );
    }
    let Some(status) = status else {
        return BuildState::Running(Some(
            "it has no pod yet; if that lasts, see its Events".to_owned(),
        ));
    };
    let unplaced = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    let waiting = states.find_map(|state| state.waiting.as_ref()?.message.as_ref());
    let why = unplaced.and_then(|condition| condition.message.as_ref()).or(waiting);
    BuildState::Running(why.map(|why| format!("its pod waits: {why}")))
}

/// A build's Job. It has two containers, so that the one that runs the Dockerfile has no
/// credentials that can push.
pub(crate) fn job(
    runtime: &RawRuntime,
    spec: &NodeRuntimeSpec,
    request: &BuildRequest<'_>,
    settings: &Settings,
) -> serde_json::Result<Job> {
    let builder = settings.names.builder.as_str();
    let image = request.image.as_str();
    let mut build =
        vec!["build".to_owned(), "--isolation=chroot".to_owned(), format!("--tag={image}")];
    // Each `$` is doubled, or Kubernetes would expand a `$(NAME)` from the container's environment.
    build.extend(
        request
            .arguments
            .iter()
            .map(|(key, value)| format!("--build-arg={key}={}", value.replace('$', "$$"))),
    );
    build.extend(["--file=/context/Dockerfile", "/context"].map(str::to_owned));
    let push = ["push", "--digestfile=/dev/termination-log", image].map(str::to_owned);

    let mut volumes = vec![
        json!({"name": "storage", "emptyDir": {}}),
        json!({"name": "settings", "secret": {"secretName": builder}}),
        // The Dockerfile has KMM's key, or the one that `kubectl create configmap --from-file`
        // gives.
        json!({"name": "context", "configMap": {
            "name": request.build.dockerfile_config_map,
            "optional": true,
            "items": [{"key": "dockerfile", "path": "Dockerfile"}, {"key": "Dockerfile", "path": "Dockerfile"}],
        }}),
    ];
    let mounts =
        [("storage", "/var/lib/containers"), ("settings", "/settings"), ("context", "/context")];
    let mut env = vec![
        json!({"name": "CONTAINERS_REGISTRIES_CONF", "value": "/settings/registries.conf"}),
        json!({"name": "SSL_CERT_DIR", "value": "/settings"}),
    ];
    for (name, key) in [("HTTPS_PROXY", "proxy"), ("HTTP_PROXY", "proxy"), ("NO_PROXY", "noProxy")]
    {
        env.push(json!({"name": name, "valueFrom": {"secretKeyRef": {"name": builder, "key": key, "optional": true}}}));
    }
    let mut container = |name: &str, arguments: &[String], login: Option<&SecretName>| {
        let mut env = env.clone();
        let volume = format!("{name}-login");
        let mut mounts =
            Vec::from(mounts.map(|(name, path)| json!({"name": name, "mountPath": path})));
        if let Some(secret) = login {
            volumes.push(json!({"name": volume, "secret": {"secretName": secret}}));
            mounts.push(json!({"name": volume, "mountPath": "/login"}));
            env.push(json!({"name": "REGISTRY_AUTH_FILE", "value": "/login/.dockerconfigjson"}));
        }
        json!({
            "name": name,
            "image": settings.builder_image,
            "command": ["buildah"],
            "args": arguments,
            "env": env,
            "volumeMounts": mounts,
            "securityContext": {"privileged": true, "runAsUser": 0},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    };
    let build = container("build", &build, request.pull_secret);
    let push = container("push", &push, request.push_secret);
    let labels = json!({labels::RUNTIME: runtime.name_any()});
    serde_json::from_value(json!({
        "metadata": {"name": request.name, "labels": labels, "ownerReferences": [runtime.owner_ref(&())]},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": TIME_LIMIT_SECONDS,
            // A drain, ours included, is no fault of the build's.
            "podFailurePolicy": {"rules": [
                {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
            ]},
            "template": {"metadata": {"labels": labels}, "spec": {
                "restartPolicy": "Never",
                "serviceAccountName": request.build.service_account_name.as_ref().map_or(builder, |account| account.as_str()),
                "automountServiceAccountToken": false,
                "affinity": affinity(spec, request),
                // The runtime's nodes may carry a startup taint until the image is there.
                "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
                "volumes": volumes,
                "initContainers": [build],
                "containers": [push],
            }},
        },
    }))
}

/// A build is privileged, so it runs only on the nodes where the runtime is root already.
fn affinity(spec: &NodeRuntimeSpec, request: &BuildRequest<'_>) -> Value {
    let is = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
    let selector = &spec.node_selector;
    let mut terms =
        vec![is("kubernetes.io/os", "linux"), is("kubernetes.io/arch", &request.arch.to_string())];
    terms.extend(selector.match_labels.iter().map(|(key, value)| is(key.as_str(), value.as_str())));
    terms.extend(selector.match_expressions.iter().map(|term| json!(term)));
    json!({"nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": terms}]},
    }})
}
