//! `retry`, `pause` and `resume`.

use std::fmt;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams};
use kube::runtime::wait::await_condition;
use serde::Serialize;
use serde_json::{Value, json};
use shimwright_api::{Name, Phase, labels};

use crate::cluster::Cluster;
use crate::error::Error;
use crate::status::Runtime;

/// An annotation changes no generation, so only a changed status shows that the operator has seen it.
const ACKNOWLEDGEMENT: Duration = Duration::from_secs(10);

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
        .map_err(|it| cluster.error(it))
}

fn has_failures(runtime: &Runtime) -> bool {
    let mut phases = runtime.status.iter().flat_map(|it| &it.phases);
    phases.any(|it| matches!(it.phase, Phase::FailedToInstall | Phase::FailedToUninstall))
}

pub(crate) async fn retry(cluster: &Cluster, name: Name) -> Result<Done, Error> {
    let before = Runtime::get(cluster, &name).await?;
    patch(
        cluster,
        &name,
        json!({"metadata": {"annotations": {labels::RETRY: Timestamp::now().to_string()}}}),
    )
    .await?;
    if !has_failures(&before) {
        return Ok(Done {
            name,
            message: "no node has failed; any that is ineligible looks again",
        });
    }
    let is_seen = |now: Option<&Runtime>| now.is_none_or(|it| it.status != before.status);
    let seen = await_condition(Api::all(cluster.client.clone()), name.as_str(), is_seen);
    let message = match tokio::time::timeout(ACKNOWLEDGEMENT, seen).await {
        Ok(Ok(_)) => "trying again",
        _ => "asked to try again, but the operator has not answered; run `shimwright doctor`",
    };
    Ok(Done { name, message })
}

pub(crate) async fn set_paused(cluster: &Cluster, name: Name, paused: bool) -> Result<Done, Error> {
    Runtime::get(cluster, &name).await?;
    // Null takes the field out, so that the object is again as its manifest has it.
    patch(cluster, &name, json!({"spec": {"rollout": {"paused": paused.then_some(true)}}})).await?;
    Ok(Done {
        name,
        message: if paused { "paused; nodes that have started will finish" } else { "resumed" },
    })
}
