//! Whether a probe's container may still start and, if not, whether its handler is at fault.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod, PodStatus};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use shimwright_api::{Probe, ProbeOutcome};

use crate::write::refusals::RefusedWrite;

/// How long a write is tried again while an admission webhook does not answer. The webhook's own
/// pod may be on the node that is being changed.
const WEBHOOK_PATIENCE: Duration = Duration::from_secs(30);

/// What the network's plugins say when the node has no address left for a pod.
const NO_ADDRESS: [&str; 4] = [
    "no IP addresses available",
    "failed to assign an IP address",
    "range is full",
    "no IPs available",
];

/// The messages of errors that may have passed by the kubelet's next try: the daemon or the
/// network's agent is still coming back from a restart, a cache lags, or a registry is slow.
const PASSING: [&str; 13] = [
    "code = Unavailable",
    "connection error",
    "not initialized yet",
    "failed to setup network for sandbox",
    "failed to create pod network sandbox",
    "network is not ready",
    "failed to get sandbox image",
    "RuntimeClass.node.k8s.io",
    "have not yet been read",
    "is not known",
    "is reserved for",
    "name is reserved",
    "context deadline exceeded",
];

/// What a registry says of an image that no later pull will find.
const NO_SUCH_IMAGE: [&str; 5] = [
    "not found",
    "manifest unknown",
    "name unknown",
    "pull access denied",
    "access to the resource is denied",
];

/// The reasons of warnings that never hold up a Pod that has its node.
const HARMLESS: [&str; 3] = ["MissingClusterDNS", "DNSConfigForming", "FailedScheduling"];

/// Whether a probe's Pod still has time, and until when, or else the answer about it.
#[derive(Debug, PartialEq)]
pub(super) enum ProbeState {
    OpenUntil(Timestamp),
    Answered(ProbeOutcome, String),
}

/// The outcome of a refused write, or `None` while it is to be tried again.
///
/// An invalid Pod comes from a mistake in the class's `probe`, which must not pass for a node with
/// no room. Any other refusal is a quota's or a policy's.
pub(super) fn of_refusal(refusal: &RefusedWrite, now: Timestamp) -> Option<ProbeOutcome> {
    let is_recent = refusal.since.saturating_add(WEBHOOK_PATIENCE).is_ok_and(|end| now < end);
    if refusal.message.contains("\" is invalid: ") {
        Some(ProbeOutcome::Failed)
    } else if refusal.message.contains("failed calling webhook") && is_recent {
        None
    } else {
        Some(ProbeOutcome::NotRun)
    }
}

/// Judges a probe's Pod. `warnings` are the Pod's own Events. `unoffered` is a device that the
/// probe needs and the node lacks.
pub(super) fn state(
    pod: &Pod,
    warnings: &[&Event],
    probe: &Probe,
    unoffered: Option<&str>,
    now: Timestamp,
) -> ProbeState {
    let created = pod.creation_timestamp().map_or(now, |time| time.0);
    // A creation time is rounded down to its second, so one second is added.
    let after =
        |wait: Duration| created.saturating_add(wait + Duration::from_secs(1)).unwrap_or(now);
    let answer_at = |end: Timestamp, outcome: ProbeOutcome, message: String| {
        if now < end { ProbeState::OpenUntil(end) } else { ProbeState::Answered(outcome, message) }
    };
    let limit = probe.time_limit();
    let status = pod.status.clone().unwrap_or_default();
    if pod.spec.as_ref().is_none_or(|spec| spec.node_name.is_none()) {
        let Some(why) = why_unschedulable(&status) else {
            let why = format!("no scheduler took it in {} s", limit.as_secs());
            return answer_at(after(limit), ProbeOutcome::NotRun, why);
        };
        // A device that the node does not offer gets the whole timeout, since its plugin may still
        // be starting. After that the proof fails, so that a typo in the name does not skip the
        // probe.
        if let Some(device) = unoffered {
            let why = format!(
                "its probe needs {device}, which the node has not offered in {} s",
                limit.as_secs()
            );
            return answer_at(after(limit), ProbeOutcome::Failed, why);
        }
        return ProbeState::Answered(
            ProbeOutcome::NotRun,
            format!("the node has no room for it: {why}"),
        );
    }
    if let Some(reason) = status.reason.as_deref().filter(|reason| *reason != "DeadlineExceeded") {
        let message = status.message.as_deref().unwrap_or_default();
        let why = format!("the kubelet turned it away ({reason}): {message}");
        return ProbeState::Answered(ProbeOutcome::NotRun, why);
    }
    let troubles = troubles(&status, warnings);
    if let Some((outcome, trouble)) =
        troubles.iter().find_map(|trouble| Some((trouble.outcome()?, trouble)))
    {
        return ProbeState::Answered(outcome, trouble.message.to_owned());
    }
    if let Some(injected) = unfinished_init_container(&status) {
        let why = format!("it is held up by the container {injected}, which a webhook has added");
        let has_failed = status.phase.as_deref() == Some("Failed");
        return answer_at(if has_failed { now } else { after(limit) }, ProbeOutcome::NotRun, why);
    }
    let last_said = troubles.first().map(|trouble| format!(": {}", trouble.message));
    let (outcome, what) = match status.phase.as_deref() {
        Some("Pending") => (ProbeOutcome::NotStarted, "start"),
        _ => (ProbeOutcome::Failed, "finish"),
    };
    let why = format!(
        "its Pod did not {what} within {} s, the `timeout` of its probe{}",
        limit.as_secs(),
        last_said.unwrap_or_default()
    );
    answer_at(after(limit), outcome, why)
}

/// The name of an init container that is still running, or has failed. That it started shows that
/// the handler made the sandbox. A probe has no init container of its own, so a webhook has added
/// it.
fn unfinished_init_container(status: &PodStatus) -> Option<&str> {
    let is_unfinished = |container: &&ContainerStatus| {
        let state = container.state.as_ref();
        let ended = state.and_then(|state| state.terminated.as_ref());
        let runs = state.is_some_and(|state| state.running.is_some());
        ended.is_some_and(|ended| ended.exit_code != 0) || runs && !container.ready
    };
    let mut containers = status.init_container_statuses.iter().flatten();
    containers.find(is_unfinished).map(|container| container.name.as_str())
}

fn why_unschedulable(status: &PodStatus) -> Option<&str> {
    let mut conditions = status.conditions.iter().flatten();
    let condition = conditions.find(|condition| {
        condition.type_ == "PodScheduled" && condition.reason.as_deref() == Some("Unschedulable")
    })?;
    // The rest of the message is about preemption, which a probe's Pod never tries.
    condition.message.as_deref().unwrap_or_default().split(" preemption:").next()
}

/// Something that the kubelet has said of a Pod.
struct Trouble<'a> {
    reason: &'a str,
    message: &'a str,
}

/// What the kubelet has said: why the container waits, and then the Events from the newest on. Only
/// an Event tells of a sandbox's trouble.
fn troubles<'a>(status: &'a PodStatus, warnings: &[&'a Event]) -> Vec<Trouble<'a>> {
    let containers = status.container_statuses.iter().flatten();
    let waiting = containers.filter_map(|container| container.state.as_ref()?.waiting.as_ref());
    let mut warnings = warnings.to_vec();
    warnings.sort_by_key(|event| std::cmp::Reverse(event.last_timestamp.clone()));
    let said = waiting
        .map(|waiting| (&waiting.reason, &waiting.message))
        .chain(warnings.into_iter().map(|event| (&event.reason, &event.message)));
    said.filter_map(|(reason, message)| {
        Some(Trouble { reason: reason.as_deref()?, message: message.as_deref()? })
    })
    .filter(|trouble| !HARMLESS.contains(&trouble.reason))
    .collect()
}

impl Trouble<'_> {
    /// The outcome that this trouble decides at once. Gives `None` if the trouble may pass, so that
    /// the Pod has its whole timeout.
    fn outcome(&self) -> Option<ProbeOutcome> {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| self.message.contains(phrase));
        let is_final = match self.reason {
            "FailedCreatePodSandBox" if says(&NO_ADDRESS) => return Some(ProbeOutcome::NotRun),
            "FailedCreatePodSandBox" | "CreateContainerError" | "RunContainerError" => {
                !says(&PASSING)
            }
            "ErrImagePull" | "ImagePullBackOff" => says(&NO_SUCH_IMAGE),
            "CreateContainerConfigError" => !says(&PASSING),
            "InvalidImageName" => true,
            _ => false,
        };
        is_final.then_some(ProbeOutcome::Failed)
    }
}
