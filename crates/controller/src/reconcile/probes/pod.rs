//! What a probe Pod looks like.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use shimwright_api::{NodeInstallation, Probe, ProbeProgram, ProbeRequest, labels};

use crate::reconcile::pod_text::literal;
use crate::settings::Names;

/// The annotation that has containerd pull into the snapshotter of the handler that it names.
const PULL_FOR_HANDLER: &str = "io.containerd.cri.runtime-handler";
const USER: u32 = 65532;
/// How long after its timeout the kubelet ends a probe Pod, in case no operator is left to delete
/// it.
const DEADLINE_GRACE: Duration = Duration::from_secs(60);

/// A probe's Pod, which passes the `restricted` level of Pod Security. `image` is the probe's, or
/// else Shimwright's.
pub(super) fn describe(
    installation: &NodeInstallation,
    request: &ProbeRequest,
    probe: &Probe,
    image: &str,
    runtime_class: Option<&str>,
    names: &Names,
) -> serde_json::Result<Pod> {
    let mut annotations = BTreeMap::from([("linkerd.io/inject", "disabled")]);
    if request.pull_again
        && let Some(handler) = &request.handler
    {
        annotations.insert(PULL_FOR_HANDLER, handler.as_str());
    }
    annotations.extend(probe.annotations.iter().map(|(key, text)| (key.as_str(), text.as_str())));
    let node =
        json!({"key": "metadata.name", "operator": "In", "values": [installation.name_any()]});
    // The owner is marked as the controller, because `kubectl drain` refuses a pod that has none.
    let owner =
        installation.owner_ref(&()).map(|owner| OwnerReference { controller: Some(true), ..owner });
    serde_json::from_value(json!({
        "metadata": {
            "name": request.pod_name(),
            "labels": {
                labels::PROBE: "true",
                "app.kubernetes.io/name": "shimwright",
                "app.kubernetes.io/component": "probe",
                "sidecar.istio.io/inject": "false",
            },
            "annotations": annotations,
            "ownerReferences": [owner],
        },
        "spec": {
            // The Pod goes through the scheduler. With `nodeName`, it could take room that the
            // scheduler has promised to another pod, and the kubelet would then fail that one.
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchFields": [node]}],
            }}},
            "tolerations": [{"operator": "Exists"}],
            "priorityClassName": names.probe,
            "runtimeClassName": runtime_class,
            "hostUsers": probe.host_users,
            "serviceAccountName": names.probe,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": (probe.time_limit() + DEADLINE_GRACE).as_secs(),
            "terminationGracePeriodSeconds": 0,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": Probe::CONTAINER,
                "image": image,
                "imagePullPolicy": if request.pull_again { "Always" } else { "IfNotPresent" },
                "command": command(request, probe),
                "resources": resources(probe),
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                    "readOnlyRootFilesystem": probe.image.is_none(),
                },
            }],
        },
    }))
}

fn command(request: &ProbeRequest, probe: &Probe) -> Vec<String> {
    if probe.image.is_some() {
        return probe.command.iter().map(|word| literal(word.as_str())).collect();
    }
    let words: &[&str] = match request.program {
        ProbeProgram::Wasm => &[Probe::MODULE],
        _ => &[Probe::PROGRAM, "probe", "wait"],
    };
    words.iter().map(ToString::to_string).collect()
}

/// The container's resources. Shimwright's own container always has a memory limit, so that the
/// installer can check that limits are in force. By default it requests no memory, so that it fits
/// on a node whose memory is all promised.
fn resources(probe: &Probe) -> Value {
    let mut resources = json!(probe.resources);
    if probe.image.is_none() && resources["limits"]["memory"].is_null() {
        resources["limits"]["memory"] = json!(probe.memory_limit().to_string());
    }
    // An unset request becomes 0, because a quota on requests refuses a pod that leaves one out.
    for name in ["cpu", "memory"] {
        if resources["requests"][name].is_null()
            && !probe.resources.limits.keys().any(|limited| *limited == name)
        {
            resources["requests"][name] = json!("0");
        }
    }
    resources
}
