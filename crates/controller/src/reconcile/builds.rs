//! How the Jobs that build and check module images stand.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use shimwright_node_plan::logs::clean;
use shimwright_node_state::fleet::{self, BuildState};

use crate::watch::cluster::Cluster;
use crate::watch::objects::{RawRuntime, is_owned_by};

/// How much of a failed build's log is reported. A status message holds 2048 characters, and the
/// names of the node, the Job and the image come before the log.
const LOG_CHARS: usize = 1200;

/// Fills in `runtime` with the state of each build and check Job that `object` owns.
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
        if let Some(end) = pod.and_then(end_of_last_step)
            && end.exit_code == 0
            && let Some(Ok(digest)) = end.message.as_ref().map(|message| message.trim().parse())
        {
            runtime.pushed.insert(job.name_any(), digest);
        }
    }
}

fn end_of_last_step(pod: &Pod) -> Option<&ContainerStateTerminated> {
    let mut containers = pod.status.as_ref()?.container_statuses.as_ref()?.iter();
    let last = containers.find(|container| ["push", "check"].contains(&container.name.as_str()))?;
    last.state.as_ref()?.terminated.as_ref()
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
    // A complete Job counts only once its pod shows the end too, or is gone. The Job's event may
    // come before the pod's, and only the pod has the digest.
    if let Some(complete) = condition("Complete")
        && pod.is_none_or(|pod| end_of_last_step(pod).is_some())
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
        let log = clean(log.map_or("", String::as_str));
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
    BuildState::Running(why.map(|why| format!("its pod waits: {}", clean(why))))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_secret_in_a_failed_builds_log_does_not_reach_the_status() {
        let job = json!({"status": {"conditions": [{"type": "Failed", "status": "True"}]}});
        let end = json!({"exitCode": 1, "message": "+ export TOKEN=hunter2\nmake: Error 2\n"});
        let container = json!({"name": "build", "state": {"terminated": end}});
        let pod: Pod = from_value(json!({"status": {"containerStatuses": [container]}})).unwrap();
        let BuildState::Failed(log) = state(&from_value(job).unwrap(), Some(&pod)) else {
            panic!("the build has not failed");
        };
        assert_eq!(log, "+ export TOKEN=<hidden>\nmake: Error 2");
    }
}
