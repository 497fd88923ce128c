//! `retry`, `pause` and `resume`.

use std::fmt;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams};
use kube::runtime::wait::await_condition;
use serde::Serialize;
use serde_json::{Value, json};
use shimwright_api::{Name, labels};

use crate::cluster::Cluster;
use crate::error::Error;
use crate::objects::Runtime;

/// How long `retry` waits for the operator. An annotation does not change the generation, so only a
/// changed status shows that the operator has seen it.
const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub(crate) struct Done {
    name: Name,
    message: &'static str,
}

impl fmt::Display for Done {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}: {}", self.name, self.message)
    }
}

async fn patch(cluster: &Cluster, name: &Name, body: Value) -> Result<(), Error> {
    let api = Api::<Runtime>::all(cluster.client.clone());
    api.patch(name.as_str(), &PatchParams::default(), &Patch::Merge(body))
        .await
        .map(drop)
        .map_err(|error| cluster.error(error))
}

pub(crate) async fn retry(cluster: &Cluster, name: Name) -> Result<Done, Error> {
    let before = Runtime::get(cluster, &name).await?;
    patch(
        cluster,
        &name,
        json!({"metadata": {"annotations": {labels::RETRY: Timestamp::now().to_string()}}}),
    )
    .await?;
    if before.failed_phases().next().is_none() && !before.has_failed_job() {
        return Ok(Done {
            name,
            message: "no node has failed; any that is ineligible looks again",
        });
    }
    let is_seen = |now: Option<&Runtime>| now.is_none_or(|runtime| runtime.status != before.status);
    let seen = await_condition(Api::all(cluster.client.clone()), name.as_str(), is_seen);
    let message = match tokio::time::timeout(ACKNOWLEDGEMENT_TIMEOUT, seen).await {
        Ok(Ok(_)) => "trying again",
        _ => "asked to try again, but the operator has not answered; run `shimwright doctor`",
    };
    Ok(Done { name, message })
}

pub(crate) async fn set_paused(cluster: &Cluster, name: Name, paused: bool) -> Result<Done, Error> {
    Runtime::get(cluster, &name).await?;
    // Null removes the field, so that after `resume` the object matches its manifest again.
    patch(cluster, &name, json!({"spec": {"rollout": {"paused": paused.then_some(true)}}})).await?;
    Ok(Done {
        name,
        message: if paused { "paused; nodes that have started will finish" } else { "resumed" },
    })
}
