//! Checks the cluster, and what the chart puts into it.

use std::collections::BTreeMap;

use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::Value;

use crate::cluster::{Cluster, component};
use crate::commands::doctor::findings::Check;
use crate::commands::doctor::findings::Level::{Problem, Warning};
use crate::error::Error;
use crate::output::some_of;

const OLDEST_MINOR: u32 = 30;
const INSTALL: &str = "install or upgrade the chart";
/// A Lease that was not renewed for this long has no leader. This is four times the Lease's
/// duration, which leaves room for a clock that is off.
const STALE_LEASE_SECONDS: i64 = 60;

pub(super) async fn cluster(cluster: &Cluster, check: &mut Check<'_>) -> Result<String, Error> {
    let version = cluster.client.apiserver_version().await.map_err(|error| cluster.error(error))?;
    if version.minor.trim_end_matches('+').parse().is_ok_and(|minor: u32| minor < OLDEST_MINOR) {
        check.add(
            Problem,
            format_args!("Kubernetes {} is too old", version.git_version),
            format_args!("upgrade to 1.{OLDEST_MINOR}"),
        );
    }
    Ok(format!("Kubernetes {} at {}", version.git_version, cluster.server))
}

/// The first field of `wanted`, a schema, that `found` lacks.
fn missing_field(wanted: &Value, found: &Value) -> Option<String> {
    if wanted["items"].is_object() {
        return missing_field(&wanted["items"], &found["items"]);
    }
    wanted["properties"].as_object()?.iter().find_map(|(name, schema)| {
        match found["properties"].get(name) {
            None => Some(name.clone()),
            Some(found) => missing_field(schema, found).map(|inner| format!("{name}.{inner}")),
        }
    })
}

pub(super) async fn crds(cluster: &Cluster, check: &mut Check<'_>) -> Result<String, Error> {
    let schema = |crd: &CustomResourceDefinition| {
        serde_json::json!(crd.spec.versions.first())["schema"]["openAPIV3Schema"].take()
    };
    for wanted in shimwright_api::crds() {
        let name = wanted.name_any();
        let found =
            Api::<CustomResourceDefinition>::all(cluster.client.clone()).get_opt(&name).await;
        match found.map_err(|error| cluster.error(error))? {
            None => check.add(Problem, format_args!("{name} is missing"), INSTALL),
            Some(found) if found.metadata.deletion_timestamp.is_some() => {
                check.add(
                    Problem,
                    format_args!("{name} is being deleted"),
                    "every runtime may be uninstalled with it; keep the operator running until it has gone",
                );
            }
            Some(found) => {
                if let Some(field) = missing_field(&schema(&wanted), &schema(&found)) {
                    check.add(
                        Warning,
                        format_args!("{name} is older than this command, and lacks {field}"),
                        INSTALL,
                    );
                }
            }
        }
    }
    Ok("both are there, with every field".to_owned())
}

/// Why a pod is not ready. `None` if it is ready, has no status yet, or is being deleted.
fn why_not_ready(pod: &Pod) -> Option<String> {
    if pod.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let status = pod.status.as_ref()?;
    let condition =
        |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
    if condition("Ready").is_some_and(|ready| ready.status == "True") {
        return None;
    }
    let container = status.container_statuses.iter().flatten().next();
    let ended = container.and_then(|container| container.last_state.as_ref()?.terminated.as_ref());
    let last_output = ended.and_then(|ended| {
        ended.message.as_ref().or(ended.reason.as_ref())?.trim_end().lines().next_back()
    });
    let waiting = container.and_then(|container| container.state.as_ref()?.waiting.as_ref());
    let why_waiting =
        waiting.and_then(|waiting| waiting.message.as_deref().or(waiting.reason.as_deref()));
    let why_unscheduled =
        condition("PodScheduled").and_then(|scheduled| scheduled.message.as_deref());
    Some(last_output.or(why_waiting).or(why_unscheduled).unwrap_or("it is not ready").to_owned())
}

async fn check_pods(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    check: &mut Check<'_>,
) -> Result<(), Error> {
    let api = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (why, pod) in cluster
        .list(api, component(name), |pod| Some((why_not_ready(&pod)?, pod.name_any())))
        .await?
    {
        groups.entry(why).or_default().push(pod);
    }
    for (why, pods) in groups.into_iter().take(5) {
        let advice =
            format_args!("if that lasts: kubectl describe pod --namespace {namespace} {}", pods[0]);
        check.add(Problem, format_args!("{}: {why}", some_of(&pods, pods.len())), advice);
    }
    Ok(())
}

/// Reports the latest refusal to create a component's pods, as by Pod Security, a quota or a
/// webhook.
async fn check_pod_creation(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    check: &mut Check<'_>,
) -> Result<(), Error> {
    let api = Api::<Event>::namespaced(cluster.client.clone(), namespace);
    let failures = ListParams::default().fields("reason=FailedCreate");
    let prefix = format!("shimwright-{name}");
    let keep_ours = |event: Event| {
        let is_ours = event.involved_object.name.as_ref()?.starts_with(&prefix);
        is_ours.then_some(event)
    };
    let events = cluster.list(api, failures, keep_ours).await?;
    let latest = events.into_iter().max_by_key(|event| event.last_timestamp.clone());
    if let Some(why) = latest.and_then(|event| event.message) {
        // The message is searched, since the Event has no field that says who refused the pod.
        let advice = if why.contains("PodSecurity") {
            format!(
                "kubectl label --overwrite namespace {namespace} pod-security.kubernetes.io/enforce=privileged"
            )
        } else {
            "allow the pod there; on OpenShift, set the chart's `openshift`".to_owned()
        };
        check.add(Problem, why, advice);
    }
    Ok(())
}

pub(super) async fn operator(cluster: &Cluster, check: &mut Check<'_>) -> Result<String, Error> {
    let Some(deployment) = cluster.operator().await? else {
        check.add(
            Problem,
            "its Deployment is missing, so no rollout moves; running pods are not affected",
            INSTALL,
        );
        return Ok(String::new());
    };
    let namespace = deployment.namespace().unwrap_or_default();
    let ready = deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0);
    check_pods(cluster, &namespace, "operator", check).await?;
    let lease = Api::<Lease>::namespaced(cluster.client.clone(), &namespace)
        .get_opt("shimwright-operator")
        .await;
    let lease = lease
        .map_err(|error| cluster.error(error))?
        .and_then(|lease| lease.spec)
        .unwrap_or_default();
    let is_fresh = lease.renew_time.is_some_and(|renewed| {
        Timestamp::now().duration_since(renewed.0).as_secs() < STALE_LEASE_SECONDS
    });
    let leader = lease.holder_identity.filter(|holder| is_fresh && !holder.is_empty());
    if ready == 0 {
        check_pod_creation(cluster, &namespace, "operator", check).await?;
        check.add(
            Problem,
            "no replica is ready, so no rollout moves; running pods are not affected",
            format_args!("kubectl describe deployment --namespace {namespace} shimwright-operator"),
        );
    } else if leader.is_none() {
        check.add(
            Problem,
            "no replica leads, so no rollout moves; running pods are not affected",
            format_args!("kubectl logs --namespace {namespace} deployment/shimwright-operator"),
        );
    }
    for name in ["shimwright-operator", "shimwright-installer"] {
        let binding = Api::<ValidatingAdmissionPolicyBinding>::all(cluster.client.clone())
            .get_metadata_opt(name)
            .await;
        if binding.map_err(|error| cluster.error(error))?.is_none() {
            check.add(
                Problem,
                format_args!("the admission policy {name} is not in force, so nothing narrows what that account may write"),
                INSTALL,
            );
        }
    }
    let version = deployment
        .labels()
        .get("app.kubernetes.io/version")
        .map_or("of no known version", String::as_str);
    if version != env!("CARGO_PKG_VERSION") {
        check.add(
            Warning,
            format_args!("it is {version}, and this command is {}", env!("CARGO_PKG_VERSION")),
            "use one release for both",
        );
    }
    Ok(format!("{version} in {namespace}: {ready} ready, and {} leads", leader.unwrap_or_default()))
}

pub(super) async fn installers(cluster: &Cluster, check: &mut Check<'_>) -> Result<String, Error> {
    let namespace = cluster.namespace().await?;
    let api = Api::<DaemonSet>::namespaced(cluster.client.clone(), &namespace);
    let Some(set) = cluster.list(api, component("installer"), Some).await?.pop() else {
        check.add(Problem, "their DaemonSet is missing, so no node is changed or repaired; running pods are not affected", INSTALL);
        return Ok(String::new());
    };
    let status = set.status.unwrap_or_default();
    let ready = status.number_ready;
    let wanted = status.desired_number_scheduled;
    if status.current_number_scheduled < wanted {
        check_pod_creation(cluster, &namespace, "installer", check).await?;
    }
    check_pods(cluster, &namespace, "installer", check).await?;
    Ok(if wanted == 0 {
        "no node needs one".to_owned()
    } else {
        format!("{ready} of {wanted} are ready")
    })
}
