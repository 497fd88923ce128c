//! The Jobs that build module images: what one looks like, and how it stands.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use shimwright_api::{NodeRuntimeSpec, SecretName, labels};
use shimwright_node_state::fleet::{self, BuildOrder, BuildState};

use crate::cluster::Cluster;
use crate::objects::RawRuntime;

/// The chart's ServiceAccount, and its Secret with the settings of `downloads`.
const BUILDER: &str = "shimwright-builder";
const TIME_LIMIT_SECONDS: u32 = 7200;
/// A status message holds 2048, with the names of the node, the Job and the image before the log.
const LOG_CHARS: usize = 1200;

fn is_owned_by(object: &impl Resource, owner: &impl Resource) -> bool {
    object.owner_references().iter().any(|it| Some(&it.uid) == owner.meta().uid.as_ref())
}

/// Tells `runtime` how the Jobs of its `object` stand.
pub(crate) fn observe(cluster: &Cluster, object: &RawRuntime, runtime: &mut fleet::Runtime) {
    let own = cluster.jobs.values().filter(|job| is_owned_by(*job, object));
    let pod_of = |job: &Job| {
        cluster
            .build_pods
            .values()
            .filter(|it| is_owned_by(*it, job))
            .max_by_key(|it| it.creation_timestamp())
    };
    for job in own {
        let pod = pod_of(job);
        runtime.builds.insert(job.name_any(), state(job, pod));
        let digest = pod.and_then(end_of_push).filter(|end| end.exit_code == 0);
        let digest = digest.and_then(|end| end.message.as_ref()?.trim().parse().ok());
        runtime.pushed.extend(digest.map(|digest| (job.name_any(), digest)));
    }
}

fn end_of_push(pod: &Pod) -> Option<&ContainerStateTerminated> {
    let mut containers = pod.status.as_ref()?.container_statuses.as_ref()?.iter();
    containers.find(|container| container.name == "push")?.state.as_ref()?.terminated.as_ref()
}

fn state(job: &Job, pod: Option<&Pod>) -> BuildState {
    let condition = |kind: &str| {
        let mut all = job.status.iter().flat_map(|it| it.conditions.iter().flatten());
        all.find(|it| it.type_ == kind && it.status == "True")
    };
    let status = pod.and_then(|it| it.status.as_ref());
    let containers =
        status.iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
    let mut states = containers.flatten().flatten().filter_map(|it| it.state.as_ref());
    // The Job's news may come before its pod's, which has the digest.
    if let Some(complete) =
        condition("Complete").filter(|_| pod.is_none_or(|pod| end_of_push(pod).is_some()))
    {
        return BuildState::Succeeded(
            complete.last_transition_time.as_ref().map_or(Timestamp::MIN, |it| it.0),
        );
    }
    if let Some(failed) = condition("Failed") {
        let ended = states.filter_map(|it| it.terminated.as_ref()).find(|it| it.exit_code != 0);
        let log = ended
            .and_then(|it| it.message.as_ref().or(it.reason.as_ref()))
            .or(failed.message.as_ref());
        let log = log.map_or("", |it| it.trim_end());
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
        .find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let waiting = states.find_map(|it| it.waiting.as_ref()?.message.as_ref());
    let why = unplaced.and_then(|it| it.message.as_ref()).or(waiting);
    BuildState::Running(why.map(|it| format!("its pod waits: {it}")))
}

/// Two containers, so that the Dockerfile's has no login that can push.
pub(crate) fn job(
    runtime: &RawRuntime,
    spec: &NodeRuntimeSpec,
    order: &BuildOrder<'_>,
    builder_image: &str,
) -> serde_json::Result<Job> {
    let image = order.image.as_str();
    let mut build =
        vec!["build".to_owned(), "--isolation=chroot".to_owned(), format!("--tag={image}")];
    // Kubernetes would expand a `$(NAME)` of the container's environment.
    build.extend(
        order
            .arguments
            .iter()
            .map(|(key, it)| format!("--build-arg={key}={}", it.replace('$', "$$"))),
    );
    build.extend(["--file=/context/Dockerfile", "/context"].map(str::to_owned));
    let push = ["push", "--digestfile=/dev/termination-log", image].map(str::to_owned);

    let mut volumes = vec![
        json!({"name": "storage", "emptyDir": {}}),
        json!({"name": "settings", "secret": {"secretName": BUILDER}}),
        // KMM's key, or the one that `kubectl create configmap --from-file` gives.
        json!({"name": "context", "configMap": {
            "name": order.build.dockerfile_config_map,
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
        env.push(json!({"name": name, "valueFrom": {"secretKeyRef": {"name": BUILDER, "key": key, "optional": true}}}));
    }
    let mut container = |name: &str, arguments: &[String], login: Option<&SecretName>| {
        let (mut env, volume) = (env.clone(), format!("{name}-login"));
        let mut mounts =
            Vec::from(mounts.map(|(name, path)| json!({"name": name, "mountPath": path})));
        if let Some(secret) = login {
            volumes.push(json!({"name": volume, "secret": {"secretName": secret}}));
            mounts.push(json!({"name": volume, "mountPath": "/login"}));
            env.push(json!({"name": "REGISTRY_AUTH_FILE", "value": "/login/.dockerconfigjson"}));
        }
        json!({
            "name": name,
            "image": builder_image,
            "command": ["buildah"],
            "args": arguments,
            "env": env,
            "volumeMounts": mounts,
            "securityContext": {"privileged": true, "runAsUser": 0},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    };
    let build = container("build", &build, order.pull_secret);
    let push = container("push", &push, order.push_secret);
    let labels = json!({labels::RUNTIME: runtime.name_any()});
    serde_json::from_value(json!({
        "metadata": {"name": order.name, "labels": labels, "ownerReferences": [runtime.owner_ref(&())]},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": TIME_LIMIT_SECONDS,
            // A drain, ours included, is no fault of the build's.
            "podFailurePolicy": {"rules": [
                {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
            ]},
            "template": {"metadata": {"labels": labels}, "spec": {
                "restartPolicy": "Never",
                "serviceAccountName": order.build.service_account_name.as_ref().map_or(BUILDER, |it| it.as_str()),
                "automountServiceAccountToken": false,
                "affinity": affinity(spec, order),
                // The runtime's nodes may carry a startup taint until the image is there.
                "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
                "volumes": volumes,
                "initContainers": [build],
                "containers": [push],
            }},
        },
    }))
}

/// A build is privileged, so it runs only where the runtime is root already.
fn affinity(spec: &NodeRuntimeSpec, order: &BuildOrder<'_>) -> Value {
    let is = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
    let selector = &spec.node_selector;
    let mut terms =
        vec![is("kubernetes.io/os", "linux"), is("kubernetes.io/arch", &order.arch.to_string())];
    terms.extend(selector.match_labels.iter().map(|(key, value)| is(key.as_str(), value.as_str())));
    terms.extend(selector.match_expressions.iter().map(|it| json!(it)));
    json!({"nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": terms}]},
    }})
}
