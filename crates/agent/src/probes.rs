//! Asks the operator for the Pods of a proof, through the node's own NodeInstallation.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use shimwright_api::{Name, ProbeAnswer, ProbeOutcome, ProbeRequest};
use shimwright_host::ProbePods;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub(crate) const REPORT_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause before a failed request is sent again. Failures are normal on k3s, whose API server is
/// restarted with the daemon.
const ASK_AGAIN: Duration = Duration::from_secs(1);

/// The node's channel to the operator for probe Pods. Requests go in `status.probes`, and answers
/// come in `spec.probes`.
#[derive(Debug)]
pub(crate) struct ClusterProbes {
    api: Api<DynamicObject>,
    node: String,
    uid: Option<String>,
    /// The operator's answers. `None` once the object is gone, and nobody is left to answer.
    answers: watch::Sender<Option<Vec<ProbeAnswer>>>,
    has_requested: AtomicBool,
}

impl ClusterProbes {
    pub(crate) fn new(api: Api<DynamicObject>, object: &DynamicObject) -> Self {
        Self {
            api,
            node: object.name_any(),
            uid: object.uid(),
            answers: watch::Sender::new(Some(Vec::new())),
            has_requested: AtomicBool::new(false),
        }
    }

    /// Takes the answers from the NodeInstallation that the watch has shown. An object with another
    /// uid counts as gone.
    pub(crate) fn observe(&self, object: Option<&DynamicObject>) {
        let own = object.filter(|object| object.uid() == self.uid);
        self.answers.send_replace(own.map(|own| readable_answers(&own.data["spec"])));
    }

    /// Whether requests may have been written to the status since the last call.
    pub(crate) fn take_requested(&self) -> bool {
        self.has_requested.swap(false, Ordering::Relaxed)
    }

    async fn send(&self, requests: &[ProbeRequest]) {
        self.has_requested.store(true, Ordering::Relaxed);
        let patch = json!({"metadata": {"uid": self.uid}, "status": {"probes": requests}});
        let patch = Patch::Merge(patch);
        let params = PatchParams::default();
        loop {
            let write = self.api.patch_status(&self.node, &params, &patch);
            match timeout(REPORT_TIMEOUT, write).await {
                Ok(Ok(_)) => return,
                Ok(Err(error)) => tracing::warn!(%error, "cannot ask for probe Pods; trying again"),
                Err(error) => tracing::warn!(%error, "cannot ask for probe Pods; trying again"),
            }
            sleep(ASK_AGAIN).await;
        }
    }

    async fn wait_for_answer(&self, id: &Name) -> ProbeAnswer {
        let mut answers = self.answers.subscribe();
        while let Some(known) = { answers.borrow_and_update().clone() } {
            if let Some(answer) = known.into_iter().find(|answer| answer.id == *id) {
                return answer;
            }
            // `changed` fails only once the sender is dropped, and the sender lives as long as
            // `self`.
            let _ = answers.changed().await;
        }
        let why = "the node's NodeInstallation was deleted while it waited for a Pod";
        ProbeAnswer::new(id.clone(), ProbeOutcome::Failed, why)
    }
}

impl ProbePods for ClusterProbes {
    fn request<'a>(&'a self, requests: &'a [ProbeRequest]) -> BoxFuture<'a, ()> {
        self.send(requests).boxed()
    }

    fn answer<'a>(&'a self, id: &'a Name) -> BoxFuture<'a, ProbeAnswer> {
        self.wait_for_answer(id).boxed()
    }
}

/// The answers in a NodeInstallation's spec, without any that this release cannot read.
fn readable_answers(spec: &Value) -> Vec<ProbeAnswer> {
    let mut answers = Vec::new();
    for entry in spec["probes"].as_array().into_iter().flatten() {
        match ProbeAnswer::deserialize(entry) {
            Ok(answer) => answers.push(answer),
            Err(error) => tracing::warn!(%error, "cannot read an answer about a probe Pod"),
        }
    }
    answers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unreadable_answer_loses_no_other() {
        let spec = json!({"probes": [
            {"id": "a", "outcome": "FromALaterRelease", "message": "unknown"},
            {"id": "b", "outcome": "NotRun", "message": "no room"},
        ]});
        let readable = ProbeAnswer::new("b".parse().unwrap(), ProbeOutcome::NotRun, "no room");
        assert_eq!(readable_answers(&spec), [readable]);
    }
}
